package forward

import (
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip"
	"github.com/duet/duet/vif/netd/internal/portmap"
)

// A network is a rig with real stacks: the programs', and a client's on the wire.
type network struct {
	*rig
	client   *tcpip.Stack
	stacks   map[*end]*tcpip.Stack
	received [][]byte // from the client
}

type unwatched struct{}

func (unwatched) Ready(tcpip.Events) {}

func newNetwork(t *testing.T) *network {
	n := &network{rig: newRig(t, false), stacks: map[*end]*tcpip.Stack{}}
	n.client = tcpip.New(tcpip.Config{Addrs: prefixes(peer), Role: tcpip.RoleDedicated})
	n.client.Attach(n, nic.Info{MAC: peerMAC, MTU: mtu})
	return n
}

// Stage takes a frame from the client.
func (n *network) Stage(size int, _ nic.Offload) []byte {
	frame := make([]byte, size)
	n.link.arrived, n.received = append(n.link.arrived, nic.Frame{Data: frame}), append(n.received, frame)
	return frame
}

func (n *network) app(slot portmap.Slot, addr netip.Addr) *tcpip.Stack {
	config := tcpip.Config{Addrs: prefixes(addr), Seed: [32]byte{byte(slot)}}
	config.Role = tcpip.RoleClient
	if twin(addr)[0] == private {
		config.Role = tcpip.RoleDedicated
	}
	s, e := tcpip.New(config), n.attach(slot, addr, 40000+uint16(slot))
	s.SetEphemeral([]tcpip.PortBlock{{First: 40000 + uint16(slot), Count: 1}})
	s.Attach(e, nic.Info{MAC: ourMAC, MTU: mtu, Checksum: true, Segmentation: true})
	n.stacks[e] = s
	return s
}

func (n *network) stepApps() {
	for _, e := range n.ends {
		s := n.stacks[e]
		s.Advance(tcpip.Instant(n.time))
		e.each(func(f nic.Frame) { s.Input([]nic.Frame{f}) })
		s.Output()
		_, _ = e.Flush()
	}
	n.settle()
}

// run lasts too short a time for anything to be sent twice.
func (n *network) run() {
	for range 12 {
		n.time += 10 * time.Microsecond
		n.client.Advance(tcpip.Instant(n.time))
		for _, frame := range n.sent() {
			n.client.Input([]nic.Frame{{Data: frame}})
		}
		n.client.Output()
		n.stepApps()
	}
}

func (n *network) listen(s *tcpip.Stack) *tcpip.Listener {
	l, err := s.Listen(at(netip.Addr{}, 80), unwatched{})
	require.NoError(n, err)
	return l
}

func (n *network) dial(s *tcpip.Stack, to netip.Addr) *tcpip.Conn {
	c, err := s.Dial(at(to, 80))
	require.NoError(n, err)
	return c
}

func (n *network) connect(s *tcpip.Stack, to netip.Addr, l *tcpip.Listener) [2]*tcpip.Conn {
	c := n.dial(s, to)
	n.run()
	accepted := l.Accept()
	require.NotNil(n, accepted)
	return [2]*tcpip.Conn{c, accepted}
}

func (n *network) talk(pair [2]*tcpip.Conn) {
	want := pattern(20_000)
	for i, c := range pair {
		_, err := c.Write(want)
		require.NoError(n, err)
		n.run()
		got := make([]byte, 2*len(want))
		size, err := pair[1-i].Read(got)
		require.NoError(n, err)
		require.Equal(n, want, got[:size])
	}
}

func (n *network) requireNoDrops() {
	for name := range n.TakeCounters() {
		if name != "drop_not_for_us" { // the client's own group reports
			require.NotContains(n, name, "drop")
		}
	}
}

func TestEveryoneReachesEveryone(t *testing.T) {
	onEachFamily(t, testEveryoneReachesEveryone)
}

func testEveryoneReachesEveryone(t *testing.T, peer, shared, private netip.Addr) {
	n := newNetwork(t)
	server, neighbour, dedicated := n.app(1, shared), n.app(2, shared), n.app(3, private)
	n.hold(80, 1)
	listeners := map[netip.Addr]*tcpip.Listener{shared: n.listen(server), private: n.listen(dedicated), peer: n.listen(n.client)}
	for _, s := range []*tcpip.Stack{server, neighbour, dedicated, n.client} {
		for addr, l := range listeners {
			pair := n.connect(s, addr, l)
			n.talk(pair)
			n.start(n.ports) // and a new forwarder changes nothing
			n.talk(pair)
		}
	}
	n.requireNoDrops()
}

func TestDialsToClosedPortsAreRefused(t *testing.T) {
	onEachFamily(t, testDialsToClosedPortsAreRefused)
}

func testDialsToClosedPortsAreRefused(t *testing.T, _, shared, private netip.Addr) {
	for name, holders := range map[string][]portmap.Slot{"free": nil, "held, with no listener": {1, 2}} {
		t.Run(name, func(t *testing.T) {
			n := newNetwork(t)
			n.hold(80, holders...)
			for _, s := range []*tcpip.Stack{n.app(1, shared), n.app(2, shared), n.app(3, private), n.client} {
				c := n.dial(s, shared)
				n.run()
				require.ErrorIs(t, c.Err(), syscall.ECONNREFUSED)
			}
			require.EqualValues(t, 4, n.TakeCounters()["drop_no_socket"])
		})
	}
}

func TestTakeOverLeavesOldConnectionsWhereTheyAre(t *testing.T) {
	onEachFamily(t, testTakeOverLeavesOldConnectionsWhereTheyAre)
}

func testTakeOverLeavesOldConnectionsWhereTheyAre(t *testing.T, _, shared, _ netip.Addr) {
	n := newNetwork(t)
	var chain []portmap.Slot
	var pairs [][2]*tcpip.Conn
	for slot := portmap.Slot(1); slot <= portmap.MaxHolders; slot++ {
		l := n.listen(n.app(slot, shared))
		chain = append([]portmap.Slot{slot}, chain...)
		n.hold(80, chain...)
		pairs = append(pairs, n.connect(n.client, shared, l))
		if slot%2 == 0 {
			l.Close()
		}
		for _, pair := range pairs {
			n.talk(pair)
		}
	}
	n.requireNoDrops()

	n.hold(80, chain[:len(chain)-1]...) // the oldest has died
	_, _ = pairs[0][0].Write([]byte("?"))
	n.run()
	require.ErrorIs(t, pairs[0][0].Err(), syscall.ECONNRESET)
	n.talk(pairs[1])
}

func TestASYNThatReachesBothHoldersOpensOneConnection(t *testing.T) {
	n := newNetwork(t)
	old, next := n.listen(n.app(1, shared)), n.listen(n.app(2, shared))
	n.hold(80, 1)
	n.connect(n.client, shared, old) // so that the old holder's answer does not wait for ARP
	n.received = nil
	c := n.dial(n.client, shared)
	n.client.Output()
	require.Len(t, n.received, 1)
	n.settle()
	n.hold(80, 2, 1)
	n.arrive(n.received[0])
	n.run()
	accepted := old.Accept()
	require.NotNil(t, accepted)
	n.talk([2]*tcpip.Conn{c, accepted})

	for range 200 { // while the other's half-open connection retries and expires
		n.time += time.Second
		n.run()
	}
	n.talk([2]*tcpip.Conn{c, accepted})
	require.Nil(t, next.Accept())
}

func TestASYNInTheRingOfAClosedListenerReachesItsSuccessor(t *testing.T) {
	onEachFamily(t, testASYNInTheRingOfAClosedListenerReachesItsSuccessor)
}

func testASYNInTheRingOfAClosedListenerReachesItsSuccessor(t *testing.T, _, shared, _ netip.Addr) {
	n := newNetwork(t)
	old, next := n.listen(n.app(1, shared)), n.listen(n.app(2, shared))
	n.hold(80, 1)
	n.connect(n.client, shared, old)
	c := n.dial(n.client, shared)
	n.client.Output()
	n.settle()
	n.hold(80, 2, 1)
	old.Close()
	n.run()
	require.NoError(t, c.Err())
	n.talk([2]*tcpip.Conn{c, next.Accept()})
}

func TestAConnectionThatWaitsToBeAcceptedIsNotHandedBack(t *testing.T) {
	n := newNetwork(t)
	l := n.listen(n.app(1, shared))
	n.hold(80, 1)
	c := n.dial(n.client, shared)
	n.run()
	_, _ = c.Write([]byte("early"))
	n.run()
	require.NoError(t, c.Err())
	require.Equal(t, 5, l.Accept().Buffered())
}

type mailbox struct {
	got     []string
	refusal error
}

func (m *mailbox) Datagram(_ netip.AddrPort, payload []byte) { m.got = append(m.got, string(payload)) }
func (m *mailbox) Refused(errno syscall.Errno)               { m.refusal = errno }

func TestDatagramsGoDownTheChain(t *testing.T) {
	onEachFamily(t, testDatagramsGoDownTheChain)
}

func testDatagramsGoDownTheChain(t *testing.T, _, shared, _ netip.Addr) {
	n := newNetwork(t)
	old, _, neighbour := n.app(1, shared), n.app(2, shared), n.app(3, shared)
	n.ports.Set(wire.ProtoUDP, 53, portmap.Join(2, 1))
	var server, client mailbox
	bound, err := old.BindUDP(at(shared, 53), netip.AddrPort{}, &server)
	require.NoError(t, err)
	socket, err := neighbour.BindUDP(at(shared, 0), at(shared, 53), &client)
	require.NoError(t, err)
	require.NoError(t, socket.Send([]byte("one"), at(shared, 53)))
	n.run()
	bound.Close()
	require.NoError(t, client.refusal)
	require.NoError(t, socket.Send([]byte("two"), at(shared, 53)))
	n.run()
	require.Equal(t, []string{"one"}, server.got)
	require.ErrorIs(t, client.refusal, syscall.ECONNREFUSED)
}
