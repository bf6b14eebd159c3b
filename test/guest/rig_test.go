//go:build guest && linux

package guest

import (
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/guest"
)

const (
	// patience bounds each step, on an emulated processor of a busy host.
	patience = time.Minute
	retry    = 200 * time.Millisecond

	root, web, nobody user = 0, 1000, 65534
)

type user uint32

// A rig is the guest's network. The test is the client, on the kernel's
// stack. Duet's programs run in a namespace that lacks the client's NIC, so
// whatever passes between the two crosses the hub.
type rig struct {
	client  testnet.Device
	servers *testnet.Namespace
}

func newRig(t *testing.T) *rig {
	here, err := testnet.CurrentNamespace()
	require.NoError(t, err)
	servers, err := testnet.NewNamespace()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, servers.Close()) })
	r := &rig{client: here.Device(interfaceIn(t, clientSlot)), servers: servers}

	require.NoError(t, r.client.AddAddr(testnet.ClientAddr))
	require.NoError(t, r.client.SetUp(true))
	require.NoError(t, r.client.AwaitCarrier())
	require.NoError(t, os.MkdirAll("/etc", 0o755))
	require.NoError(t, os.WriteFile("/etc/passwd", []byte("root:x:0:0::/:\nweb:x:1000:1000::/:\nnobody:x:65534:65534::/:\n"), 0o644))
	return r
}

// adopt moves NICs to the servers' namespace, under the given names. From then on /sys shows that namespace.
func (r *rig) adopt(t *testing.T, names map[guest.Slot]string) {
	for slot, name := range names {
		link, err := netlink.LinkByName(interfaceIn(t, slot))
		require.NoError(t, err)
		r.take(t, link, name)
	}
	require.NoError(t, r.servers.Do(func() error { return unix.Mount("sysfs", "/sys", "sysfs", 0, "") }))
}

func (r *rig) take(t *testing.T, link netlink.Link, name string) {
	require.NoError(t, netlink.LinkSetName(link, name))
	require.NoError(t, r.servers.Do(func() error { return r.client.Namespace.Netlink().LinkSetNsPid(link, unix.Gettid()) }))
}

// shell runs a script as root among the servers, and returns what it printed.
func (r *rig) shell(t *testing.T, script string) string {
	t.Helper()
	output, err := r.run(t, root, nil, "sh", "-ec", script)
	require.NoError(t, err, "%s\n%s", script, output)
	return output
}

func interfaceIn(t *testing.T, slot guest.Slot) string {
	name, err := slot.Interface()
	require.NoError(t, err)
	return name
}

// useDir gives the test's programs a folder for control sockets that every user can reach.
func useDir(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.Chmod(dir+"/..", 0o755))
	require.NoError(t, os.Chmod(dir, 0o777|os.ModeSticky))
	t.Setenv("DUET_DIR", dir)
}

// awaitNoPrograms waits for the finishers of earlier programs, which do not give a device up to another user.
func awaitNoPrograms(t *testing.T) {
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		links, _ := filepath.Glob("/proc/[0-9]*/exe")
		for _, link := range links {
			if program, err := os.Readlink(link); err == nil { // Zombies and the kernel's threads have none.
				assert.Equal(c, "/init", program)
			}
		}
	}, 2*patience, retry)
}

func reserveHugePages(t *testing.T, count int) {
	require.NoError(t, os.WriteFile("/proc/sys/vm/nr_hugepages", []byte(strconv.Itoa(count)), 0))
}

// limitLockedMemory sets the limit that the test's programs inherit.
func limitLockedMemory(t *testing.T, bytes uint64) {
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: bytes, Max: bytes}))
}

func command(ctx context.Context, as user, env []string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Env = append(os.Environ(), env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(as), Gid: uint32(as)}}
	return cmd
}

// run runs a program to its end, and returns what it printed.
func (r *rig) run(t *testing.T, as user, env []string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	return r.servers.Run(command(ctx, as, env, args...))
}

// A server is a program that runs until it is stopped or the test ends.
type server struct {
	cmd   *exec.Cmd
	ended chan struct{}
}

func (r *rig) start(t *testing.T, as user, env []string, args ...string) *server {
	s := &server{cmd: command(t.Context(), as, env, args...), ended: make(chan struct{})}
	s.cmd.Stdout, s.cmd.Stderr = os.Stdout, os.Stdout
	s.cmd.Cancel = func() error { return s.cmd.Process.Signal(syscall.SIGTERM) }
	s.cmd.WaitDelay = patience
	require.NoError(t, r.servers.Start(s.cmd))
	go func() {
		defer close(s.ended)
		_ = s.cmd.Wait()
	}()
	t.Cleanup(func() { <-s.ended })
	return s
}

// stop sends the signal and returns the exit code.
func (s *server) stop(t *testing.T, signal syscall.Signal) int {
	require.NoError(t, s.cmd.Process.Signal(signal))
	select {
	case <-s.ended:
	case <-time.After(patience):
		require.FailNow(t, "the program does not end", "%v", s.cmd)
	}
	return s.cmd.ProcessState.ExitCode()
}

// await tries until the server, which is starting, lets try succeed.
func (s *server) await(t *testing.T, try func() error) {
	for start, err := time.Now(), try(); err != nil; err = try() {
		require.Less(t, time.Since(start), patience, "%v: %v", s.cmd, err)
		select {
		case <-s.ended:
			require.FailNow(t, "the program ended", "%v: %v", s.cmd, s.cmd.ProcessState)
		case <-time.After(retry):
		}
	}
}

func (s *server) dial(t *testing.T, address string) (conn net.Conn) {
	s.await(t, func() (err error) {
		conn, err = net.DialTimeout("tcp", address, time.Second)
		return err
	})
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// requireNeighbour checks whether the client sends to one of the given hardware addresses for host.
func (r *rig) requireNeighbour(t *testing.T, host string, want bool, macs ...string) {
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		neighbours, err := r.client.Namespace.Netlink().NeighList(0, netlink.FAMILY_V4)
		require.NoError(c, err)
		var mac string
		for _, n := range neighbours {
			if n.IP.String() == host {
				mac = n.HardwareAddr.String()
			}
		}
		require.NotEmpty(c, mac)
		require.Equal(c, want, slices.Contains(macs, mac), "%s is at %s", host, mac)
	}, patience, retry)
}

// clientShell runs a script in the client's namespace.
func (r *rig) clientShell(t *testing.T, script string) {
	t.Helper()
	output, err := command(t.Context(), root, nil, "sh", "-ec", script).CombinedOutput()
	require.NoError(t, err, "%s\n%s", script, output)
}
