package tcpip

import (
	"errors"
	"math"
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/duet/duet/fetchcache"
	"github.com/duet/duet/internal/finisher/connmem"
	"github.com/duet/duet/internal/system/fifo"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/defrag"
)

// ErrWouldBlock means "not now".
var ErrWouldBlock = errors.New("operation would block")

// An Instant is a reading of a monotonic clock that starts at zero.
type Instant time.Duration

// Never is later than every instant.
const Never Instant = math.MaxInt64

func (t Instant) add(d time.Duration) Instant   { return t + Instant(d) }
func (t Instant) since(u Instant) time.Duration { return time.Duration(t - u) }

// Config is how a stack starts. [Stack.SetNetwork] replaces Addrs, Gateway and Routes.
type Config struct {
	// Addrs are the stack's addresses of either family, each with the length of its subnet.
	Addrs []netip.Prefix
	// Gateway, if valid, is the router to everything else.
	Gateway netip.Addr
	// Routes lead beyond the subnets of Addrs. The longest prefix wins.
	Routes []Route
	// Autoconfigure takes addresses, routes, the MTU and name servers from router advertisements.
	Autoconfigure bool
	// Identity and the first hardware address seed the stable interface identifiers of IPv6 (RFC 7217).
	Identity string
	// Role says whose addresses these are.
	Role Role
	// Borrowed says that the addresses are the host kernel's. The stack then sends
	// no ARP, neighbour discovery or group reports, and relies on [Stack.SetNeighbour].
	Borrowed bool
	// Leased says that a network server has checked the addresses. They can be
	// used at once, and the stack makes none of its own, not even a link-local one.
	Leased bool
	// Observer may be nil.
	Observer Observer
	// Seed is the secret behind sequence numbers and ports. Outside tests it
	// must be random, and the same for siblings.
	Seed [32]byte
	// Siblings is nil for a stack that has its addresses to itself.
	Siblings Siblings
	// Sharing says whether other programs use the addresses too.
	Sharing Sharing
	// BriefFinWait has adopted connections end soon after their FIN is acknowledged, as a tenant's do.
	BriefFinWait bool
	// Budget is the most memory, in bytes, for the queues of all connections. Zero means [DefaultBudget].
	Budget int
	// Memory, if set, holds the send queues and a record of each connection, so that they outlive the process.
	Memory *connmem.Memory
	// AdoptedEnded, if set, hears of each adopted connection that reaches TIME-WAIT or its end. It must not call the stack.
	AdoptedEnded func(local, remote netip.AddrPort)
}

// A Sink takes outgoing frames, as [nic.Queue] does.
type Sink interface {
	Stage(size int, offload nic.Offload) []byte
}

// A Stack is one host on one link.
type Stack struct {
	config Config
	random *rand.Rand
	now    Instant
	timers wheel
	pool   pool
	cache  *fetchcache.Cache // all that the application writes comes in through it
	stats  Stats

	sink       Sink
	gatherer   driver.Gatherer // the sink, if it is one
	link       nic.Info
	lost       []byte // where frames that go nowhere are built
	looped     loopback
	neighbours neighbourTable
	icmpErrors rateLimit
	resets     rateLimit
	sackOption [wire.MaxSACKBlocks * wire.SACKBlockLen]byte // where one is built
	fragments  defrag.Table
	otherMAC   nic.MAC
	server     *neighbour // the way to other programs on a shared address

	net           network
	nowhere       *neighbour // the hop of paths that have lost their route or address
	advertisedMTU int        // for IPv6, by a router; zero if none
	leasedMTU     int        // for IPv4, likewise
	pathMTUs      map[netip.Addr]lowerMTU
	outgoing      outgoing
	fragmentsLost uint64 // as far as stats knows
	dhcp          *UDPSocket

	boundAddrs   []netip.Addr // every address in the keys of listeners and udp, and maybe more
	ephemeral    []PortBlock
	portUsers    []int32 // connections by local port, if the address is shared
	conns        map[flowKey]*Conn
	listeners    map[netip.AddrPort]*Listener
	udp          map[netip.AddrPort]*UDPSocket
	overload     overload
	steering     steering
	leader       leader
	held         heldData
	unflushed    unflushed
	unsentResets fifo.Queue[*unsentReset]
	adoption     adoption
	due          fifo.Queue[*Conn] // connections with something to send, each at most once
}

// New returns a stack without a link.
func New(config Config) *Stack {
	config.Role = config.roleOfFlags()
	s := &Stack{
		config:    config,
		cache:     fetchcache.New(fetchcache.Options{}),
		ephemeral: []PortBlock{linuxEphemeral},
		random:    rand.New(rand.NewChaCha8(config.Seed)),
		link:      nic.Info{MTU: minMTU},
		conns:     map[flowKey]*Conn{},
		listeners: map[netip.AddrPort]*Listener{},
		udp:       map[netip.AddrPort]*UDPSocket{},
	}
	s.initNeighbours()
	s.pool.init(s)
	s.initSharing()
	s.initNetwork()
	return s
}

// Attach makes the stack send on a link, in place of any other. Connections
// carry on, and frames for the former hardware address are still taken. With a
// nil sink, frames are lost until the next Attach.
func (s *Stack) Attach(sink Sink, link nic.Info) {
	s.gatherer, _ = sink.(driver.Gatherer)
	// Connections go on sizing their segments while there is no link.
	s.sink = sink
	if link.MTU > 0 {
		if link.MAC != s.link.MAC {
			s.otherMAC = s.link.MAC
		}
		s.link = link
		if s.server != nil {
			s.server.mac = link.MAC
		}
		if s.net.identity == (nic.MAC{}) {
			s.net.identity = link.MAC
			s.solicitRouters()
			s.net.refresh()
		}
	}
}

// Expect makes the stack take frames for a link that it receives on and has yet to send on.
func (s *Stack) Expect(mac nic.MAC) { s.otherMAC = mac }

// Advance tells the stack the time, and runs the timers that are due.
func (s *Stack) Advance(now Instant) {
	s.SetTime(now)
	s.timers.advance(s.now)
}

// SetTime tells the stack the time, and leaves the timers to the next Advance. A caller that
// is late inputs the waiting frames in between, so that no timer fires for an answer that has come.
func (s *Stack) SetTime(now Instant) {
	s.now = max(s.now, now)
	if arena := s.pool.arena; arena != nil {
		arena.SetTime(time.Duration(s.now))
	}
}

// NextTimer returns when Advance must be called at the latest.
func (s *Stack) NextTimer() Instant { return s.timers.next() }

// Input processes frames from the link. It keeps none of them.
func (s *Stack) Input(frames []nic.Frame) { s.inputBatch(frames, false) }

// Work is what a stack has left to do after Output.
type Work uint8

const (
	// Idle waits for a frame, a timer or the application.
	Idle Work = iota
	// Blocked has more to send once the link has room.
	Blocked
	// Busy wants another turn at once.
	Busy
)

// Output stages what is due, until the link is full. Connections take turns.
func (s *Stack) Output() Work {
	s.sendResets()
	if s.outgoing.waiting() {
		s.sendMessage()
	}
	if s.adoption.unloaded.Len() > 0 {
		s.loadSome(loadStep)
	}
	for s.due.Len() > 0 {
		c := s.due.Pop()
		c.queued = false
		if !c.transmit() {
			c.markDue()
			break
		}
	}
	switch {
	case s.looped.waiting():
		s.looped.deliver(s)
		return Busy
	case s.adoption.unloaded.Len() > 0:
		return Busy
	case s.due.Len() > 0 || s.outgoing.waiting() || s.unsentResets.Len() > 0:
		return Blocked
	}
	return Idle
}

// HasOutput reports whether Output has anything to do.
func (s *Stack) HasOutput() bool {
	return s.due.Len() > 0 || s.looped.waiting() || s.outgoing.waiting() || s.adoption.unloaded.Len() > 0 || s.unsentResets.Len() > 0
}

// Events are changes in what a connection or listener can do.
type Events uint8

const (
	// Readable is data, the end of it, an error, or a connection to accept.
	Readable Events = 1 << iota
	// Writable is room to write, the end of a handshake or a close, or an error.
	Writable
)

// A Watcher hears of events as they happen. It must not call the stack.
type Watcher interface {
	Ready(Events)
}
