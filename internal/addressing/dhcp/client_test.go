package dhcp

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/addressing/arpprobe"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

const (
	discover = dhcpv4.MessageTypeDiscover
	offer    = dhcpv4.MessageTypeOffer
	request  = dhcpv4.MessageTypeRequest
	ack      = dhcpv4.MessageTypeAck
	nak      = dhcpv4.MessageTypeNak

	toAll    = "255.255.255.255:67"
	toServer = "198.18.0.1:67"
)

var serverIP, leasedIP = net.IP{198, 18, 0, 1}, net.IP{198, 18, 0, 50}

// A script plays the server and the clock.
type script struct {
	*Client
	t    testing.TB
	now  time.Duration
	last *dhcpv4.DHCPv4
}

func newScript(t testing.TB) *script {
	return &script{Client: New(Config{MAC: nic.MAC{2, 0, 0, 0, 0, 1}, Identity: "test"}), t: t}
}

// out waits for the client's next message.
func (s *script) out(kind dhcpv4.MessageType, to string) *dhcpv4.DHCPv4 {
	s.t.Helper()
	require.Zero(s.t, s.Tick(s.Next()-1), "early")
	s.now = s.Next()
	d := s.Tick(s.now)
	var err error
	s.last, err = dhcpv4.FromBytes(d.Payload)
	require.NoError(s.t, err)
	require.Equal(s.t, fmt.Sprint(kind, to), fmt.Sprint(s.last.MessageType(), d.To.String()))
	return s.last
}

func (s *script) reply(kind dhcpv4.MessageType, changes ...dhcpv4.Modifier) []byte {
	m, err := dhcpv4.NewReplyFromRequest(s.last, append([]dhcpv4.Modifier{
		dhcpv4.WithMessageType(kind), dhcpv4.WithYourIP(leasedIP), dhcpv4.WithNetmask(net.CIDRMask(24, 32)), dhcpv4.WithLeaseTime(800),
		dhcpv4.WithOption(dhcpv4.OptServerIdentifier(serverIP)), dhcpv4.WithRouter(serverIP), dhcpv4.WithDNS(serverIP, net.IP{127, 0, 0, 1}),
	}, changes...)...)
	require.NoError(s.t, err)
	return m.ToBytes()
}

func (s *script) in(kind dhcpv4.MessageType, changes ...dhcpv4.Modifier) {
	s.Receive(s.now, s.reply(kind, changes...))
}

func leased(t testing.TB, changes ...dhcpv4.Modifier) *script {
	s := newScript(t)
	s.out(discover, toAll)
	s.in(offer)
	s.out(request, toAll)
	s.in(ack, changes...)
	require.NotNil(t, s.Lease())
	return s
}

func TestLeaseIsRenewedReboundAndLost(t *testing.T) {
	s := leased(t)
	assert.Equal(t, "198.18.0.50 198.18.0.1 0.0.0.0", fmt.Sprint(s.last.RequestedIPAddress(), s.last.ServerIdentifier(), s.last.ClientIPAddr))
	assert.Equal(t, "198.18.0.50/24 [198.18.0.1]", fmt.Sprint(s.Lease().Addr, s.Lease().DNS))
	m := s.out(request, toServer)
	assert.Equal(t, "<nil> <nil> 198.18.0.50", fmt.Sprint(m.RequestedIPAddress(), m.ServerIdentifier(), m.ClientIPAddr))
	require.Equal(t, 400*time.Second, s.now)
	s.in(ack)
	for _, step := range []struct {
		seconds float64
		to      string
	}{{800, toServer}, {950, toServer}, {1025, toServer}, {1085, toServer}, {1100, toAll}, {1160, toAll}} {
		s.out(request, step.to)
		assert.InDelta(t, step.seconds, s.now.Seconds(), 0)
		assert.NotNil(t, s.Lease())
	}
	assert.True(t, s.out(discover, toAll).ClientIPAddr.IsUnspecified())
	assert.Equal(t, 1200*time.Second, s.now)
	assert.Nil(t, s.Lease())
}

func TestSilenceIsMetWithBackoff(t *testing.T) {
	s := newScript(t)
	s.out(discover, toAll)
	for _, seconds := range []float64{1, 2, 4, 8, 16, 32, 64, 64} {
		before := s.now
		s.out(discover, toAll)
		assert.InDelta(t, seconds, (s.now - before).Seconds(), min(seconds/4, 1))
	}
	s.in(offer)
	for range maxRequests {
		s.out(request, toAll)
	}
	s.out(discover, toAll)
}

func TestRefusalEndsTheLeaseAndSlowsTheClient(t *testing.T) {
	s := leased(t)
	s.in(nak)
	require.NotNil(t, s.Lease(), "nothing was asked")
	s.out(request, toServer)
	for _, seconds := range []float64{1, 2, 4} {
		s.in(nak, dhcpv4.WithOption(dhcpv4.OptMessage("wrong\nnetwork")))
		assert.Nil(t, s.Lease())
		assert.EqualError(t, s.Trouble(), `the server refused: "wrong\nnetwork"`)
		assert.InDelta(t, seconds, (s.Next() - s.now).Seconds(), seconds/4)
		s.out(discover, toAll)
		s.in(offer)
		s.out(request, toAll)
	}
}

func TestBadAndForeignAnswersAreIgnored(t *testing.T) {
	for name, change := range map[string]dhcpv4.Modifier{
		"exchange":  dhcpv4.WithTransactionID(dhcpv4.TransactionID{1}),
		"MAC":       dhcpv4.WithHwAddr(net.HardwareAddr{2, 0, 0, 0, 0, 2}),
		"client":    dhcpv4.WithOption(dhcpv4.OptClientIdentifier([]byte("host"))),
		"loopback":  dhcpv4.WithYourIP(net.IP{127, 0, 0, 1}),
		"broadcast": dhcpv4.WithYourIP(net.IP{198, 18, 0, 255}),
		"mask":      dhcpv4.WithNetmask(net.IPMask{255, 0, 255, 0}),
		"no server": dhcpv4.WithoutOption(dhcpv4.OptionServerIdentifier),
		"no time":   dhcpv4.WithLeaseTime(0),
	} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t)
			s.out(discover, toAll)
			s.in(offer, change)
			s.out(discover, toAll)
			s.in(offer)
			s.out(request, toAll)
			s.in(ack, change)
			assert.Nil(t, s.Lease())
		})
	}
}

func TestCheckMayRefuseAnOffer(t *testing.T) {
	s, taken := newScript(t), errors.New("taken")
	s.config.Check = func(netip.Addr) error { return taken }
	s.out(discover, toAll)
	s.in(offer)
	s.out(discover, toAll)
	assert.ErrorIs(t, s.Trouble(), taken)
}

// A neighbour answers one of the probes, counted from 1.
type neighbour struct{ probes, answers int }

func (n *neighbour) Probe(netip.Addr) bool {
	n.probes++
	return true
}
func (n *neighbour) Holder(netip.Addr) (nic.MAC, bool) {
	return nic.MAC{2, 5: 9}, n.probes == n.answers
}

// probed returns a script whose next step is the one after the last probe.
func probed(t *testing.T, n *neighbour) *script {
	s := newScript(t)
	s.config.Prober = n
	s.out(discover, toAll)
	s.in(offer)
	s.out(request, toAll)
	s.in(ack)
	for range arpprobe.Probes {
		require.Zero(t, s.Tick(s.Next()))
		require.Nil(t, s.Lease())
	}
	return s
}

// RFC 2131 section 4.4.1.
func TestOnlyANewAddressIsProbed(t *testing.T) {
	n := new(neighbour) // what it knew before the first probe does not count
	s := probed(t, n)
	s.Tick(s.Next())
	require.NotNil(t, s.Lease())
	s.out(request, toServer)
	s.in(ack)
	s.out(request, toServer)
	assert.Equal(t, arpprobe.Probes, n.probes)
}

// RFC 2131 section 3.1 and table 5.
func TestAnAddressInUseIsDeclined(t *testing.T) {
	s := probed(t, &neighbour{answers: arpprobe.Probes})
	m := s.out(dhcpv4.MessageTypeDecline, toAll)
	assert.Equal(t, "198.18.0.50 198.18.0.1 0.0.0.0 0", fmt.Sprint(m.RequestedIPAddress(), m.ServerIdentifier(), m.ClientIPAddr, len(m.ParameterRequestList())))
	assert.EqualError(t, s.Trouble(), "the server gave 198.18.0.50, which 02:00:00:00:00:09 has")
	assert.Equal(t, declineDelay, s.Next()-s.now)
	s.out(discover, toAll)
	assert.Nil(t, s.Lease())
}

func TestRoutes(t *testing.T) {
	for want, classless := range map[string][]byte{
		"0.0.0.0/0=198.18.0.1 ": {33, 1, 2, 3},
		"198.18.0.0/15=198.18.0.9 198.20.0.1/32=invalid IP ": {
			15, 198, 19, 198, 18, 0, 9, 32, 198, 20, 0, 1, 0, 0, 0, 0, 8, 10, 224, 0, 0, 1, 0, 198, 18, 0, 50,
		},
	} {
		var got string
		for _, r := range leased(t, dhcpv4.WithGeneric(dhcpv4.OptionClasslessStaticRoute, classless)).Lease().Routes {
			got += fmt.Sprint(r.To, "=", r.Via, " ")
		}
		assert.Equal(t, want, got)
	}
}

func TestServerSetsTheRenewalTimeWithinTheLease(t *testing.T) {
	for asked, want := range map[byte]time.Duration{0: 50, 3: 3, 200: 50} {
		s := leased(t, dhcpv4.WithLeaseTime(100), dhcpv4.WithGeneric(dhcpv4.OptionRenewTimeValue, []byte{0, 0, 0, asked}))
		assert.Equal(t, want*time.Second, s.Next())
	}
}

func TestRelease(t *testing.T) {
	assert.Zero(t, newScript(t).Release())
	s := leased(t)
	d := s.Release()
	m, err := dhcpv4.FromBytes(d.Payload)
	require.NoError(t, err)
	assert.Equal(t, "RELEASE 198.18.0.50 198.18.0.1 "+toServer, fmt.Sprint(m.MessageType(), m.ClientIPAddr, m.ServerIdentifier(), d.To))
	assert.Zero(t, s.Tick(time.Hour))
}

func TestIdentifierFollowsFromMACAndIdentityAlone(t *testing.T) {
	id := New(Config{Identity: "a"}).id
	assert.Equal(t, id, New(Config{Identity: "a", Seed: [32]byte{1}}).id)
	assert.NotEqual(t, id, New(Config{Identity: "b"}).id)
	assert.NotEqual(t, id, New(Config{Identity: "a", MAC: nic.MAC{2}}).id)
}

func FuzzAnswers(f *testing.F) {
	s := leased(f)
	f.Add(s.reply(offer), s.reply(ack, dhcpv4.WithGeneric(dhcpv4.OptionClasslessStaticRoute, []byte{8, 10, 198, 18, 0, 1})))
	f.Add(s.reply(offer), s.reply(ack, dhcpv4.WithLeaseTime(1<<32-1)))
	f.Add(s.reply(offer), s.reply(nak))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		c := newScript(t).Client
		for _, payload := range [][]byte{first, second} {
			c.Tick(0)
			c.Receive(0, payload)
		}
		if l := c.Lease(); l != nil {
			require.True(t, l.Addr.IsValid() && wire.IsUnicast(l.Addr.Addr()))
			require.True(t, 0 < l.renew && l.renew <= l.rebind && l.rebind < l.expires)
		}
		now := c.Next()
		require.NotZero(t, c.Tick(now))
		require.Greater(t, c.Next(), now)
	})
}
