package engine

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/duet/duet/internal/addressing"
	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/internal/finisher/connmem"
	"github.com/duet/duet/internal/finisher/standby"
	"github.com/duet/duet/libos/internal/schedule"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/tcpip"
)

// Config describes an engine.
type Config struct {
	// Name is the link's, for messages.
	Name string
	// Open opens the link, at first and again whenever it has failed.
	Open func() (nic.Link, error)
	// KeepClaim, if set, is called before a link is closed in order to be opened again with new settings.
	KeepClaim func(io.Closer)
	// Logger gets the engine's messages. If it is nil, they go to slog.Default().
	Logger *slog.Logger
	// Zone is that of link-local addresses.
	Zone string

	// Role says whose addresses the stack uses. If it has only some of their ports, Ports must be set.
	Role tcpip.Role
	// Addressing says how the stack gets its addresses. Its Link and Logger are the engine's.
	Addressing addressing.Config
	// Reaches, if set, is false for the addresses that datagrams must go to through the kernel.
	Reaches func(netip.Addr) bool

	// Loops is zero for one a queue, up to GOMAXPROCS.
	Loops int
	// Budget is the memory for the queues of TCP, which the loops share equally. Zero is tcpip's default for each.
	Budget  int
	Polling schedule.Mode
	// PeerSharesCore says that the link that Open returns leads to a process
	// on the same processor, so that adaptive polling must not spin on it.
	PeerSharesCore bool
	// Ports is the network server or the host, if the address is shared.
	Ports PortAllocator
	// Memory, if set, is where the loops keep their send queues and records, for a finisher. It stays the caller's to close.
	Memory *connmem.Memory
	// Stopped, if set, is called once when Shutdown has stopped the loops and closed the link.
	Stopped func()
	// Finisher, if set, is told of the link that Open returns, and of the network.
	Finisher *standby.Finisher
	// Inherited, if set, is called once the link is first open. It returns sets of descriptors of package connmem,
	// newest first, which stay the caller's. Their streams are in Memory when Start returns, and the engine finishes them.
	Inherited func() [][]int
	// InheritedNetwork is the predecessor's. Its streams use it where the stack has no route.
	InheritedNetwork netconf.Network
}

// An Engine is a running stack.
type Engine struct {
	// BeforeDetach, if set, is called by Shutdown between the last frame and the closing of the link.
	BeforeDetach func()

	config     Config
	loops      []*Loop
	nextLoop   atomic.Uint32
	ports      *portClaims // nil unless the address is shared
	network    network
	members    memberCount
	primaryMTU atomic.Int32

	// closing ends when Shutdown begins, and running when it is done with the link.
	closing, running  context.Context
	close, stop       context.CancelFunc
	linkClosed        chan struct{}
	leaving           atomic.Bool  // Shutdown leaves inherited streams to the finisher
	backgroundWriters atomic.Int64 // goroutines with written data yet to pass on

	mu      sync.Mutex
	sockets map[io.Closer]struct{} // listeners and packet conns; loops track connections
}

// Start opens the link and starts the loops.
func Start(config Config) (*Engine, error) {
	link, err := config.Open()
	if err != nil {
		return nil, err
	}
	count, queues := config.Loops, len(link.Queues())
	if count == 0 {
		count = min(queues, runtime.GOMAXPROCS(0))
	}
	e := &Engine{config: config, linkClosed: make(chan struct{}), sockets: map[io.Closer]struct{}{}}
	e.closing, e.close = context.WithCancel(context.Background())
	e.running, e.stop = context.WithCancel(context.Background())
	config.Addressing.Link, config.Addressing.Logger, config.Addressing.InUse = config.Name, config.Logger, config.InheritedNetwork.Addrs
	e.network = network{engine: e, machine: addressing.New(config.Addressing)}
	stack := e.network.machine.StackConfig()
	stack.Role, stack.Budget, stack.Memory = config.Role, config.Budget/count, config.Memory
	if config.Ports != nil {
		e.ports = newPortClaims(e, config.Ports)
	}
	flows := new(directory)
	for index := range count {
		if count > 1 {
			stack.Siblings = &steering{memberCount: &e.members, engine: e, flows: flows, index: index}
		}
		l, err := newLoop(e, stack)
		if err != nil {
			return nil, e.abandon(link, err)
		}
		l.stack.Advance(clock())
		e.loops = append(e.loops, l)
	}
	inherited := e.inherit()
	if err := e.network.machine.Start(&e.network, e.loopOfUDP(tcpip.DHCPPort).stack); err != nil {
		return nil, e.abandon(link, err)
	}
	primary := e.attachPrimary(link)
	for _, l := range e.loops {
		go l.run()
	}
	if inherited {
		e.loadInherited(link)
	}
	e.shareLink(link)
	go e.supervise(primary)
	go e.network.run()
	return e, nil
}

// abandon undoes a Start that has failed with err.
func (e *Engine) abandon(link nic.Link, err error) error {
	for _, l := range e.loops {
		l.netpoll.Close()
	}
	_ = link.Close()
	return err
}

func (e *Engine) log() *slog.Logger { return cmp.Or(e.config.Logger, slog.Default()) }

// Loops returns the engine's loops.
func (e *Engine) Loops() []*Loop { return e.loops }

// eachLoop calls f under each loop's lock.
func (e *Engine) eachLoop(f func(*Loop)) {
	for _, l := range e.loops {
		l.mu.Lock()
		f(l)
		l.mu.Unlock()
	}
}

func (e *Engine) pickLoop() *Loop { return e.loops[e.nextLoop.Add(1)%uint32(len(e.loops))] }

// track has Shutdown close a socket. If it is too late for that, it closes it now.
func (e *Engine) track(socket io.Closer) error {
	e.mu.Lock()
	e.sockets[socket] = struct{}{}
	e.mu.Unlock()
	if e.closing.Err() != nil {
		_ = socket.Close()
		return net.ErrClosed
	}
	return nil
}

func (e *Engine) forget(socket io.Closer) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.sockets, socket)
}
