//go:build linux

package e2e

import (
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/vif/netd/operator"
)

// owedBytes is what the peer program writes in one call, and more than a slow reader has room for.
const owedBytes = 30_000

var dedicatedIP = netip.MustParseAddr("198.18.0.10")

// slowReader returns a connection on which the peer program has written owedBytes, of which one has been read.
func (r *rig) slowReader(t *testing.T, addr netip.Addr) net.Conn {
	t.Helper()
	dialer := net.Dialer{Timeout: patience, Control: func(_, _ string, c syscall.RawConn) error {
		return c.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUF, 4096) })
	}}
	c := testrig.In(t, r.client.Namespace, func() (net.Conn, error) {
		return dialer.Dial("tcp", netip.AddrPortFrom(addr, peerAddr.Port()).String())
	})
	t.Cleanup(func() { _ = c.Close() })
	tell(t, c, fmt.Sprint("send ", owedBytes))
	_, err := io.ReadFull(moving{c}, make([]byte, 1))
	require.NoError(t, err)
	return c
}

// requireOwed reads the rest from a slow reader's connection, up to a clean end of file.
func requireOwed(t *testing.T, c net.Conn) {
	t.Helper()
	want := make([]byte, owedBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(want)
	got, err := io.ReadAll(moving{c})
	require.NoError(t, err)
	require.GreaterOrEqual(t, len(got), owedBytes-1)
	require.Equal(t, want[1:], got[:owedBytes-1]) // a sum may follow
	require.NoError(t, c.Close())
}

// requireResetUnasked waits for a reset without reading, since a window update would draw one from anybody.
func requireResetUnasked(t *testing.T, c net.Conn) {
	t.Helper()
	require.Eventually(t, func() bool { return tcpInfo(t, c.(*net.TCPConn)).State == unix.BPF_TCP_CLOSE }, patience, pollStep)
	_, err := io.ReadAll(moving{c})
	require.ErrorIs(t, err, syscall.ECONNRESET)
}

// awaitFinisher returns the one finisher, once it has adopted so many streams.
func (n *networkServer) awaitFinisher(t *testing.T, streams int) operator.AppStatus {
	t.Helper()
	isIt := func(app operator.AppStatus) bool { return app.Mode == "finishing" && app.Streams == streams }
	apps := n.awaitStatus(t, "a finisher", func(s operator.Status) bool { return slices.ContainsFunc(s.Apps, isIt) }).Apps
	return apps[slices.IndexFunc(apps, isIt)]
}

// leaveStream has a peer program of a user die with bytes to deliver.
func (n *networkServer) leaveStream(t *testing.T, uid uint32, addr netip.Addr) net.Conn {
	t.Helper()
	peer := n.launchPeer(t, uid, addr)
	c := n.slowReader(t, addr)
	peer.kill()
	return c
}

func (n *networkServer) launchPeer(t *testing.T, uid uint32, addr netip.Addr) *process {
	t.Helper()
	var env []string
	if addr == dedicatedIP {
		env = []string{"DUET_LINK=shared:dedicated"}
	}
	return n.launch(t, asUser(uid, n.app(env, "peer")))
}

func onBothKindsOfAddress(t *testing.T, test func(*testing.T, *networkServer, netip.Addr)) {
	for name, addr := range map[string]netip.Addr{"shared": duetIP, "dedicated": dedicatedIP} {
		t.Run(name, func(t *testing.T) { test(t, startXDPNetd(t, "--pool", dedicatedIP.String()), addr) })
	}
}

func TestSharedCrashLoopLosesNoStream(t *testing.T) {
	t.Parallel()
	onBothKindsOfAddress(t, func(t *testing.T, n *networkServer, addr netip.Addr) {
		requireNoLeak := n.watchForLeaks(t)
		var streams []net.Conn
		for range 10 { // more than may hold a port at once
			streams = append(streams, n.leaveStream(t, firstUser, addr))
		}
		n.awaitFinisher(t, len(streams))
		require.Len(t, n.status(t).Apps, 1)
		for _, c := range streams[:5] {
			requireOwed(t, c)
		}
		successor := n.launchPeer(t, firstUser, addr)
		for _, c := range streams[5:] {
			requireOwed(t, c)
		}
		successor.kill()
		n.awaitNoPrograms(t)
		requireNoLeak()
		require.Eventually(t, func() bool {
			sockets, err := os.ReadDir(filepath.Join(n.dir, "finishers"))
			return err == nil && len(sockets) == 0
		}, patience, pollStep, "a finisher's socket is left")
	})
}

func TestSharedAnotherUserGetsThePortAndNoStream(t *testing.T) {
	t.Parallel()
	onBothKindsOfAddress(t, func(t *testing.T, n *networkServer, addr netip.Addr) {
		old := n.leaveStream(t, firstUser, addr)
		n.launchPeer(t, secondUser, addr)
		requireResetUnasked(t, old)
		n.dialEcho(t, addr)
		n.awaitStatus(t, "the finisher's end", func(s operator.Status) bool { return len(s.Apps) == 1 })
	})
}

func TestSharedStoppedFinisherGivesWay(t *testing.T) {
	t.Parallel()
	n := startXDPNetd(t)
	n.leaveStream(t, firstUser, duetIP)
	pid := n.awaitFinisher(t, 1).PID
	require.NoError(t, syscall.Kill(pid, syscall.SIGSTOP))
	n.launchPeer(t, secondUser, duetIP)
	n.openEcho(t)
	awaitGone(t, pid)
}

// awaitGone waits for a process that is not the test's child. Its parent may be slow to collect it.
func awaitGone(t *testing.T, pid int) {
	t.Helper()
	require.Eventually(t, func() bool {
		_, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid))
		return err != nil
	}, patience, pollStep, "process %d goes on", pid)
}

func TestSharedFinisherIsShownAndConfined(t *testing.T) {
	t.Parallel()
	n := startXDPNetd(t)
	for _, uid := range []uint32{firstUser, 0} {
		c := n.leaveStream(t, uid, duetIP)
		pid := n.awaitFinisher(t, 1).PID
		assert.Regexp(t, fmt.Sprintf(`(?m)^peer +%d +%d +198.18.0.2 +finishing 1 stream +tcp/7000$`, pid, uid), n.runDuet(t, "status", "--interval=0"))
		threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid))
		require.NoError(t, err)
		require.NotEmpty(t, threads)
		for _, thread := range threads {
			status, err := os.ReadFile(thread)
			require.NoError(t, err)
			for _, line := range []string{fmt.Sprintf("Uid:\t%d\t%[1]d\t%[1]d", uid), "CapPrm:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"} {
				assert.Contains(t, string(status), line)
			}
		}
		n.requireRefused(t, peerAddr)
		requireOwed(t, c)
		awaitGone(t, pid)
	}
}

func TestSharedFinisherOutlivesTheKeeper(t *testing.T) {
	t.Parallel()
	onBothKindsOfAddress(t, func(t *testing.T, n *networkServer, addr netip.Addr) {
		first, second := n.leaveStream(t, firstUser, addr), n.leaveStream(t, firstUser, addr)
		pid := n.awaitFinisher(t, 2).PID
		n.keeper.kill()
		n.startKeeper(t)
		requireOwed(t, first)
		n.keeper.stopWith(t, syscall.SIGTERM)
		n.startKeeper(t)
		assert.Equal(t, pid, n.awaitFinisher(t, 1).PID)
		requireOwed(t, second)
		awaitGone(t, pid)
		n.awaitNoPrograms(t)
	})
}

func TestSharedNextKeeperFinishesStreams(t *testing.T) {
	t.Parallel()
	n := startXDPNetd(t)
	peer := n.launchPeer(t, firstUser, duetIP)
	c, idle := n.slowReader(t, duetIP), n.openEcho(t)
	n.keeper.kill()
	n.startKeeper(t)
	requireEcho(t, idle, 100) // so it is attached, and was not taken for dead
	peer.kill()
	requireOwed(t, c)
	_, err := idle.Read(make([]byte, 1))
	assert.ErrorIs(t, err, io.EOF)
}

func TestSharedFinisherLeavesWithNetdsFolder(t *testing.T) {
	t.Parallel()
	n := startXDPNetd(t)
	n.leaveStream(t, firstUser, duetIP)
	pid := n.awaitFinisher(t, 1).PID
	n.keeper.kill()
	require.NoError(t, os.RemoveAll(n.dir))
	awaitGone(t, pid)
}

func TestSharedFinishesOverIPv6AndToOtherPrograms(t *testing.T) {
	t.Parallel()
	n := newRig(t, xdpLink, testnet.VethOptions{IPv6: true}).startNetd(t, "--addr", testnet.DuetAddr.String()+","+testnet.DuetAddr6.String())
	peer := n.launchPeer(t, firstUser, duetIP)
	overIPv6 := n.slowReader(t, duetIP6)
	local, err := n.attachStack(t).DialContext(bounded(t), "tcp", peerAddr.String())
	require.NoError(t, err)
	tell(t, local, "echo")
	requireEcho(t, local, 100)
	peer.kill()
	requireOwed(t, overIPv6)
	_, err = moving{local}.Read(make([]byte, 1))
	assert.ErrorIs(t, err, io.EOF)
}

func TestSharedShutdownNeedsNoFinisher(t *testing.T) {
	t.Parallel()
	n := startXDPNetd(t)
	hello := n.launch(t, n.helloOn(80))
	n.requireGreeting(t, 80)
	// A finisher could not be started with a file in place of its folder, and that would be logged.
	finishers, file := filepath.Join(n.dir, "finishers"), filepath.Join(n.dir, "file")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	require.NoError(t, unix.Renameat2(unix.AT_FDCWD, file, unix.AT_FDCWD, finishers, unix.RENAME_EXCHANGE))
	hello.stopWith(t, syscall.SIGTERM)
	n.awaitNoPrograms(t)
	assert.NotRegexp(t, `\bfinisher\b`, n.keeper.stderr.String())
	n.launch(t, n.helloOn(80)).kill()
	n.keeper.awaitLog(t, "a finisher has failed")
	n.awaitNoPrograms(t)
}

func TestSharedKeeperTakesOnlySealedMemory(t *testing.T) {
	t.Parallel()
	n := startXDPNetd(t)
	requireNoLeak := n.watchForLeaks(t)
	memory := func(seals int) int {
		fd, err := unix.MemfdCreate("test", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
		require.NoError(t, err)
		t.Cleanup(func() { _ = unix.Close(fd) })
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals)
		require.NoError(t, err)
		return fd
	}
	pipe, _, err := os.Pipe()
	require.NoError(t, err)
	defer pipe.Close()
	const entrust = `{"version":2,"op":"entrust"}`
	sealed := memory(unix.F_SEAL_SHRINK | unix.F_SEAL_GROW | unix.F_SEAL_SEAL)
	for _, descriptors := range [][]int{nil, {memory(unix.F_SEAL_GROW)}, {sealed, int(pipe.Fd())}, slices.Repeat([]int{sealed}, 100)} {
		a := n.dialKeeper(t)
		a.attach(t)
		reply, _ := a.ask(t, entrust, unix.UnixRights(descriptors...))
		assert.Contains(t, reply, "descriptors")
		require.NoError(t, a.Close())
	}

	// Sealed memory is taken unread, and it is the finisher that finds it empty.
	a := n.dialKeeper(t)
	a.attach(t)
	a.ask(t, `{"version":2,"op":"lease"}`, nil)
	reply, _ := a.ask(t, entrust, unix.UnixRights(sealed))
	assert.Equal(t, "{}", reply)
	require.NoError(t, a.Close())
	n.keeper.awaitLog(t, "cannot finish a dead program's streams")
	n.awaitNoPrograms(t)
	requireNoLeak()
}

func TestSharedNetdSucceedsAProgramOnItsLink(t *testing.T) {
	t.Parallel()
	const elsewhere = "--addr=198.18.0.3/24"
	// leave returns a stream that the finisher of a program on the rig's own link is at work on.
	leave := func(t *testing.T, r *rig) net.Conn {
		t.Helper()
		peer := r.start(t, "peer")
		c := r.slowReader(t, duetIP)
		peer.kill()
		return c
	}
	requireFinished := func(t *testing.T, r *rig, flags ...string) {
		t.Helper()
		c := leave(t, r)
		n := r.startNetd(t, flags...)
		n.awaitFinisher(t, 1)
		requireOwed(t, c)
		n.awaitNoPrograms(t)
	}
	t.Run("shared", func(t *testing.T) { requireFinished(t, newRig(t, xdpLink, testnet.VethOptions{})) })
	t.Run("tap", func(t *testing.T) { requireFinished(t, newRig(t, tapLink, testnet.VethOptions{MTU: 1500})) })
	t.Run("host", func(t *testing.T) { requireFinished(t, newHostRig(t), "--addr=host") })
	t.Run("pool", func(t *testing.T) {
		requireFinished(t, newRig(t, xdpLink, testnet.VethOptions{}), elsewhere, "--pool", duetIP.String())
	})
	t.Run("elsewhere", func(t *testing.T) {
		r := newRig(t, xdpLink, testnet.VethOptions{})
		c := leave(t, r)
		assert.Empty(t, r.startNetd(t, elsewhere).status(t).Apps)
		requireResetUnasked(t, c)
	})
}

func TestSharedFinisherStartsFromAPrivateProgramFile(t *testing.T) {
	t.Parallel()
	n := newRig(t, xdpLink, testnet.VethOptions{}).newNetd(t)
	require.NoError(t, os.Remove(n.program))
	// A file that this process had open for writing could be busy in a child that another test is starting.
	runTool(t, n.server.Namespace, "install", "-m", "0700", "-o", strconv.Itoa(secondUser), filepath.Join(binDir, "duet"), n.program)
	n.startKeeper(t)
	requireOwed(t, n.leaveStream(t, firstUser, duetIP))
}

var orphanBound = flag.Bool("shared-orphan-bound", false, "wait until netd's finisher gives up on a peer that never reads, which takes minutes")

func TestSharedPeerThatNeverReadsIsReset(t *testing.T) {
	if !*orphanBound {
		t.Skip("takes minutes; run with -shared-orphan-bound")
	}
	t.Parallel()
	n := startXDPNetd(t)
	c, began := n.leaveStream(t, firstUser, duetIP).(*net.TCPConn), time.Now()
	pid := n.awaitFinisher(t, 1).PID
	require.Eventually(t, func() bool { return tcpInfo(t, c).State == unix.BPF_TCP_CLOSE }, 16*time.Minute, time.Second)
	t.Log("reset after", time.Since(began).Round(time.Second))
	requireResetUnasked(t, c)
	awaitGone(t, pid)
	n.awaitNoPrograms(t)
}
