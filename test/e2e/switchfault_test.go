//go:build linux

package e2e

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/vif/netd/operator"
)

// beginSwitch does not wait for the outcome.
func (r *switchRig) beginSwitch(t *testing.T, m *mover, mode string) <-chan error {
	outcome := make(chan error, 1)
	go func() {
		_, err := operator.Switch(t.Context(), r.dir, m.name, mode)
		outcome <- err
	}()
	return outcome
}

// moveSoon is move for when the last holder, or a fail-back, may be just finishing.
func (r *switchRig) moveSoon(t *testing.T, m *mover, mode string) {
	t.Helper()
	require.Eventually(t, func() bool { return <-r.beginSwitch(t, m, mode) == nil }, patience, pollStep)
	r.requireMode(t, m, mode)
}

func TestProgramReturnsWhenItsDirectLinkDies(t *testing.T) {
	onEachVF(t, func(t *testing.T, vf string) {
		r := startSwitchRig(t, vf)
		m := r.startMover(t, "a")
		stream := r.startStream(t, m.echoAddr())
		survive := func(what string, fault func() error) {
			r.moveSoon(t, m, "direct")
			stream.requireCarries(t, r.vfPort.Client, true)
			began := time.Now()
			require.NoError(t, fault())
			r.awaitMode(t, m, "shared")
			stream.requireFlowing(t)
			t.Logf("%s: flowing again after %v", what, time.Since(began).Round(time.Millisecond))
			r.awaitFreeVF(t)
		}
		for _, end := range []testnet.Device{r.vfPort.Server, r.vfPort.Client} {
			survive(end.Name+" down", func() error { return end.SetUp(false) })
			require.NoError(t, end.SetUp(true))
			require.NoError(t, r.vfPort.Await())
		}
		survive("removed", r.vfPort.Server.Remove)
		m.awaitLog(t, "the direct link failed")
	})
}

// midSwitch are delays that fall in a switch's different steps.
var midSwitch = []time.Duration{0, 2 * time.Millisecond, 6 * time.Millisecond, 15 * time.Millisecond}

func TestForwarderKilledInMidSwitch(t *testing.T) {
	r := startSwitchRig(t, xdpVF)
	m := r.startMover(t, "a")
	stream := r.startStream(t, m.echoAddr())
	for _, delay := range midSwitch {
		for _, mode := range []string{"direct", "shared"} {
			outcome := r.beginSwitch(t, m, mode)
			time.Sleep(delay)
			killed := r.signalForwarder(t, syscall.SIGKILL)
			require.NoError(t, <-outcome)
			r.requireMode(t, m, mode)
			r.awaitForwarderAfter(t, killed)
			stream.requireFlowing(t)
		}
	}
	r.awaitFreeVF(t)
}

func TestProgramKilledInMidSwitch(t *testing.T) {
	r := startSwitchRig(t, xdpVF)
	bystander := r.startMover(t, "bystander")
	stream := r.startStream(t, bystander.echoAddr())
	for _, delay := range midSwitch {
		for _, mode := range []string{"direct", "shared"} {
			m := r.startMover(t, "victim", "DUET_ADDR=198.18.0.10") // so each shows that the last one's lease has ended
			if mode == "shared" {
				r.move(t, m, "direct")
			}
			outcome := r.beginSwitch(t, m, mode)
			time.Sleep(delay)
			m.kill()
			<-outcome
			r.awaitStatus(t, "only the bystander", func(s operator.Status) bool { return len(s.Apps) == 1 })
			r.awaitFreeVF(t)
		}
	}
	r.move(t, bystander, "direct")
	stream.requireCarries(t, r.vfPort.Client, true)
}

func TestKeeperRestartedWhileAProgramIsDirect(t *testing.T) {
	onEachVF(t, func(t *testing.T, vf string) {
		r := startSwitchRig(t, vf)
		m, other := r.startMover(t, "a"), r.startMover(t, "b", "DUET_ADDR=198.18.0.10/24")
		stream := r.startStream(t, m.echoAddr())
		for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
			r.move(t, m, "direct")
			require.NoError(t, r.keeper.cmd.Process.Signal(signal))
			r.keeper.awaitExit(t)
			m.awaitLog(t, "the link failed")
			stream.requireCarries(t, r.vfPort.Client, true)
			require.Contains(t, r.ask(t, m, "/switch?to=shared"), "start `duet netd` again")

			r.startKeeper(t)
			r.awaitAttached(t, m, other)
			status := r.status(t)
			require.Equal(t, "a", status.Netd.VFs[0].Holder)
			require.Equal(t, m.addr, appStatus(status, m.process).Addr)
			require.Equal(t, other.addr, appStatus(status, other.process).Addr)
			require.Contains(t, r.refusedSwitch(t, "b", "direct"), "no direct link is free")
			r.moveSoon(t, m, "shared")
			stream.requireCarries(t, r.vfPort.Client, false)
			r.awaitFreeVF(t)
		}
		r.move(t, other, "direct")
		require.Equal(t, "hello", r.ask(t, other, "/"))
	})
}

func TestHolderThatDiesWithoutAKeeperLeaksNoLease(t *testing.T) {
	r := startSwitchRig(t, xdpVF)
	m := r.startMover(t, "a")
	r.move(t, m, "direct")
	r.keeper.kill()
	m.kill()
	r.startKeeper(t)
	next := r.startMover(t, "b", "DUET_ADDR="+m.addr.String())
	r.move(t, next, "direct")
	require.Equal(t, "hello", r.ask(t, next, "/"))
}

func TestFailedSwitchLeavesTheProgramWhereItWas(t *testing.T) {
	r := startSwitchRig(t, xdpVF)
	m := r.startMover(t, "a")
	echo := r.dial(t, "tcp", m.echoAddr())
	refused := func(cause string) {
		require.Contains(t, r.refusedSwitch(t, "a", "direct"), cause)
		r.requireMode(t, m, "shared")
		r.awaitFreeVF(t)
		requireEcho(t, echo, 5000)
	}
	require.NoError(t, r.vfPort.Server.SetMTU(1400))
	refused("its MTU of 1400 is below the 1500")
	require.NoError(t, r.vfPort.Server.SetMTU(1500))
	require.NoError(t, r.vfPort.Client.SetUp(false))
	require.Eventually(t, func() bool { return linkOf(t, r.vfPort.Server).Attrs().RawFlags&syscall.IFF_RUNNING == 0 }, patience, pollStep)
	refused("no carrier")
	require.NoError(t, r.vfPort.Server.SetUp(false))
	refused("ip link set server1 up")
	require.NoError(t, r.vfPort.Server.Remove())
	refused("no such device")
}

func TestSwitchGivesUpOnAStoppedKeeper(t *testing.T) {
	r := startSwitchRig(t, xdpVF)
	m := r.startMover(t, "a")
	require.NoError(t, r.keeper.cmd.Process.Signal(syscall.SIGSTOP))
	require.Contains(t, r.ask(t, m, "/switch?to=direct&wait=50ms"), "deadline exceeded")
	require.NoError(t, r.keeper.cmd.Process.Signal(syscall.SIGCONT))
	require.Eventually(t, func() bool { return r.ask(t, m, "/switch?to=shared") == "ok" }, patience, pollStep)
	r.awaitFreeVF(t)
	r.requireMode(t, m, "shared")
}
