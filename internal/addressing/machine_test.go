package addressing_test

import (
	"context"
	"log/slog"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/addressing"
	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip"
)

var (
	ip, prefix       = netip.MustParseAddr, netip.MustParsePrefix
	ourMAC, theirMAC = nic.MAC{2, 5: 1}, nic.MAC{2, 5: 2}
	theirs           = []netip.Prefix{prefix("198.18.0.1/24"), prefix("2001:2::1/64")}
)

// A cable holds the frames that one side has sent.
type cable struct {
	frames    []nic.Frame
	full      bool
	unplugged bool
}

func (c *cable) Stage(size int, _ nic.Offload) []byte {
	if c.full {
		return nil
	}
	if c.unplugged {
		return make([]byte, size)
	}
	c.frames = append(c.frames, nic.Frame{Data: make([]byte, size)})
	return c.frames[len(c.frames)-1].Data
}

func (c *cable) take() (frames []nic.Frame) {
	frames, c.frames = c.frames, nil
	return frames
}

// A lan is a machine's stack and one neighbour, which may be a DHCP server, on a clock that the test moves.
// It implements addressing.Driver.
type lan struct {
	*addressing.Machine
	t                *testing.T
	now              time.Duration
	stack, neighbour *tcpip.Stack
	out, in          cable
	announced        []netip.Addr

	addressing.Discard
	server   *tcpip.UDPSocket
	offer    []dhcpv4.Modifier // nil while the server is silent
	requests []*dhcpv4.DHCPv4
	heard    map[dhcpv4.MessageType]int
}

func newLAN(t *testing.T, addr, gateway string, change ...func(*addressing.Config)) *lan {
	asked, err := netconf.Parse(netconf.Setting{Text: addr}, netconf.Setting{Text: gateway}, netconf.Setting{})
	require.NoError(t, err)
	config := addressing.Config{Asked: asked, ProbeIPv4: true, Link: "tap:a", AddrSetting: "DUET_ADDR", VLANSetting: "DUET_VLAN", Logger: slog.New(slog.DiscardHandler)}
	for _, f := range change {
		f(&config)
	}
	l := &lan{t: t, Machine: addressing.New(config), heard: map[dhcpv4.MessageType]int{}}
	l.neighbour = tcpip.New(tcpip.Config{Addrs: theirs, Role: tcpip.RoleDedicated})
	l.neighbour.Attach(&l.in, nic.Info{MAC: theirMAC, MTU: 1500})
	l.server, err = l.neighbour.BindUDP(netip.MustParseAddrPort("0.0.0.0:67"), netip.AddrPort{}, l)
	require.NoError(t, err)
	l.stack = tcpip.New(l.StackConfig())
	require.NoError(t, l.Start(l, l.stack))
	l.stack.Attach(&l.out, nic.Info{MAC: ourMAC, MTU: 1500})
	l.SetLink(driver.State{Info: nic.Info{MAC: ourMAC}})
	return l
}

func (l *lan) ReadStacks(read func(*tcpip.Stack))     { read(l.stack) }
func (l *lan) ChangeStacks(change func(*tcpip.Stack)) { change(l.stack) }
func (l *lan) Publish(*addressing.State)              {}

func (l *lan) Datagram(_ netip.AddrPort, payload []byte) {
	m, err := dhcpv4.FromBytes(payload)
	require.NoError(l.t, err)
	l.requests = append(l.requests, m)
	l.heard[m.MessageType()]++
}

// lease makes the server offer an address for 100 s, with the neighbour as its router.
func (l *lan) lease(addr string, more ...dhcpv4.Modifier) {
	router := net.IP(theirs[0].Addr().AsSlice())
	l.offer = append([]dhcpv4.Modifier{
		dhcpv4.WithYourIP(ip(addr).AsSlice()), dhcpv4.WithNetmask(net.CIDRMask(24, 32)), dhcpv4.WithLeaseTime(100),
		dhcpv4.WithOption(dhcpv4.OptServerIdentifier(router)), dhcpv4.WithRouter(router),
	}, more...)
}

func (l *lan) serve() {
	answers := map[dhcpv4.MessageType]dhcpv4.MessageType{dhcpv4.MessageTypeDiscover: dhcpv4.MessageTypeOffer, dhcpv4.MessageTypeRequest: dhcpv4.MessageTypeAck}
	for _, m := range l.requests {
		if kind, answered := answers[m.MessageType()]; answered && l.offer != nil {
			reply, err := dhcpv4.NewReplyFromRequest(m, append(l.offer, dhcpv4.WithMessageType(kind))...)
			require.NoError(l.t, err)
			require.NoError(l.t, l.server.Send(reply.ToBytes(), netip.MustParseAddrPort("255.255.255.255:68")))
		}
	}
	l.requests = nil
}

// pass lets time go by, and returns the state then.
func (l *lan) pass(d time.Duration) *addressing.State {
	for end := l.now + d; l.now < end; l.now += 5 * time.Millisecond {
		l.stack.Advance(tcpip.Instant(l.now))
		l.neighbour.Advance(tcpip.Instant(l.now))
		l.stack.Input(l.in.take())
		l.Step(l.now)
		l.stack.Output()
		sent := l.out.take()
		for _, frame := range sent {
			if m, ok := wire.ParseARP(wire.Ethernet(frame.Data).Payload()); ok && m.Sender == m.Target {
				l.announced = append(l.announced, m.Sender)
			}
		}
		l.neighbour.Input(sent)
		l.serve()
		l.neighbour.Output()
	}
	return l.State()
}

// join judges the present state.
func (l *lan) join() error { return l.Join(l.t.Context(), 0) }

func TestALeaseAddsToWhatWasGiven(t *testing.T) {
	l := newLAN(t, "198.18.0.5/24,dhcp", "198.18.0.9")
	l.lease("198.18.0.2", dhcpv4.WithDNS(net.IP{198, 18, 0, 53}), dhcpv4.WithGeneric(dhcpv4.OptionInterfaceMTU, []byte{1300 >> 8, 1300 & 0xff}))
	state := l.pass(2 * time.Second)
	require.NoError(t, l.join())
	assert.Equal(t, []netip.Prefix{prefix("198.18.0.5/24"), prefix("198.18.0.2/24")}, state.Addrs[:2])
	assert.Equal(t, []netconf.Route{{To: prefix("0.0.0.0/0"), Via: ip("198.18.0.9")}}, state.Routes, "the given router wins")
	assert.Equal(t, []netip.Addr{ip("198.18.0.53")}, state.DNS)
	assert.Equal(t, 1300, state.MTU4)
	assert.Subset(t, l.announced, []netip.Addr{ip("198.18.0.5"), ip("198.18.0.2")})
	assert.Subset(t, state.Filter.Addrs, state.IPs())

	l.offer = nil
	state = l.pass(state.LeaseEnd - l.now + time.Second)
	assert.False(t, state.Leased)
	assert.Equal(t, []bool{true, false}, []bool{state.Has(ip("198.18.0.5")), state.Has(ip("198.18.0.2"))})
	assert.Zero(t, state.MTU4)
	assert.Empty(t, state.DNS)
}

func TestALeaseOfAGivenAddressChangesNoPrefix(t *testing.T) {
	l := newLAN(t, "198.18.0.2/25,dhcp", "")
	l.lease("198.18.0.2")
	state := l.pass(time.Second / 2)
	assert.True(t, state.Leased)
	assert.Equal(t, []netip.Prefix{prefix("198.18.0.2/25")}, state.Addrs)
}

func TestALeaseIsGivenBackOnlyOnRequest(t *testing.T) {
	for release, want := range map[bool]int{false: 0, true: 1} {
		l := newLAN(t, "dhcp", "")
		l.lease("198.18.0.2")
		require.True(t, l.pass(time.Second).Leased)
		assert.Equal(t, release, l.StopDHCP(release))
		assert.NotEmpty(t, l.pass(time.Minute).Release.Payload, "a finisher may still need it")
		assert.Equal(t, want, l.heard[dhcpv4.MessageTypeRelease])
		assert.Equal(t, 1, l.heard[dhcpv4.MessageTypeRequest], "it is not renewed")
	}
}

func TestAnAddressThatTheNeighbourHasIsNeverUsed(t *testing.T) {
	for _, taken := range theirs {
		l := newLAN(t, taken.String(), "")
		assert.False(t, l.pass(2*time.Second).Has(taken.Addr()))
		require.EqualError(t, l.join(), "DUET_ADDR: another host on tap:a has "+taken.Addr().String()+"; give a free address")
		assert.Empty(t, l.announced)
	}
	l := newLAN(t, "dhcp", "")
	l.lease("198.18.0.1")
	assert.False(t, l.pass(time.Second).Leased)
	assert.ErrorContains(t, l.join(), "the server gave 198.18.0.1, which 02:00:00:00:00:02 has")
}

func TestNoAddressPassesWhileTheLinkTakesNoProbe(t *testing.T) {
	l := newLAN(t, "198.18.0.2/24", "")
	l.out.full = true
	assert.Empty(t, l.pass(time.Second).Addrs)
	require.ErrorContains(t, l.join(), "198.18.0.2 could not be checked for duplicates")
	l.out.full = false
	l.pass(time.Second / 5)
	assert.NoError(t, l.join())
}

func TestSomeIPv4AddressesNeedNoProbe(t *testing.T) {
	l := newLAN(t, "198.19.0.1/32,198.18.0.2/24,198.18.0.3/24", "", func(c *addressing.Config) { c.InUse = []netip.Prefix{prefix("198.18.0.2/24")} })
	assert.Equal(t, []netip.Addr{ip("198.19.0.1"), ip("198.18.0.2")}, l.State().IPs())
	assert.Equal(t, []netip.Addr{ip("198.18.0.3")}, l.State().Tentative)
}

func TestACandidateIsCheckedAndNotTaken(t *testing.T) {
	l := newLAN(t, "198.18.0.2/24,2001:2::2/64", "")
	own := l.pass(2 * time.Second).Addrs
	candidates := []netip.Addr{ip("198.18.0.1"), ip("198.18.0.10"), ip("2001:2::1"), ip("2001:2::10")}
	for _, addr := range candidates {
		l.BeginCheck(addr)
	}
	assert.ElementsMatch(t, candidates, l.State().Tentative)
	state := l.pass(2 * time.Second)
	assert.Empty(t, state.Tentative)
	assert.ElementsMatch(t, []netip.Addr{candidates[0], candidates[2]}, state.Duplicates)
	assert.Equal(t, own, state.Addrs)
	for _, addr := range candidates {
		l.EndCheck(addr)
	}
	assert.Empty(t, l.State().Duplicates)
	assert.ElementsMatch(t, state.IPs(), l.State().Filter.Addrs)
}

func TestErrorsSpellTheSettingAsTheUserDid(t *testing.T) {
	asFlag := func(c *addressing.Config) { c.AddrSetting, c.VLANSetting = "--addr", "--vlan" }
	for want, l := range map[string]*lan{
		"DUET_ADDR=dhcp: no lease on tap:a in 0s: no server answered; check the link, DUET_VLAN and": newLAN(t, "dhcp", ""),
		"--addr dhcp: no lease on tap:a in 0s: no server answered; check the link, --vlan and":       newLAN(t, "dhcp", "", asFlag),
		"--addr slaac: no router on tap:a advertised":                                                newLAN(t, "slaac", "", asFlag),
	} {
		l.pass(2 * time.Second)
		assert.ErrorContains(t, l.join(), want)
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	assert.ErrorIs(t, newLAN(t, "dhcp", "").Join(ended, time.Hour), net.ErrClosed)
}

func TestTheLogSaysOnceThatTheHostsFirewallIsBypassed(t *testing.T) {
	for link, want := range map[string]int{"xdp:eth0": 1, "dpdk:0000:01:00.0": 1, "tap:a": 0, "device": 0} {
		var log strings.Builder
		l := newLAN(t, "198.18.0.2/24", "", func(c *addressing.Config) { c.Link, c.Logger = link, slog.New(slog.NewTextHandler(&log, nil)) })
		l.pass(time.Second / 5)
		require.NoError(t, l.join())
		l.pass(time.Second)
		assert.Equal(t, want, strings.Count(log.String(), "the host's firewall rules do not cover it"), link)
	}
}

func TestGroupsKeepTheEarlierOnesPastTheLimit(t *testing.T) {
	stack := tcpip.New(tcpip.Config{})
	groups, a, b, c := addressing.NewGroups(stack, 2), ip("ff02::a"), ip("ff02::b"), ip("ff02::c")
	assert.True(t, groups.Set([]netip.Addr{c, b, c}))
	assert.False(t, groups.Set([]netip.Addr{a, b, c}))
	assert.Equal(t, []netip.Addr{b, c}, stack.Filter().Groups)
	assert.True(t, groups.Set([]netip.Addr{a, b}))
	assert.Equal(t, []netip.Addr{a, b}, stack.Filter().Groups)
}
