//go:build linux

package e2e

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/libos"
	"github.com/duet/duet/vif/netd"
	"github.com/duet/duet/vif/netd/operator"
)

// Users that need not exist.
const firstUser, secondUser = 61001, 61002

func startXDPNetd(t *testing.T, flags ...string) *networkServer {
	t.Helper()
	return newRig(t, xdpLink, testnet.VethOptions{}).startNetd(t, flags...)
}

// failure returns the one line with which a command must fail.
func (n *networkServer) failure(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	p := spawn(t, n.server.Namespace, cmd)
	assert.Equal(t, 1, p.awaitExit(t), cmd)
	assert.Empty(t, p.stdout.String(), cmd)
	assert.Regexp(t, "^(duet|hello): [^\n]+; [^\n]+\n$", p.stderr.String(), cmd)
	return p.stderr.String()
}

func (n *networkServer) helloOn(port int, env ...string) *exec.Cmd {
	return n.app(env, "hello", "--listen", fmt.Sprint(":", port))
}

func (n *networkServer) requireGreeting(t *testing.T, port int) {
	t.Helper()
	require.Equal(t, greeting, curl(t, n.client.Namespace, fmt.Sprintf("http://%s:%d/", duetIP, port)))
}

// attachStack makes the test itself an application. It must listen on duetIP,
// since a wildcard would also take the port on the machine's own loopback.
func (n *networkServer) attachStack(t *testing.T) *libos.Stack {
	t.Helper()
	st, err := libos.New(libos.Config{Link: "shared", Dir: n.dir, Name: "test"})
	require.NoError(t, err)
	t.Cleanup(func() { _ = st.Shutdown(t.Context()) }) // which has ended, so nothing is waited for
	return st
}

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func TestSharedUsersServeOneAddress(t *testing.T) {
	onEachLink(t, func(t *testing.T, l link) {
		n := newRig(t, l, testnet.VethOptions{}).startNetd(t)
		hello := n.launch(t, asUser(firstUser, n.helloOn(8080)))
		files := n.launch(t, asUser(secondUser, n.app(nil, "nginxlike", "--listen", ":8081", "--root", siteWith(t, "a page"))))
		n.requireGreeting(t, 8080)
		assert.Equal(t, "a page", curl(t, n.client.Namespace, fmt.Sprintf("http://%s:8081/", duetIP)))
		ping(t, n.client.Namespace, 1472)
		assert.True(t, n.refusesConnections(), "on a port that nobody has")
		status := n.status(t)
		assert.Equal(t, firstUser, appStatus(status, hello).UID)
		assert.Equal(t, secondUser, appStatus(status, files).UID)
		for _, p := range []*process{hello, files, n.keeper} {
			p.stopWith(t, syscall.SIGTERM)
		}
	})
}

func TestSharedTakenPort(t *testing.T) {
	n := startXDPNetd(t)
	n.launch(t, asUser(firstUser, n.helloOn(8080)))
	assert.Regexp(t, "address already in use.*DUET_TAKEOVER=1[^;]*$", n.failure(t, asUser(firstUser, n.helloOn(8080))))
	for _, uid := range []uint32{secondUser, 0} {
		assert.Regexp(t, "address already in use.*another user", n.failure(t, asUser(uid, n.helloOn(8080, "DUET_TAKEOVER=1"))))
	}
	st := n.attachStack(t)
	_, err := st.Listen("tcp", duetIP.String()+":8080")
	assert.ErrorIs(t, err, syscall.EADDRINUSE)
	_, err = st.ListenPacket("udp", duetIP.String()+":8080")
	assert.NoError(t, err, "UDP has ports of its own")
	_, err = n.attachStack(t).ListenPacket("udp", duetIP.String()+":8080")
	assert.ErrorIs(t, err, syscall.EADDRINUSE)
	n.requireGreeting(t, 8080)
}

func TestSharedLowPorts(t *testing.T) {
	n := startXDPNetd(t)
	const refusal = "permission denied.*CAP_NET_BIND_SERVICE"
	assert.Regexp(t, refusal, n.failure(t, asUser(firstUser, n.helloOn(1023))))
	n.launch(t, asUser(firstUser, n.helloOn(1024)))
	n.launch(t, n.helloOn(80))

	capable := asUser(firstUser, n.helloOn(81))
	capable.SysProcAttr.AmbientCaps = []uintptr{unix.CAP_NET_BIND_SERVICE}
	n.launch(t, capable)
	n.requireGreeting(t, 81)

	// Root of a namespace of its own. There netd's user has no number, and shows as nobody.
	contained, ids := asUser(0, n.helloOn(82, "DUET_NETD_USER=65534")), []syscall.SysProcIDMap{{HostID: firstUser, Size: 1}}
	attr := contained.SysProcAttr
	attr.Cloneflags, attr.UidMappings, attr.GidMappings, attr.Credential.NoSetGroups = syscall.CLONE_NEWUSER, ids, ids, true
	assert.Regexp(t, refusal, n.failure(t, contained))
}

func TestSharedSocketModeDecidesWhoAttaches(t *testing.T) {
	n := startXDPNetd(t, "--socket-mode", "0660", "--socket-group", strconv.Itoa(firstUser))
	n.launch(t, asUser(firstUser, n.helloOn(8080)))
	assert.Regexp(t, "permission denied.*--socket-mode", n.failure(t, asUser(secondUser, n.helloOn(8081))))
	assert.Contains(t, n.failure(t, asUser(firstUser, n.duet("upgrade"))), "only root")
}

func TestSharedStrangersNetdIsRefused(t *testing.T) {
	n := newRig(t, xdpLink, testnet.VethOptions{}).newNetd(t)
	require.NoError(t, os.Chown(n.dir, firstUser, firstUser))
	keeper := asUser(firstUser, n.keeperCommand())
	keeper.SysProcAttr.AmbientCaps = []uintptr{unix.CAP_NET_ADMIN, unix.CAP_NET_RAW, unix.CAP_BPF, unix.CAP_IPC_LOCK}
	spawn(t, n.server.Namespace, keeper).awaitLog(t, "netd is ready")

	assert.Contains(t, n.failure(t, asUser(secondUser, n.helloOn(8080))), fmt.Sprint("DUET_NETD_USER=", firstUser))
	n.launch(t, asUser(secondUser, n.helloOn(8080, fmt.Sprint("DUET_NETD_USER=", firstUser))))
	n.launch(t, asUser(firstUser, n.helloOn(8081)))
	n.requireGreeting(t, 8080)
}

func TestSharedDialsLeaseBlocksUpToTheQuota(t *testing.T) {
	const quota = 256
	n := startXDPNetd(t, "--port-quota", strconv.Itoa(quota))
	st, ln := n.attachStack(t), listenTCP(t, n.client.Namespace, testnet.ClientAddr.Addr())
	dialled := make(chan error)
	for range quota {
		go func() {
			_, err := st.DialContext(bounded(t), "tcp", ln.Addr().String())
			dialled <- err
		}()
	}
	for range quota {
		assert.NoError(t, <-dialled)
	}
	assert.Equal(t, quota, n.status(t).Apps[0].Ephemeral)
	_, err := st.DialContext(bounded(t), "tcp", ln.Addr().String())
	assert.ErrorIs(t, err, syscall.EADDRNOTAVAIL)
	assert.ErrorContains(t, err, "--port-quota")
	n.launch(t, n.helloOn(8081))
	n.launch(t, asUser(firstUser, n.helloOn(8080)))
}

func TestSharedDialsStarveNoOtherProgram(t *testing.T) {
	n := startXDPNetd(t)
	busy, quiet := n.attachStack(t), n.attachStack(t)
	// The far ends are accepted and held, so that every connection keeps its port.
	destination := func() string {
		ln := listenTCP(t, n.client.Namespace, testnet.ClientAddr.Addr())
		go func() {
			for c, err := ln.Accept(); err == nil; c, err = ln.Accept() {
				defer c.Close()
			}
		}()
		require.NoError(t, ln.SetDeadline(time.Time{}))
		return ln.Addr().String()
	}
	first, second := destination(), destination()
	ports := map[int]net.Conn{}
	for range netd.DefaultPortQuota {
		c, err := busy.DialContext(bounded(t), "tcp", first)
		require.NoError(t, err)
		ports[c.LocalAddr().(*net.TCPAddr).Port] = c
	}
	require.Len(t, ports, netd.DefaultPortQuota)

	c, err := busy.DialContext(bounded(t), "tcp", second)
	require.NoError(t, err)
	assert.Contains(t, ports, c.LocalAddr().(*net.TCPAddr).Port, "a port serves several destinations")

	n.launch(t, n.helloOn(8080))
	n.requireGreeting(t, 8080)
	_, err = quiet.Listen("tcp", duetIP.String()+":0")
	assert.NoError(t, err)
	for range 200 {
		_, err = quiet.DialContext(bounded(t), "tcp", first)
		require.NoError(t, err)
	}
	_, err = quiet.DialContext(bounded(t), "udp", first)
	assert.NoError(t, err)
}

func TestSharedClosedListenerKeepsItsPortForItsConnections(t *testing.T) {
	n := startXDPNetd(t)
	ln, err := n.attachStack(t).Listen("tcp", peerAddr.String())
	require.NoError(t, err)
	client := n.dialPeer(t)
	server, err := ln.Accept()
	require.NoError(t, err)
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, server)
	}()
	require.NoError(t, ln.Close())
	assert.Contains(t, n.failure(t, asUser(firstUser, n.helloOn(7000))), "address already in use")
	requireEcho(t, client, 100)

	require.NoError(t, client.Close())
	n.awaitStatus(t, "the port's release", func(s operator.Status) bool { return len(s.Apps[0].Ports) == 0 })
	n.launch(t, asUser(firstUser, n.helloOn(7000)))
	n.requireGreeting(t, 7000)
}

func openFiles(pid int) int {
	entries, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	return len(entries)
}

// watchForLeaks returns a check that netd is back to the descriptors that it has now.
func (n *networkServer) watchForLeaks(t *testing.T) (check func()) {
	t.Helper()
	server := n.status(t).Netd
	keeper, forwarder := openFiles(server.KeeperPID), openFiles(server.ForwarderPID)
	const forSpare = 2 // which may not have been started yet
	return func() {
		t.Helper()
		require.Equal(t, server.ForwarderPID, n.status(t).Netd.ForwarderPID)
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			assert.LessOrEqual(c, openFiles(server.KeeperPID), keeper+forSpare, "the keeper's descriptors")
			assert.Equal(c, forwarder, openFiles(server.ForwarderPID), "the forwarder's descriptors")
			maps, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", server.ForwarderPID))
			assert.NotContains(c, string(maps), "duet-rings")
		}, patience, pollStep)
	}
}

func TestSharedKilledApplicationFreesEverything(t *testing.T) {
	n := startXDPNetd(t)
	requireNoLeak := n.watchForLeaks(t)
	ln := listenTCP(t, n.client.Namespace, testnet.ClientAddr.Addr())
	for i := range uint32(8) {
		peer := n.launch(t, asUser(firstUser+i, n.app([]string{"DUET_QUEUES=2"}, "peer")))
		conns := []net.Conn{n.acceptFromDuet(t, ln), n.openEcho(t)}
		peer.kill()
		for _, c := range conns {
			_, err := c.Read(make([]byte, 1))
			require.ErrorIs(t, err, io.EOF)
			require.NoError(t, c.Close())
		}
	}
	n.awaitNoPrograms(t)
	requireNoLeak()
}

func TestSharedPortsAreHeldForAnAbsentOwner(t *testing.T) {
	n := startXDPNetd(t)
	peer, dead := n.launch(t, n.app(nil, "peer")), n.launch(t, n.helloOn(80))
	c := n.openEcho(t)
	require.NoError(t, peer.cmd.Process.Signal(syscall.SIGSTOP))
	n.keeper.kill()
	dead.kill()
	n.startKeeper(t)

	assert.Equal(t, "absent", appStatus(n.status(t), peer).Mode)
	assert.True(t, n.refusesConnections(), "nothing is held for the dead")
	assert.Contains(t, n.failure(t, asUser(firstUser, n.helloOn(7000))), "address already in use")
	tell(t, c, "x")
	n.awaitStatus(t, "a dropped frame", func(s operator.Status) bool { return s.Netd.Counters["drop_owner_away"] > 0 })
	require.NoError(t, peer.cmd.Process.Signal(syscall.SIGCONT))
	_, err := io.ReadFull(c, make([]byte, 2))
	require.NoError(t, err)
	assert.Equal(t, "shared", appStatus(n.status(t), peer).Mode)
}

func TestSharedApplicationsReachEachOther(t *testing.T) {
	n := startXDPNetd(t)
	n.launch(t, asUser(firstUser, n.app(nil, "peer")))
	st := n.attachStack(t)
	for network, size := range map[string]int64{"tcp": 64 << 10, "udp": 1000} {
		c, err := st.DialContext(bounded(t), network, peerAddr.String())
		require.NoError(t, err)
		require.NoError(t, c.SetDeadline(time.Now().Add(patience)))
		if network == "tcp" {
			tell(t, c, "echo")
		}
		requireEcho(t, c, size)
	}
	_, err := st.DialContext(bounded(t), "tcp", webAddr.String())
	assert.ErrorIs(t, err, syscall.ECONNREFUSED)
}

func TestSharedQueuesCarryTCPAndUDPBothWays(t *testing.T) {
	n := startXDPNetd(t)
	n.launch(t, n.app([]string{"DUET_QUEUES=2"}, "peer"))
	ln := listenTCP(t, n.client.Namespace, testnet.ClientAddr.Addr())
	for range 24 {
		n.openEcho(t)
		requireEcho(t, n.dial(t, "udp", peerAddr), 1472)
		dialled := n.acceptFromDuet(t, ln)
		tell(t, dialled, "echo")
		requireEcho(t, dialled, 100)
	}
	n.requireOutbound(t, n.client.Namespace, testnet.ClientAddr.Addr())
	assert.Contains(t, n.failure(t, n.helloOn(80, "DUET_QUEUES=17")), "DUET_QUEUES")
}

// answerNames says that every name is the client's.
func answerNames(c net.PacketConn) {
	for buffer := make([]byte, 1500); ; {
		n, from, err := c.ReadFrom(buffer)
		var m dnsmessage.Message
		if err != nil || m.Unpack(buffer[:n]) != nil {
			return
		}
		m.Response, m.RecursionAvailable, m.Additionals = true, true, nil
		if q := m.Questions[0]; q.Type == dnsmessage.TypeA {
			m.Answers = []dnsmessage.Resource{{
				Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}, Body: &dnsmessage.AResource{A: testnet.ClientAddr.Addr().As4()},
			}}
		}
		answer, _ := m.Pack()
		_, _ = c.WriteTo(answer, from)
	}
}

func TestSharedNamesResolveThroughNetdsServer(t *testing.T) {
	nameServer := netip.AddrPortFrom(testnet.ClientAddr.Addr(), 53)
	n := startXDPNetd(t, "--dns", nameServer.Addr().String())
	c := testrig.In(t, n.client.Namespace, func() (net.PacketConn, error) { return net.ListenPacket("udp", nameServer.String()) })
	defer c.Close()
	go answerNames(c)
	n.launch(t, asUser(firstUser, n.app(nil, "peer")))
	ln := listenTCP(t, n.client.Namespace, nameServer.Addr())
	tell(t, n.dialPeer(t), fmt.Sprint("dial tcp db.duet.test.:", ln.Addr().(*net.TCPAddr).Port))
	require.NoError(t, ln.SetDeadline(time.Now().Add(patience)))
	dialled, err := ln.Accept()
	require.NoError(t, err)
	assert.NoError(t, dialled.Close())
}

func TestSharedLoopbackClientFollowsATakeover(t *testing.T) {
	n := startXDPNetd(t)
	args := []string{"--listen", ":80", "--server", "gnet"}
	old := n.launch(t, n.app([]string{"DUET_QUEUES=2"}, "hello", args...))
	assert.Equal(t, greeting, curl(t, n.server.Namespace, "http://127.0.0.1/"))
	next := n.launch(t, n.app([]string{"DUET_TAKEOVER=1"}, "hello", args...))
	old.stopWith(t, syscall.SIGTERM)
	assert.Equal(t, greeting, curl(t, n.server.Namespace, "--retry", "10", "--retry-connrefused", "--stderr", os.DevNull, "http://127.0.0.1/"))
	assert.True(t, slices.Contains(appStatus(n.status(t), next).Ports, "tcp/80"))
}

// The keeper's own tests show that it holds the ports of a program with this lock, however long that is frozen.
func TestSharedProgramMarksItselfPresentUntilItDies(t *testing.T) {
	n := startXDPNetd(t)
	isMarked := func() bool {
		folder, err := os.Open(n.dir)
		require.NoError(t, err)
		defer folder.Close()
		lock := syscall.Flock_t{Type: syscall.F_WRLCK}
		require.NoError(t, syscall.FcntlFlock(folder.Fd(), syscall.F_GETLK, &lock))
		return lock.Type == syscall.F_RDLCK
	}
	require.False(t, isMarked())
	program := n.launch(t, asNobody(n.app(nil, "hello")))
	n.keeper.kill()
	program.awaitLog(t, "the link cannot be opened yet")
	assert.True(t, isMarked())
	program.kill()
	assert.False(t, isMarked())
}
