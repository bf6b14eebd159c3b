package kv

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testenv"
)

const (
	patience = 2 * time.Minute
	host     = "127.0.0.2"
)

// links are the two ways in which the handler runs: on Duet's loops, and on gnet's.
var links = []string{"local", "kernel"}

var program string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "kv")
	if err == nil {
		program = filepath.Join(dir, "kv")
		build := exec.Command("go", "build", "-C", "../..", "-buildvcs=false", "-o", program, "./examples/kv")
		build.Stderr = os.Stderr
		err = build.Run()
	}
	status := 1
	if err == nil {
		status = m.Run()
	} else {
		fmt.Fprintln(os.Stderr, "could not build kv:", err)
	}
	_ = os.RemoveAll(dir)
	os.Exit(status)
}

// reservePort returns a port for host. It holds the same port on 127.0.0.1, which keeps every other test off it.
func reservePort(t *testing.T) string {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = ln.Close() })
	return strconv.Itoa(ln.Addr().(*net.TCPAddr).Port)
}

type lockedBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

type process struct {
	*exec.Cmd
	output lockedBuffer
	exited chan struct{}
}

func launch(t *testing.T, cmd *exec.Cmd, ready func(*process) bool) *process {
	p := &process{Cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.output, &p.output
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} // a test that times out runs no clean-up
	require.NoError(t, cmd.Start())
	go func() {
		_ = cmd.Wait()
		close(p.exited)
	}()
	t.Cleanup(func() { p.signal(t, syscall.SIGKILL) })
	for deadline := time.Now().Add(patience); !ready(p); {
		select {
		case <-p.exited:
			require.FailNow(t, "it exited", "%v: %s", cmd, &p.output)
		case <-time.After(2 * time.Millisecond):
			require.True(t, time.Now().Before(deadline), "%v is not ready: %s", cmd, &p.output)
		}
	}
	return p
}

// signal returns the exit status.
func (p *process) signal(t *testing.T, signal syscall.Signal) int {
	_ = p.Process.Signal(signal)
	select {
	case <-p.exited:
	case <-time.After(patience):
		require.FailNow(t, "it did not exit", "%s", &p.output)
	}
	return p.ProcessState.ExitCode()
}

func (p *process) residentBytes(t *testing.T) int {
	statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", p.Process.Pid))
	require.NoError(t, err)
	pages, err := strconv.Atoi(strings.Fields(string(statm))[1])
	require.NoError(t, err)
	return pages * os.Getpagesize()
}

type server struct {
	*process
	respPort, memcachePort string
}

func (s server) resp() string     { return net.JoinHostPort(host, s.respPort) }
func (s server) memcache() string { return net.JoinHostPort(host, s.memcachePort) }

func command(t *testing.T, link string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Env = []string{"DUET_LINK=" + link, "DUET_DIR=" + t.TempDir(), "GOMAXPROCS=2"} // memory grows with the loops
	return cmd
}

func startKV(t *testing.T, link string, args ...string) server {
	s := server{respPort: reservePort(t), memcachePort: reservePort(t)}
	cmd := command(t, link, append(args, "--resp", s.resp(), "--memcache", s.memcache())...)
	s.process = launch(t, cmd, func(p *process) bool { return strings.Contains(p.output.String(), "INFO ready") })
	return s
}

func listening(address string) func(*process) bool {
	return func(*process) bool {
		c, err := net.Dial("tcp", address)
		return err == nil && c.Close() == nil
	}
}

func startRedis(t *testing.T, args ...string) server {
	testenv.NeedPrograms(t, "redis-server")
	s := server{respPort: reservePort(t)}
	args = append([]string{"--bind", host, "--port", s.respPort, "--save", "", "--protected-mode", "no", "--dir", t.TempDir()}, args...)
	s.process = launch(t, exec.Command("redis-server", args...), listening(s.resp()))
	return s
}

func startMemcached(t *testing.T) server {
	testenv.NeedPrograms(t, "memcached")
	s := server{memcachePort: reservePort(t)}
	args := []string{"-l", host, "-p", s.memcachePort, "-t", "1", "-u", "nobody", "-o", "no_lru_maintainer,no_lru_crawler"}
	s.process = launch(t, exec.Command("memcached", args...), listening(s.memcache()))
	return s
}

// tool runs a program to its end, and returns what it printed.
func tool(t *testing.T, input io.Reader, name string, args ...string) string {
	testenv.NeedPrograms(t, name)
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Stdin, cmd.Dir = input, t.TempDir()
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return string(output)
}

// A conn speaks to a server byte by byte.
type conn struct {
	t *testing.T
	*net.TCPConn
	r *bufio.Reader
}

func dial(t *testing.T, address string) conn {
	c, err := net.DialTimeout("tcp", address, patience)
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return conn{t, c.(*net.TCPConn), bufio.NewReader(c)}
}

func (c conn) send(text string) {
	require.NoError(c.t, c.SetDeadline(time.Now().Add(patience)))
	_, err := io.WriteString(c, text)
	require.NoError(c.t, err)
}

func (c conn) line() string {
	line, err := c.r.ReadString('\n')
	require.NoError(c.t, err)
	return line
}

func (c conn) bytes(n int) []byte {
	b := make([]byte, n)
	_, err := io.ReadFull(c.r, b)
	require.NoError(c.t, err)
	return b
}

// reply reads one reply of Redis's protocol.
func (c conn) reply() string {
	text := c.line()
	n, _ := strconv.Atoi(strings.TrimSpace(text[1:]))
	switch text[0] {
	case '$', '=':
		if n >= 0 {
			text += string(c.bytes(n + 2))
		}
	case '%':
		n *= 2
		fallthrough
	case '*':
		for range n {
			text += c.reply()
		}
	}
	return text
}

func encode(args ...string) string {
	text := fmt.Sprintf("*%d\r\n", len(args))
	for _, arg := range args {
		text += fmt.Sprintf("$%d\r\n%s\r\n", len(arg), arg)
	}
	return text
}

func (c conn) do(args ...string) string {
	c.send(encode(args...))
	return c.reply()
}
