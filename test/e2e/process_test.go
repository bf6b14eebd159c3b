//go:build linux

package e2e

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
)

const (
	// patience bounds any one step. It is there to end a hang, not to judge speed.
	patience = 60 * time.Second
	pollStep = 5 * time.Millisecond
)

// command runs one of our programs with env as its only Duet settings.
func command(env []string, program string, args ...string) *exec.Cmd {
	dependOnSources()
	cmd := exec.Command(filepath.Join(binDir, program), args...)
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "DUET_") })
	cmd.Env = slices.Concat(inherited, []string{"DUET_DIR=" + runDir}, env)
	return cmd
}

func asNobody(cmd *exec.Cmd) *exec.Cmd {
	cmd.Dir = "/"
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: testrig.Nobody, Gid: testrig.Nobody}}
	return cmd
}

// A transcript may be read while a process writes it.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (w *transcript) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.text.Write(p)
}

func (w *transcript) String() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.text.String()
}

// A process is killed when its test ends.
type process struct {
	cmd            *exec.Cmd
	stdout, stderr transcript
	exited         chan struct{}
	cleared        bool // it has done its part, so a later failure need not show its output
}

func spawn(t *testing.T, ns *testnet.Namespace, cmd *exec.Cmd) *process {
	t.Helper()
	p := &process{cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.stdout, &p.stderr
	require.NoError(t, ns.Start(cmd))
	go func() {
		_ = cmd.Wait()
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.kill()
		if t.Failed() && !p.cleared {
			t.Logf("%v said:\n%s%s", cmd, &p.stdout, &p.stderr)
		}
	})
	return p
}

func (p *process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

func (p *process) awaitReady(t *testing.T) {
	t.Helper()
	require.Eventually(t, func() bool { return !p.running() || strings.Contains(p.stderr.String(), "ready address=") }, patience, pollStep)
	require.True(t, p.running(), "it ended before it was ready")
}

func (p *process) awaitExit(t *testing.T) (code int) {
	t.Helper()
	require.Eventually(t, func() bool { return !p.running() }, patience, pollStep, "it goes on running")
	return p.cmd.ProcessState.ExitCode()
}

func (p *process) stopWith(t *testing.T, signal syscall.Signal) {
	t.Helper()
	require.NoError(t, p.cmd.Process.Signal(signal))
	require.Zero(t, p.awaitExit(t), "the exit code")
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill()
	<-p.exited
}

// runTool returns the output of a program of the host's, which must succeed.
func runTool(t *testing.T, ns *testnet.Namespace, name string, args ...string) string {
	t.Helper()
	testenv.NeedPrograms(t, name)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Env = []string{"LC_ALL=C"} // and no proxy
	output, err := ns.Run(cmd)
	require.NoError(t, err, "%v:\n%s", cmd, output)
	return output
}
