package tcpip

import (
	"errors"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/duet/duet/fetchcache"
	"github.com/duet/duet/internal/finisher/connmem"
	"github.com/duet/duet/internal/system/fifo"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/buffer"
	"github.com/duet/duet/tcpip/internal/clock"
	"github.com/duet/duet/tcpip/internal/drop"
	"github.com/duet/duet/tcpip/internal/ip"
	"github.com/duet/duet/tcpip/internal/recovery"
	"github.com/duet/duet/tcpip/internal/sibling"
)

// ErrWouldBlock means that a call can make no progress now, and should be tried again later.
var ErrWouldBlock = errors.New("operation would block")

// DefaultBudget is that of a stack whose Config names none.
const DefaultBudget = buffer.DefaultBudget

// Config is how a stack starts. [Stack.SetNetwork] replaces Addrs, Gateway and Routes.
type Config struct {
	// Addrs are the stack's addresses of either family, each with the length of its subnet.
	Addrs []netip.Prefix
	// Gateway, if valid, is short for a last route that leads to everything through that router.
	Gateway netip.Addr
	// Routes lead beyond the subnets of Addrs. The longest prefix wins.
	Routes []Route
	// Role says whose addresses these are.
	Role Role
	// Autoconfigure takes addresses, routes, the MTU and name servers from router advertisements.
	Autoconfigure bool
	// Identity and the first hardware address seed the stable interface identifiers of IPv6 (RFC 7217).
	Identity string
	// Observer may be nil.
	Observer Observer
	// Seed is the secret behind sequence numbers and ports. Outside tests it
	// must be random, and the same for siblings.
	Seed [32]byte
	// Siblings is nil unless other stacks of this process use the same addresses and link.
	Siblings Siblings
	// Budget is the most memory, in bytes, for the queues of all connections. Zero means [DefaultBudget].
	Budget int
	// Memory, if set, holds the send queues and a record of each connection, so that they outlive the process.
	Memory *connmem.Memory
	// BriefFinWait makes adopted connections end soon after their FIN is acknowledged, as they do on a shared address.
	BriefFinWait bool
	// AdoptedEnded, if set, hears of each adopted connection that reaches TIME-WAIT or its end. It must not call the stack.
	AdoptedEnded func(local, remote netip.AddrPort)
}

// A Stack is one node on one link: its IP layer, its sockets, and what they share.
type Stack struct {
	config   Config
	stats    Stats // without the figures that other fields keep
	drops    drop.Counts
	clock    clock.Clock
	siblings sibling.Dispatcher
	ip       ip.Layer
	pool     buffer.Pool
	boards   recovery.Pool
	cache    *fetchcache.Cache // all that the application writes comes in through it

	ports     portTable
	listeners socketTable[Listener]
	udp       socketTable[UDPSocket]
	dhcp      *UDPSocket
	conns     connTable
	orphans   orphanList
	adoption  adoption
	options   map[*Conn]*connOptions

	due        fifo.Queue[*Conn] // connections with something to send, each at most once
	resets     resetter
	coalescer  coalescer
	unflushed  unflushed
	sackOption [wire.MaxSACKBlocks * wire.SACKBlockLen]byte // where one is built
}

// New returns a stack without a link.
func New(config Config) *Stack {
	s := &Stack{config: config, cache: fetchcache.New(fetchcache.Options{})}
	random := rand.New(rand.NewChaCha8(config.Seed))
	s.siblings = sibling.NewDispatcher(config.Siblings, &s.drops)
	s.pool.Init(&s.clock, config.Memory.NewArena(), config.Budget)
	s.boards = recovery.NewPool(&s.pool)
	s.ports = newPortTable(config.Role, random, &s.siblings)
	s.listeners, s.udp = newSocketTable[Listener](&s.ports), newSocketTable[UDPSocket](&s.ports)
	s.conns, s.options = newConnTable(), map[*Conn]*connOptions{}
	s.resets.stack, s.adoption.stack = s, s
	routes := config.Routes
	if gateway := config.Gateway; gateway.IsValid() {
		routes = append(slices.Clip(routes), Route{To: netip.PrefixFrom(unspecified(gateway), 0), Via: gateway})
	}
	s.ip.Init(ip.Config{
		Role: config.Role, Addrs: config.Addrs, Routes: routes, Autoconfigure: config.Autoconfigure, Identity: config.Identity,
		Observer: config.Observer, OnError: s.onError, Clock: &s.clock, Random: random, Siblings: &s.siblings, Drops: &s.drops,
	})
	s.pool.SetMTU(s.ip.Link.Info().MTU)
	return s
}

// Advance tells the stack the time, and runs the timers that are due.
func (s *Stack) Advance(now Instant) {
	s.SetTime(now)
	s.clock.RunTimers()
}

// SetTime tells the stack the time, and leaves the timers to the next Advance. A caller that
// is late inputs the waiting frames in between, so that no timer fires for an answer that has come.
func (s *Stack) SetTime(now Instant) {
	s.clock.Set(now)
	if arena := s.pool.Arena(); arena != nil {
		arena.SetTime(time.Duration(s.clock.Now()))
	}
}

// NextTimer returns when Advance must be called at the latest.
func (s *Stack) NextTimer() Instant { return s.clock.Next() }

// Input processes frames from the link. It keeps none of them.
func (s *Stack) Input(frames []nic.Frame) { s.inputBatch(frames, false) }

// InputPassed processes frames that siblings passed on.
func (s *Stack) InputPassed(frames []nic.Frame) { s.inputBatch(frames, true) }

// InputHeld is Input, but the stack may go on reading the frames until [Stack.ReleaseHeld].
// Data that the application reads before then is copied only once.
func (s *Stack) InputHeld(frames []nic.Frame) {
	s.pool.AllowHolding(true)
	s.Input(frames)
	s.pool.AllowHolding(false)
}

// ReleaseHeld ends the stack's use of the frames that InputHeld was given.
func (s *Stack) ReleaseHeld() { s.pool.ReleaseHeld() }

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
	if s.resets.waiting() {
		s.resets.sendWaiting()
	}
	if s.ip.MessageWaiting() {
		s.ip.SendMessage()
	}
	if s.adoption.loading() {
		s.adoption.load(loadStep)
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
	case s.ip.Loopback.Waiting():
		s.inputLooped()
		return Busy
	case s.adoption.loading():
		return Busy
	case s.due.Len() > 0 || s.ip.MessageWaiting() || s.resets.waiting():
		return Blocked
	}
	return Idle
}

// HasOutput reports whether Output has anything to do.
func (s *Stack) HasOutput() bool {
	return s.due.Len() > 0 || s.ip.Loopback.Waiting() || s.ip.MessageWaiting() || s.adoption.loading() || s.resets.waiting()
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
