//go:build linux

package e2e

import (
	"fmt"
	"net/netip"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/switcher"
	"github.com/duet/duet/vif"
	"github.com/duet/duet/vif/netd/operator"
)

func (r *switchRig) refusedMover(t *testing.T, env ...string) string {
	t.Helper()
	p := spawn(t, r.server.Namespace, r.moverCommand("refused", env...))
	require.NotZero(t, p.awaitExit(t))
	return p.stderr.String()
}

func TestAddressLeases(t *testing.T) {
	r := startSwitchRig(t, xdpVF)
	fixed, first, second := r.startMover(t, "fixed", "DUET_ADDR=198.18.0.11"), r.startMover(t, "first"), r.startMover(t, "second")
	require.Equal(t, "[198.18.0.11 198.18.0.12 198.18.0.10]", fmt.Sprint([]netip.Addr{fixed.addr, first.addr, second.addr}))
	stream := r.startStream(t, fixed.echoAddr())
	require.Contains(t, r.refusedMover(t), "--pool")
	require.Contains(t, r.refusedMover(t, "DUET_ADDR=198.18.0.11"), "fixed")
	require.Contains(t, r.refusedMover(t, "DUET_ADDR=198.18.0.99"), "not in netd's pool")
	require.Contains(t, r.refusedMover(t, "DUET_ADDR=dhcp"), "not an address")

	// A lease is held for a program that is slow to return.
	require.NoError(t, first.cmd.Process.Signal(syscall.SIGSTOP))
	r.keeper.kill()
	r.startKeeper(t)
	require.Contains(t, r.refusedMover(t), "--pool")
	require.NoError(t, first.cmd.Process.Signal(syscall.SIGCONT))
	r.awaitAttached(t, fixed, first, second)
	require.Equal(t, "hello", r.ask(t, first, "/"))
	stream.requireFlowing(t)

	first.kill()
	r.awaitStatus(t, "a free address", func(s operator.Status) bool { return appStatus(s, first.process).Name == "" })
	heir := r.startMover(t, "heir")
	require.Equal(t, first.addr, heir.addr)
	require.Equal(t, "hello", r.ask(t, heir, "/"))
}

func TestOnlyNamedUsersGoDirect(t *testing.T) {
	const stranger = testrig.Nobody - 1
	r := startSwitchRig(t, xdpVF, "--vf-user", strconv.Itoa(testrig.Nobody), "--first-unprivileged-port", "0")
	named := r.launchMover(t, asUser(testrig.Nobody, r.moverCommand("named")))
	other := r.launchMover(t, asUser(stranger, r.moverCommand("other")))
	for _, mode := range []string{"direct", "auto"} {
		require.Contains(t, r.refusedSwitch(t, "other", mode), "--vf-user")
		require.Contains(t, r.ask(t, other, "/switch?to="+mode), "--vf-user")
	}
	output, err := r.server.Namespace.Run(asUser(stranger, r.duet("switch", "named", "direct")))
	require.Error(t, err)
	require.Contains(t, output, "another user's")

	stream := r.startStream(t, named.echoAddr())
	require.Equal(t, "ok", r.ask(t, named, "/switch?to=direct"))
	stream.requireCarries(t, r.vfPort.Client, true)
	require.NoError(t, r.vfPort.Server.SetUp(false)) // it notices that without privilege too
	r.awaitMode(t, named, "shared")
	stream.requireFlowing(t)
}

func TestLinkIsNotLeasedWhileItsLastHolderKeepsItOpen(t *testing.T) {
	r := startSwitchRig(t, xdpVF)
	next := r.startMover(t, "next")
	client := vif.NewClient(vif.Config{Dir: r.dir, Name: "slow", Dedicated: true})
	shared, err := client.Open()
	require.NoError(t, err)
	defer shared.Close()
	direct, err := switcher.Netd{Client: client}.Acquire()
	require.NoError(t, err)
	defer direct.Close()
	require.Contains(t, r.refusedSwitch(t, "next", "direct"), "no direct link is free")

	client.ReleaseDirect(false) // too early
	require.Contains(t, r.refusedSwitch(t, "next", "direct"), "busy")
	require.Equal(t, "hello", r.ask(t, next, "/"))
	require.NoError(t, direct.Close())
	r.move(t, next, "direct")
	require.Equal(t, "hello", r.ask(t, next, "/"))
}

func TestSwitchRefusalsAreClearAndDisturbNothing(t *testing.T) {
	r := startSwitchRig(t, xdpVF, "--drain", "1s")
	holder, waiting, twin := r.startMover(t, "holder"), r.startMover(t, "twin"), r.startMover(t, "twin")
	tenant := r.startMover(t, "tenant", "DUET_LINK=shared")
	r.move(t, holder, "direct")
	streams := []*checkedStream{r.startStream(t, holder.echoAddr()), r.startStream(t, tenant.echoAddr())}
	for _, c := range []struct{ name, mode, answer string }{
		{strconv.Itoa(waiting.cmd.Process.Pid), "direct", "no direct link is free"},
		{twin.addr.String(), "direct", "no direct link is free"},
		{"twin", "direct", `2 programs answer to "twin"`},
		{"tenant", "direct", "DUET_LINK=shared:dedicated"},
		{"tenant", "auto", "DUET_LINK=shared:dedicated"},
		{strconv.Itoa(tenant.cmd.Process.Pid), "shared", "DUET_LINK=shared:dedicated"},
		{"nobody", "direct", `no program is called "nobody"`},
		{"", "direct", `no program is called ""`},
		{"holder", "sideways", "use direct, shared or auto"},
	} {
		require.Contains(t, r.refusedSwitch(t, c.name, c.mode), c.answer)
	}
	require.Contains(t, r.ask(t, waiting, "/switch?to=direct"), "no direct link is free")
	require.Contains(t, r.ask(t, waiting, "/switch?to=unknown"), "not a mode")
	require.Contains(t, r.ask(t, tenant, "/switch?to=direct"), "Config.Link=shared:dedicated")
	require.Equal(t, "holder is direct already\n", r.runDuet(t, "switch", "holder", "direct"))

	// The drain makes a switch last long enough for a second to meet it.
	r.pinNeighbour(t, holder.addr, linkOf(t, r.vfPort.Server).Attrs().HardwareAddr)
	one, another := r.beginSwitch(t, holder, "shared"), r.beginSwitch(t, holder, "shared")
	var refusal error
	select {
	case refusal = <-one:
	case refusal = <-another:
		another = one
	}
	require.ErrorContains(t, refusal, "switching already")
	r.pinNeighbour(t, holder.addr, linkOf(t, r.server).Attrs().HardwareAddr)
	require.NoError(t, <-another)
	for _, stream := range streams {
		stream.requireFlowing(t)
	}
}

func TestSwitchWithoutDirectLinks(t *testing.T) {
	r := newSwitchRig(t, testnet.PortOptions{}, testnet.PortOptions{})
	r.startKeeper(t)
	m := r.startMover(t, "a")
	require.Contains(t, r.refusedSwitch(t, "a", "direct"), "--vf LINK")
	require.Equal(t, "hello", r.ask(t, m, "/"))
}
