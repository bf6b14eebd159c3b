package guest

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	// sayMark starts a line of the console that is meant for the host's side of the test.
	sayMark = "guest says: "
	// maxUnheard bounds the messages that the host has not read. Later ones are dropped.
	maxUnheard = 256
)

// A Guest is a running machine.
type Guest struct {
	keyboard io.Writer
	said     chan string // closed once QEMU has exited, and the rest is set
	passed   bool
	err      error
}

func launch(ctx context.Context, t *testing.T, cmd *exec.Cmd) *Guest {
	keyboard, err := cmd.StdinPipe()
	require.NoError(t, err)
	console, err := cmd.StdoutPipe()
	require.NoError(t, err)
	cmd.Stderr = cmd.Stdout
	require.NoError(t, cmd.Start())
	g := &Guest{keyboard: keyboard, said: make(chan string, maxUnheard)}
	go func() {
		defer close(g.said)
		g.watch(console, t.Output())
		if g.err = cmd.Wait(); g.err != nil && ctx.Err() != nil {
			g.err = fmt.Errorf("the guest ran out of time: %w", ctx.Err())
		}
	}()
	t.Cleanup(g.awaitExit) // t's context has ended by then
	return g
}

func (g *Guest) watch(console io.Reader, log io.Writer) {
	for lines := bufio.NewReader(console); ; {
		line, err := lines.ReadString('\n')
		if err != nil {
			return
		}
		line = strings.TrimRight(line, "\r\n")
		fmt.Fprintln(log, "|", line)
		g.passed = g.passed || strings.Contains(line, passMark)
		if _, message, ok := strings.Cut(line, sayMark); ok && len(g.said) < cap(g.said) {
			g.said <- message
		}
	}
}

func (g *Guest) awaitExit() {
	for range g.said {
	}
}

// Wait waits for the guest to power off, and fails t unless the test passed there.
func (g *Guest) Wait(t testing.TB) {
	t.Helper()
	g.awaitExit()
	require.NoError(t, g.err, qemu)
	require.True(t, g.passed, "the test failed in the guest; its console is above")
}

// Hear returns the next message from [Say], and fails t if the guest ends first.
func (g *Guest) Hear(t testing.TB) string {
	t.Helper()
	message, ok := <-g.said
	if !ok {
		require.FailNow(t, "the guest ended without a word; its console is above", "%v", g.err)
	}
	return message
}

// Tell sends a line to [Hear]. The guest must have said something first: a
// serial port drops what arrives while the kernel boots.
func (g *Guest) Tell(t testing.TB, message string) {
	t.Helper()
	_, err := fmt.Fprintln(g.keyboard, message)
	require.NoError(t, err)
}

// Say sends a line from inside the guest to [Guest.Hear].
func Say(message string) { fmt.Println(sayMark + message) }

var keyboard = bufio.NewReader(os.Stdin)

// Hear waits inside the guest for a line from [Guest.Tell].
func Hear(t testing.TB) string {
	t.Helper()
	line, err := keyboard.ReadString('\n')
	require.NoError(t, err)
	return strings.TrimSpace(line)
}
