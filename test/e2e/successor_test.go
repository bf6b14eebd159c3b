//go:build linux

package e2e

import (
	"io"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
)

func requireCut(t *testing.T, c net.Conn) {
	t.Helper()
	_, err := io.ReadAll(moving{c})
	require.ErrorIs(t, err, syscall.ECONNRESET)
}

func TestSuccessorStartsInTheInstantOfTheDeath(t *testing.T) {
	onEachDirectRig(t, func(t *testing.T, r *rig) {
		program := r.startCommand(t, r.leaver(t))
		var streams []net.Conn
		for range 3 {
			streams = append(streams, r.stalledStream(t, program, duetIP))
			require.NoError(t, program.cmd.Process.Kill())
			killed := time.Now()
			program = r.startCommand(t, r.leaver(t))
			t.Logf("ready %v after SIGKILL", time.Since(killed).Round(time.Millisecond))
		}
		for _, stream := range streams {
			requireWhole(t, stream)
		}
		r.awaitFinishers(t, 1)
	})
}

func TestSuccessorsThatAreKilledWhileStartingLoseNothing(t *testing.T) {
	t.Parallel()
	for _, l := range []link{tapLink, xdpLink} {
		t.Run(l.name, func(t *testing.T) {
			r := newParallelRig(t, l)
			program := r.startCommand(t, r.leaver(t))
			stream := r.stalledStream(t, program, duetIP)
			program.kill()
			began := time.Now()
			r.startCommand(t, r.leaver(t)).kill()
			const steps = 40
			for step, startUp := 0, time.Since(began); step < steps; step++ {
				starting := spawn(t, r.server.Namespace, r.leaver(t))
				time.Sleep(startUp * time.Duration(step) / steps)
				starting.kill()
				next := r.startCommand(t, r.leaver(t))
				next.kill()
				starting.cleared, next.cleared = true, true
			}
			requireWhole(t, stream)
			r.awaitFinishers(t, 0)
		})
	}
}

func TestSuccessorFinishesStreamsOfAnAddressThatItLacks(t *testing.T) {
	r := newXDPRigWithIPv6(t)
	first := r.startCommand(t, r.leaver(t))
	early, late := r.stalledStream(t, first, duetIP), r.stalledStream(t, first, duetIP6)
	first.kill()
	second := r.startCommand(t, r.leaver(t, "DUET_ADDR=198.18.0.9/24", "DUET_QUEUES=3"))
	own := r.stalledStream(t, second, netip.MustParseAddr("198.18.0.9"))
	requireWhole(t, early)
	second.kill()
	requireWhole(t, late)
	requireWhole(t, own)
}

func TestSuccessorThatFailsLeavesTheStreamsToTheFinisher(t *testing.T) {
	r := newParallelRig(t, xdpLink)
	require.NoError(t, r.server.AddAddr(testnet.KernelAddr))
	program := r.startCommand(t, r.leaver(t))
	stream := r.stalledStream(t, program, duetIP)
	program.kill()
	failing := spawn(t, r.server.Namespace, r.leaver(t, "DUET_ADDR="+testnet.KernelAddr.String()))
	assert.NotZero(t, failing.awaitExit(t))
	assert.Contains(t, failing.stderr.String(), "is the host's")
	requireWhole(t, stream)
	r.awaitFinishers(t, 0)
	assert.False(t, hasClassifier(r.server))
}

func TestLivingProgramKeepsItsLink(t *testing.T) {
	r := newParallelRig(t, tapLink)
	program := r.startCommand(t, r.leaver(t))
	second := spawn(t, r.server.Namespace, r.leaver(t))
	assert.NotZero(t, second.awaitExit(t))
	assert.Contains(t, second.stderr.String(), "another program has the device open")
	stream := r.stalledStream(t, program, duetIP)
	program.kill()
	requireWhole(t, stream)
}

// newOwnedTAPRig has a device that Nobody may open without privilege.
func newOwnedTAPRig(t *testing.T) *rig {
	r := newParallelRig(t, tapLink)
	if !isOpenToAll("/dev/net/tun") {
		testenv.Missing(t, "/dev/net/tun is not open to all users")
	}
	tap := &netlink.Tuntap{LinkAttrs: netlink.NewLinkAttrs(), Mode: netlink.TUNTAP_MODE_TAP, Owner: testrig.Nobody, Group: testrig.Nobody}
	tap.Name = tapDevice
	require.NoError(t, r.client.Namespace.Do(func() error { return netlink.LinkAdd(tap) }))
	r.addClientAddrs(t)
	require.NoError(t, r.client.SetUp(true))
	r.tapIsOurs = true
	return r
}

func isOpenToAll(path string) bool {
	var file unix.Stat_t
	return unix.Stat(path, &file) == nil && file.Mode&0o006 == 0o006
}

func TestOnlyTheSameUserAndRootInherit(t *testing.T) {
	const other = testrig.Nobody - 1
	users := map[string]func(*testing.T) (*rig, func(uint32) *process){
		"capabilities": func(t *testing.T) (*rig, func(uint32) *process) {
			r := newParallelRig(t, xdpLink)
			return r, func(uid uint32) *process {
				cmd := asUser(uid, r.leaver(t))
				cmd.SysProcAttr.AmbientCaps = []uintptr{unix.CAP_NET_ADMIN, unix.CAP_NET_RAW, unix.CAP_BPF, unix.CAP_PERFMON, unix.CAP_IPC_LOCK}
				return r.startCommand(t, cmd)
			}
		},
		"owner": func(t *testing.T) (*rig, func(uint32) *process) {
			r := newOwnedTAPRig(t)
			return r, func(uid uint32) *process { return r.startCommand(t, asUser(uid, r.leaver(t))) }
		},
	}
	t.Parallel()
	for name, setUp := range users {
		t.Run(name, func(t *testing.T) {
			r, start := setUp(t)
			program := start(testrig.Nobody)
			first, second := r.stalledStream(t, program, duetIP), r.stalledStream(t, program, duetIP)
			program.kill()
			passerBy := spawn(t, r.server.Namespace, asUser(other, r.leaver(t)))
			assert.NotZero(t, passerBy.awaitExit(t), "a user who may not open the link")

			program = start(testrig.Nobody)
			requireWhole(t, first)
			program.kill()
			program = start(0)
			requireWhole(t, second)
			roots := r.stalledStream(t, program, duetIP)
			program.kill()
			program = start(testrig.Nobody)
			requireCut(t, roots)
			r.stalledStream(t, program, duetIP)
			program.kill()
		})
	}
}

func TestSilentSocketOfAnotherUserDoesNotKeepTheLinkOrTheStreams(t *testing.T) {
	r := newParallelRig(t, xdpLink)
	program := r.startCommand(t, r.leaver(t))
	stream := r.stalledStream(t, program, duetIP)
	name := finisherSockets(r.awaitStandby(t))[0]
	squatter := testrig.In(t, r.server.Namespace, func() (net.Listener, error) {
		// The raw call changes only this thread, and the listener keeps the user that it was made by.
		const keep = ^uintptr(0)
		_, _, _ = unix.RawSyscall(unix.SYS_SETRESUID, keep, testrig.Nobody, keep)
		defer func() { _, _, _ = unix.RawSyscall(unix.SYS_SETRESUID, keep, 0, keep) }()
		return net.Listen("unixpacket", name[:strings.LastIndex(name, "/")+1]+"squatter")
	})
	defer squatter.Close()
	program.kill()
	r.startCommand(t, r.leaver(t))
	requireWhole(t, stream)
}

func TestDoctorKnowsThatAFinisherGivesWay(t *testing.T) {
	t.Parallel()
	atOnceOn(t, []link{tapLink, xdpLink}, func(t *testing.T, l link) {
		r := newRig(t, l, testnet.VethOptions{})
		program := r.startCommand(t, r.leaver(t))
		stream := r.stalledStream(t, program, duetIP)
		report, err := r.server.Namespace.Run(command(nil, "duet", "doctor", l.duetLink))
		assert.Error(t, err, report)
		program.kill()
		report, err = r.server.Namespace.Run(command(nil, "duet", "doctor", l.duetLink))
		assert.NoError(t, err, report)
		assert.Contains(t, report, "gives it up")
		requireWhole(t, stream)
	})
}

func TestShutdownOfASuccessorLeavesOldStreamsToItsFinisher(t *testing.T) {
	onEachDirectRig(t, func(t *testing.T, r *rig) {
		first := r.startCommand(t, r.leaver(t))
		stream := r.stalledStream(t, first, duetIP)
		first.kill()
		second := r.startCommand(t, r.leaver(t))
		require.NoError(t, second.cmd.Process.Signal(unix.SIGUSR1))
		second.awaitLog(t, "shut down")
		requireWhole(t, stream)
		r.awaitFinishers(t, 0)
	})
}
