//go:build linux

package e2e

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/vif/netd/operator"
)

func TestSharedWithoutNetd(t *testing.T) {
	n := newRig(t, xdpLink, testnet.VethOptions{}).newNetd(t)
	check := func() {
		const want = "netd is not running.*start `duet netd`"
		assert.Regexp(t, want, n.failure(t, n.helloOn(80)))
		assert.Regexp(t, want, n.failure(t, n.duet("status")))
		assert.Regexp(t, want, n.failure(t, n.duet("upgrade")))
	}
	check()
	n.startKeeper(t)
	n.keeper.kill()
	check() // with a socket left behind
}

func TestSharedSecondNetdLeavesTheFirstAlone(t *testing.T) {
	n := startXDPNetd(t)
	n.launch(t, n.helloOn(80))
	assert.Contains(t, n.failure(t, n.keeperCommand()), "another netd")
	t.Log(n.failure(t, n.newNetd(t).keeperCommand())) // another folder, the same link
	n.requireGreeting(t, 80)
	assert.Len(t, n.status(t).Apps, 1)
}

func TestSharedCorruptStateIsIgnored(t *testing.T) {
	n := startXDPNetd(t)
	peer := n.launch(t, n.app(nil, "peer"))
	for _, state := range []string{
		"", `{"version":1,"tena`, `{"version":99}`,
		`{"version":1,"addr":"198.18.0.2","tenants":[{"pid":-1,"ports":[null,{"proto":9,"port":1}],"blocks":[1,65535],"vf":"x"},{"addr":"::1"}]}`,
	} {
		n.keeper.kill()
		require.NoError(t, os.WriteFile(filepath.Join(n.dir, "netd.state"), []byte(state), 0o600))
		n.startKeeper(t)
		n.awaitStatus(t, "the peer's return", func(s operator.Status) bool { return len(appStatus(s, peer).Ports) == 2 })
		n.openEcho(t)
	}
}

func TestSharedStatus(t *testing.T) {
	n := startXDPNetd(t)
	hello := n.launch(t, asUser(firstUser, n.helloOn(8080, "DUET_NAME=web\x1b[2J")))
	n.requireGreeting(t, 8080)
	server := n.awaitStatus(t, "counters", func(s operator.Status) bool { return s.Netd.Counters["sent"] > 0 }).Netd

	text := n.runDuet(t, "status")
	assert.Regexp(t, `(?m)^link +xdp:server0, .* MTU 1500\naddress +198.18.0.2/24$`, text)
	assert.Regexp(t, fmt.Sprintf(`(?m)^forwarder +pid %d, 0 restarts`, server.ForwarderPID), text)
	assert.Regexp(t, fmt.Sprintf(`(?m)^web\?\[2J +%d +%d +198.18.0.2 +shared +tcp/8080$`, hello.cmd.Process.Pid, firstUser), text)

	// Scripts rely on these names, so they are spelt out.
	var got struct {
		Netd struct {
			PID int `json:"forwarder_pid"`
		} `json:"netd"`
		Apps []struct{ Name, Addr, Mode string } `json:"apps"`
	}
	require.NoError(t, json.Unmarshal([]byte(n.runDuet(t, "status", "--json")), &got))
	assert.Equal(t, []struct{ Name, Addr, Mode string }{{"web?[2J", "198.18.0.2", "shared"}}, got.Apps)
	name, err := os.ReadFile(fmt.Sprintf("/proc/%d/comm", got.Netd.PID))
	require.NoError(t, err)
	assert.Equal(t, "duet-forwarder\n", string(name))
}

func TestSharedBadCommandLineIsOneLine(t *testing.T) {
	n := newRig(t, xdpLink, testnet.VethOptions{}).newNetd(t)
	for flags, want := range map[string]string{
		"--link=": "--link", "--link=eth0": "eth0", "--link=shared": "shared", "--link=xdp:absent0": "no such device", "--link=a\nb": "link",
		"--link=dpdk:net_af_packet0,iface=absent0": "no such device|without DPDK", "--addr=": "--addr", "--addr=198.18.0.2": "--addr",
		"--addr=dhcp,host": "--addr", "--vlan=4095": "--vlan", "--routes=x": "--routes", "--queues=17": "--queues",
		"--pool=2001:2::10": "--pool", "--gateway=x": "--gateway", "--gateway=198.19.0.1": "--gateway",
		"--dns=x": "--dns", "--pool=x": "--pool", "--pool=198.18.0.9-198.18.0.8": "--pool", "--pool=198.18.0.2-198.18.0.4": "--pool",
		"--vf=x": "--vf", "--vf=xdp:other0": "--pool", "--vf-user=no-such-user": "--vf-user", "--drain=-1s": "--drain", "--drain=x": "--drain",
		"--socket-mode=888": "--socket-mode", "--socket-mode=7777": "--socket-mode", "--socket-group=no-such-group": "--socket-group",
		"--socket-group=-2": "--socket-group", "--port-quota=0": "--port-quota", "--first-unprivileged-port=65536": "--first-unprivileged-port",
		"--poll=x": "--poll", "--port=1": "unknown flag", "stray": "arguments", "--dir=" + filepath.Join(n.program, "x"): "DUET_DIR",
		"--dir=" + n.dir + "/" + strings.Repeat("x", 97-len(n.dir)): "under 97 bytes",
	} {
		n.flags = []string{flags}
		assert.Regexp(t, want, n.failure(t, n.keeperCommand()), flags)
	}
	for _, args := range [][]string{{"statu"}, {"nonsense"}, {"status", "x"}, {"status", "--json=x"}, {"upgrade", "x"}, {"forwarder"}} {
		n.failure(t, n.duet(args...))
	}
}

// A rawApp speaks to the keeper without package vif, so that it can break the rules.
type rawApp struct{ *net.UnixConn }

func (n *networkServer) dialKeeper(t *testing.T) rawApp {
	t.Helper()
	c, err := net.DialUnix("unixpacket", nil, &net.UnixAddr{Name: filepath.Join(n.dir, "netd.sock")})
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	require.NoError(t, c.SetDeadline(time.Now().Add(patience)))
	return rawApp{c}
}

func (a rawApp) ask(t *testing.T, request string, rights []byte) (reply string, descriptors []int) {
	t.Helper()
	_, _, err := a.WriteMsgUnix([]byte(request), rights, nil)
	require.NoError(t, err)
	text, control := make([]byte, 4096), make([]byte, 256)
	n, controlLen, _, _, err := a.ReadMsgUnix(text, control)
	require.NoError(t, err)
	if messages, _ := unix.ParseSocketControlMessage(control[:controlLen]); len(messages) > 0 {
		descriptors, err = unix.ParseUnixRights(&messages[0])
		require.NoError(t, err)
	}
	for _, fd := range descriptors {
		t.Cleanup(func() { _ = unix.Close(fd) })
	}
	return string(text[:n]), descriptors
}

func (a rawApp) attach(t *testing.T) (memory, kick, bell int) {
	t.Helper()
	reply, descriptors := a.ask(t, `{"version":2,"op":"attach","attach":{"name":"raw","queues":1}}`, nil)
	require.Len(t, descriptors, 3, reply)
	return descriptors[0], descriptors[1], descriptors[2]
}

func TestSharedKeeperRefusesJunk(t *testing.T) {
	n := startXDPNetd(t)
	requireNoLeak := n.watchForLeaks(t)
	for request, want := range map[string]string{
		`{"version":99,"op":"status"}`: "netd speaks version 2 and this program 99", "\xff\x00": "malformed", "[]": "malformed",
		strings.Repeat(" ", 100<<10): "longer than", `{"version":2,"op":"bind"}`: "does not take", `{"version":2,"op":"attach"}`: "does not take",
		`{"version":2,"op":"attach","attach":{"queues":-1}}`: "queues",
	} {
		reply, _ := n.dialKeeper(t).ask(t, request, nil)
		assert.Contains(t, reply, want)
	}
	file, err := os.Open(n.dir)
	require.NoError(t, err)
	defer file.Close()
	for range 8 {
		a := n.dialKeeper(t)
		a.attach(t)
		reply, _ := a.ask(t, `{"version":2,"op":"lease"}`, unix.UnixRights(int(file.Fd()), int(file.Fd())))
		assert.Contains(t, reply, "descriptors")
	}
	requireNoLeak()
}

func TestSharedAbusedDescriptorsDoNotBlockNetd(t *testing.T) {
	n := startXDPNetd(t)
	n.launch(t, n.app(nil, "peer"))
	a := n.dialKeeper(t)
	memory, kick, bell := a.attach(t)
	reply, _ := a.ask(t, `{"version":2,"op":"bind","port":{"proto":17,"port":9000}}`, nil)
	require.NotContains(t, reply, "error")

	assert.ErrorIs(t, unix.Ftruncate(memory, 0), unix.EPERM)
	_, err := unix.FcntlInt(uintptr(memory), unix.F_ADD_SEALS, unix.F_SEAL_FUTURE_WRITE)
	assert.ErrorIs(t, err, unix.EPERM)
	assert.ErrorIs(t, unix.Sendto(bell, []byte{1}, unix.MSG_NOSIGNAL, nil), unix.EPIPE)
	_, err = unix.Write(kick, binary.NativeEndian.AppendUint64(nil, math.MaxUint64-1))
	require.NoError(t, err)
	require.NoError(t, unix.SetNonblock(kick, false))
	require.NoError(t, unix.SetNonblock(bell, false))

	// It reads neither its frames nor the keeper's answers.
	toIt, c := n.dial(t, "udp", netip.AddrPortFrom(duetIP, 9000)), n.openEcho(t)
	for range 80 {
		for range 100 {
			_, err = toIt.Write(make([]byte, 1400))
			require.NoError(t, err)
		}
		requireEcho(t, c, 100)
	}
	require.NoError(t, a.SetWriteDeadline(time.Now().Add(300*time.Millisecond)))
	for err == nil {
		_, err = a.Write([]byte(`{"version":2,"op":"nonsense"}`))
	}
	server := n.awaitStatus(t, "a full ring", func(s operator.Status) bool {
		return s.Netd.Counters["drop_ring_full"] > 0 && slices.ContainsFunc(s.Apps, func(app operator.AppStatus) bool { return app.Drops["drop_ring_full"] > 0 })
	}).Netd
	assert.Zero(t, server.Restarts)
	n.launch(t, n.helloOn(80))
	n.runDuet(t, "upgrade")
	requireEcho(t, c, 100)
	n.requireGreeting(t, 80)
}

// The kernel allows a file only so many paths through nested epoll sets, whoever made them.
func TestSharedUnwatchableDescriptorCostsOnlyItsOwner(t *testing.T) {
	n := startXDPNetd(t)
	n.launch(t, n.app(nil, "peer"))
	c := n.openEcho(t)
	_, kick, _ := n.dialKeeper(t).attach(t)
	watch := func(fd int) (int, error) {
		set, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
		require.NoError(t, err)
		t.Cleanup(func() { _ = unix.Close(set) })
		return set, unix.EpollCtl(set, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN})
	}
	inner, err := watch(kick)
	require.NoError(t, err)
	inner, err = watch(inner) // as deep as the forwarder's
	for paths := 0; err == nil && paths < 1000; paths++ {
		_, err = watch(inner)
	}
	require.ErrorIs(t, err, unix.EINVAL)

	n.runDuet(t, "upgrade")
	n.keeper.awaitLog(t, "cannot use a program's rings")
	n.awaitForwarderAfter(t, n.signalForwarder(t, syscall.SIGKILL))
	requireEcho(t, c, 100)
}

func TestSharedProgramExitsWhileTheKeeperIsStopped(t *testing.T) {
	n := startXDPNetd(t)
	hello := n.launch(t, n.helloOn(80))
	require.NoError(t, n.keeper.cmd.Process.Signal(syscall.SIGSTOP))
	defer func() { _ = n.keeper.cmd.Process.Signal(syscall.SIGCONT) }()
	n.requireGreeting(t, 80)
	hello.stopWith(t, syscall.SIGTERM)
}
