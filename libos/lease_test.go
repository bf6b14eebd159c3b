package libos

import (
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic/ring"
)

// A leasing is a stack that is being opened, and its DHCP server.
type leasing struct {
	*lazyStack
	opened chan error
	server net.PacketConn
}

var leaseServer = net.IP{198, 18, 0, 1}

func startLeasing(t *testing.T) leasing {
	t.Parallel()
	near, far := ring.Pair(1500, 1)
	st, err := New(Config{Device: far, Addr: leaseServer.String() + "/24"})
	require.NoError(t, err)
	l := leasing{opened: make(chan error, 1), lazyStack: newLazyStack(func() (Config, error) {
		return Config{Device: near, Addr: "dhcp", Queues: 3}, nil
	})}
	t.Cleanup(func() { _, _ = l.shutdown(t.Context()), st.Shutdown(t.Context()) })
	l.server, err = st.backend.loops().ListenUDP("udp4", netip.MustParseAddrPort("0.0.0.0:67")) // without the kernel's loopback
	require.NoError(t, err)
	require.NoError(t, l.server.SetDeadline(time.Now().Add(time.Minute)))
	go func() {
		_, err := l.get()
		l.opened <- err
	}()
	return l
}

// serve grants addr with an MTU of 600, until the socket fails.
func (l leasing) serve(addr net.IP) {
	for buffer := make([]byte, 1500); ; {
		n, _, err := l.server.ReadFrom(buffer)
		if err != nil {
			return
		}
		m, _ := dhcpv4.FromBytes(buffer[:n]) // only the stack's client sends here
		kind := dhcpv4.MessageTypeAck
		if m.MessageType() == dhcpv4.MessageTypeDiscover {
			kind = dhcpv4.MessageTypeOffer
		}
		reply, _ := dhcpv4.NewReplyFromRequest(m, dhcpv4.WithMessageType(kind), dhcpv4.WithYourIP(addr), dhcpv4.WithLeaseTime(800),
			dhcpv4.WithOption(dhcpv4.OptServerIdentifier(leaseServer)), dhcpv4.WithGeneric(dhcpv4.OptionInterfaceMTU, []byte{600 >> 8, 600 & 0xff}))
		_, _ = l.server.WriteTo(reply.ToBytes(), &net.UDPAddr{IP: net.IPv4bcast, Port: 68})
	}
}

func TestShutdownEndsTheWaitForALease(t *testing.T) {
	l := startLeasing(t)
	_, _, err := l.server.ReadFrom(make([]byte, 1500))
	require.NoError(t, err)
	require.NoError(t, l.shutdown(t.Context()))
	assert.ErrorIs(t, <-l.opened, net.ErrClosed)
}

func TestTheLeasesMTUApplies(t *testing.T) {
	l := startLeasing(t)
	go l.serve(net.IP{198, 18, 0, 2})
	require.NoError(t, <-l.opened)
	c, err := l.stack.Load().DialContext(t.Context(), "udp", "198.18.0.255:9")
	require.NoError(t, err)
	before := l.stack.Load().Stats().SentFrames
	_, err = c.Write(make([]byte, 20_000))
	require.NoError(t, err)
	assert.Eventually(t, func() bool { return l.stack.Load().Stats().SentFrames-before > 20_000/600 }, 30*time.Second, time.Millisecond)
}
