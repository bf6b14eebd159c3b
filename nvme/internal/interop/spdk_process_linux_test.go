//go:build spdk

package interop

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testkit/testenv"
)

// A call is one step of an SPDK configuration. Params is JSON.
type call struct {
	Method string          `json:"method"`
	Params json.RawMessage `json:"params"`
}

func callOf(method, params string, args ...any) call {
	return call{method, json.RawMessage(fmt.Sprintf(params, args...))}
}

type subsystem struct {
	Name   string `json:"subsystem"`
	Config []call `json:"config"`
}

// aioDisk is a bdev on an image. Its UUID is fixed, so that it is the same namespace after a restart.
func aioDisk(name, image string, blockSize int) call {
	return callOf("bdev_aio_create", `{"name": %q, "filename": %q, "block_size": %d, "uuid": %q, "fallocate": true}`, name, image, blockSize, newUUID())
}

// An spdkProcess is one of SPDK's programs, without huge pages or PCI devices. Its files are in dir.
type spdkProcess struct {
	t       *testing.T
	program string
	dir     string
	args    []string
	cmd     *exec.Cmd
	exited  chan struct{}
}

func newSPDK(t *testing.T, program string) *spdkProcess {
	testenv.NeedPrograms(t, program)
	return &spdkProcess{t: t, program: program, dir: t.TempDir()}
}

func (p *spdkProcess) path(name string) string { return filepath.Join(p.dir, name) }

// launch starts the program, and ends it with the test.
func (p *spdkProcess) launch(args []string, subsystems ...subsystem) {
	config, err := json.Marshal(map[string][]subsystem{"subsystems": subsystems})
	require.NoError(p.t, err)
	require.NoError(p.t, os.WriteFile(p.path("config.json"), config, 0o600))
	p.args = append([]string{
		"--no-huge", "--mem-size", "1024", "--no-pci", "--disable-cpumask-locks", "--num-trace-entries", "0",
		"--rpc-socket", p.path("rpc"), "--json", p.path("config.json"),
	}, args...)
	p.t.Cleanup(func() {
		p.kill()
		if log, err := os.ReadFile(p.path("log")); err == nil && p.t.Failed() {
			p.t.Logf("the end of %s's log:\n%s", p.program, log[max(len(log)-4000, 0):])
		}
	})
	p.start()
}

func (p *spdkProcess) start() {
	log, err := os.OpenFile(p.path("log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	require.NoError(p.t, err)
	defer log.Close()
	cmd, exited := exec.Command(p.program, p.args...), make(chan struct{})
	cmd.Dir, cmd.Stdout, cmd.Stderr = p.dir, log, log
	cmd.Env = append(os.Environ(), "RUNTIME_DIRECTORY="+p.dir) // DPDK's
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	require.NoError(p.t, cmd.Start())
	p.cmd, p.exited = cmd, exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	for deadline := time.After(2 * time.Minute); !p.ready(); {
		select {
		case <-time.After(20 * time.Millisecond):
		case <-exited:
			require.FailNow(p.t, p.program+" exited")
		case <-deadline:
			require.FailNow(p.t, p.program+" never became ready")
		}
	}
}

func (p *spdkProcess) ready() bool {
	conn, err := net.Dial("unix", p.path("rpc"))
	if err != nil {
		return false
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	_, _ = conn.Write([]byte(`{"jsonrpc": "2.0", "id": 1, "method": "framework_wait_init"}`))
	var answer struct{ Result bool }
	return json.NewDecoder(conn).Decode(&answer) == nil && answer.Result
}

func (p *spdkProcess) kill() {
	if p.cmd != nil {
		_ = p.cmd.Process.Kill()
		<-p.exited
	}
}

func (p *spdkProcess) restart() {
	p.kill()
	p.start()
}

func (p *spdkProcess) freeze() (thaw func()) {
	require.NoError(p.t, p.cmd.Process.Signal(unix.SIGSTOP))
	require.NoError(p.t, unix.Waitid(unix.P_PID, p.cmd.Process.Pid, new(unix.Siginfo), unix.WSTOPPED, nil))
	return func() { require.NoError(p.t, p.cmd.Process.Signal(unix.SIGCONT)) }
}
