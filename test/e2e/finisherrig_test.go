//go:build linux

package e2e

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/finisher/launch"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
)

// What ./leaver does.
const leaverPort, leaverBytes = 7200, 30_000

var buildLeaver = sync.OnceValue(func() error {
	args := []string{"-o", binDir + "/", "./test/e2e/leaver"}
	if withDPDK {
		args = append([]string{"-tags", "dpdk"}, args...)
	}
	return goBuild(nil, args...)
})

func (r *rig) leaver(t *testing.T, env ...string) *exec.Cmd {
	t.Helper()
	require.NoError(t, buildLeaver())
	cmd := command(r.env, "leaver")
	cmd.Env = append(cmd.Env, env...)
	return cmd
}

// copyOfLeaver returns a command whose executable has no duet command beside it.
func (r *rig) copyOfLeaver(t *testing.T, env ...string) *exec.Cmd {
	t.Helper()
	cmd := r.leaver(t, append(env, "PATH=/nonexistent")...)
	own := filepath.Join(publicDir(t), "leaver")
	require.NoError(t, exec.Command("cp", cmd.Path, own).Run()) // written here, a forked child could keep it busy
	cmd.Path, cmd.Args[0] = own, own
	return cmd
}

// startCommand is start for a command that is ready, on a TAP device that may have outlived the last program.
func (r *rig) startCommand(t *testing.T, cmd *exec.Cmd) *process {
	t.Helper()
	p := spawn(t, r.server.Namespace, cmd)
	p.awaitReady(t)
	if r.onTAP && !r.tapIsOurs {
		r.adoptTAP(t)
	}
	require.NoError(t, r.client.AwaitCarrier())
	return p
}

// stalledStream returns a connection to ./leaver on which Write has returned, and most of the bytes have yet to be sent.
func (r *rig) stalledStream(t *testing.T, leaver *process, to netip.Addr) net.Conn {
	t.Helper()
	dialer := net.Dialer{Timeout: patience, KeepAlive: -1, Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) { _ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, 4096) })
	}}
	c := testrig.In(t, r.client.Namespace, func() (net.Conn, error) { return dialer.Dial("tcp", netip.AddrPortFrom(to, leaverPort).String()) })
	t.Cleanup(func() { _ = c.Close() })
	leaver.awaitLog(t, fmt.Sprint("written to ", c.LocalAddr(), "."))
	return c
}

// requireWhole reads a stalled stream to its end of file, and closes it.
func requireWhole(t *testing.T, c net.Conn) {
	t.Helper()
	got, err := io.ReadAll(moving{c})
	require.NoError(t, err, "after %d bytes", len(got))
	want, _ := io.ReadAll(randomBytes(leaverBytes))
	require.Equal(t, len(want), len(got))
	require.Equal(t, want, got)
	require.NoError(t, c.Close())
}

// finishers returns the pids of those in the server's namespace.
func (r *rig) finishers(t *testing.T) (pids []int) {
	t.Helper()
	namespace := namespaceName(t, r)
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		name, _ := os.ReadFile(dir + "/comm")
		if its, _ := os.Readlink(dir + "/ns/net"); its == namespace && strings.TrimSpace(string(name)) == launch.ProcessName {
			pid, _ := strconv.Atoi(filepath.Base(dir))
			pids = append(pids, pid)
		}
	}
	return pids
}

func (r *rig) awaitFinishers(t *testing.T, count int) (pids []int) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(pollStep) {
		if pids = r.finishers(t); len(pids) == count {
			return pids
		}
		require.True(t, time.Now().Before(deadline), "there are %d finishers, not %d", len(pids), count)
	}
}

// awaitStandby returns the finisher once it has the program's memory, which is the last thing that it is sent.
func (r *rig) awaitStandby(t *testing.T) int {
	t.Helper()
	pid := r.awaitFinishers(t, 1)[0]
	require.Eventually(t, func() bool { return hasConnectionMemory(pid) }, patience, pollStep)
	return pid
}

func hasConnectionMemory(pid int) bool {
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	return slices.ContainsFunc(descriptors, func(path string) bool {
		target, _ := os.Readlink(path)
		return strings.HasPrefix(target, "/memfd:duet-streams")
	})
}

// finisherSockets lists the names on which finishers listen in a process's network namespace.
func finisherSockets(pid int) (names []string) {
	table, _ := os.ReadFile(fmt.Sprintf("/proc/%d/net/unix", pid))
	for field := range strings.FieldsSeq(string(table)) {
		if strings.HasPrefix(field, "@duet/finisher/") {
			names = append(names, field)
		}
	}
	return names
}

func procLink(t *testing.T, pid int, name string) string {
	t.Helper()
	target, err := os.Readlink(fmt.Sprintf("/proc/%d/%s", pid, name))
	require.NoError(t, err)
	return target
}
