package engine

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/duet/duet/tcpip"
)

// A PortAllocator hands out the ports of an address that the stack shares, either with netd's other programs or with the
// host. Its calls may block.
type PortAllocator interface {
	Bind(network string, port uint16) error
	// Unlisten keeps a TCP port for its existing connections, but takes no new ones.
	Unlisten(port uint16)
	Release(network string, port uint16)
	Lease() (first uint16, count int, err error)
	Return(first uint16)
}

const (
	// releaseTimeout is how long closing waits for the network server, which may be stopped.
	releaseTimeout = time.Second
	// drainCheck is how often a closed listener's port is looked at, to see whether its connections have ended.
	drainCheck = 100 * time.Millisecond
	// blockCheck is how often spare blocks of ephemeral ports are given back.
	blockCheck = 30 * time.Second
)

// A portClaims claims ports from the allocator as sockets need them, and releases them afterwards. It is nil for a
// stack that has its address to itself, and its methods then do nothing more than bind.
type portClaims struct {
	engine    *Engine
	allocator PortAllocator
	leases    atomic.Uint64 // It counts the changes of blocks.

	mu         sync.Mutex // It is taken before a loop's lock.
	blocks     []tcpip.PortBlock
	draining   map[uint16]bool // It has closed listeners' ports, each with whether it was unused at the last check.
	drainTimer *time.Timer
	blockTimer *time.Timer
}

func newPortClaims(e *Engine, allocator PortAllocator) *portClaims {
	p := &portClaims{engine: e, allocator: allocator, draining: map[uint16]bool{}}
	p.drainTimer, p.blockTimer = stoppedTimer(p.releaseDrained), stoppedTimer(p.returnUnusedBlocks)
	return p
}

// take calls bind. If the caller wants any port and none is free, take leases another block and tries again.
func (p *portClaims) take(ctx context.Context, port uint16, bind func() error) error {
	if p == nil || port != 0 {
		return bind()
	}
	for {
		seen := p.leases.Load()
		if err := bind(); !errors.Is(err, tcpip.ErrNoPorts) {
			return err
		}
		leased := make(chan error, 1)
		go func() { leased <- p.lease(seen) }()
		select {
		case err := <-leased:
			if err != nil {
				return err
			}
		case <-ctx.Done():
			return closedIfClosing(p.engine, ctx.Err())
		}
	}
}

func (p *portClaims) lease(seen uint64) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.leases.Load() != seen {
		return nil // Another goroutine has just leased a block.
	}
	first, count, err := p.allocator.Lease()
	if err == nil {
		p.setBlocks(append(slices.Clone(p.blocks), tcpip.PortBlock{First: first, Count: count}))
	}
	return err
}

func (p *portClaims) setBlocks(blocks []tcpip.PortBlock) {
	p.blocks = blocks
	p.engine.eachLoop(func(l *Loop) { l.stack.SetEphemeral(blocks) })
	p.leases.Add(1)
	if len(blocks) > 1 {
		p.blockTimer.Reset(blockCheck)
	}
}

// returnUnusedBlocks gives back every block of ephemeral ports that no socket uses, except the first.
func (p *portClaims) returnUnusedBlocks() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.engine.running.Err() != nil || len(p.blocks) == 0 {
		return
	}
	// The blocks are withdrawn from the loops first, so that no dial starts to use one while it is being checked.
	kept, spare := slices.Clone(p.blocks[:1]), p.blocks[1:]
	p.setBlocks(slices.Clone(kept))
	for _, block := range spare {
		if p.uses("tcp", block) || p.uses("udp", block) {
			kept = append(kept, block)
		} else {
			p.allocator.Return(block.First)
		}
	}
	p.setBlocks(kept)
}

func (p *portClaims) uses(network string, block tcpip.PortBlock) (used bool) {
	p.engine.eachLoop(func(l *Loop) {
		for i := range uint16(block.Count) {
			used = used || network == "tcp" && l.stack.UsesTCP(block.First+i) || network == "udp" && l.stack.UsesUDP(block.First+i)
		}
	})
	return used
}

// claim asks for a port that the stack has just bound.
func (p *portClaims) claim(network string, port uint16) error {
	if p == nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	err := p.allocator.Bind(network, port)
	if err == nil && network == "tcp" {
		delete(p.draining, port)
	}
	return err
}

// closed is called after a socket whose port was claimed has been closed.
func (p *portClaims) closed(network string, port uint16) {
	if p == nil {
		return
	}
	within(releaseTimeout, func() { p.release(network, port) })
}

// within waits for f until the timeout. After that, f carries on in the background.
func within(timeout time.Duration, f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	select {
	case <-done:
	case <-time.After(timeout):
	}
}

func (p *portClaims) release(network string, port uint16) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var rebound bool
	p.engine.eachLoop(func(l *Loop) {
		rebound = rebound || network == "tcp" && l.stack.Listens(port) || network == "udp" && l.stack.UsesUDP(port)
	})
	switch {
	case rebound: // Another goroutine has bound the port again, and the claim is now its own.
	case network == "tcp" && p.uses(network, tcpip.PortBlock{First: port, Count: 1}):
		p.allocator.Unlisten(port)
		p.draining[port] = false
		p.drainTimer.Reset(drainCheck)
	default:
		p.allocator.Release(network, port)
	}
}

// releaseDrained releases closed listeners' ports whose connections have ended. A port must be unused at two checks in
// a row, because netd would refuse a connection's last ACK once the port is released.
func (p *portClaims) releaseDrained() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for port, wasUnused := range p.draining {
		p.draining[port] = !p.uses("tcp", tcpip.PortBlock{First: port, Count: 1})
		if wasUnused && p.draining[port] {
			delete(p.draining, port)
			p.allocator.Release("tcp", port)
		}
	}
	if len(p.draining) > 0 && p.engine.running.Err() == nil {
		p.drainTimer.Reset(drainCheck)
	}
}

// HoldPort claims a TCP port of a shared address for a dial from that port. The caller calls release when it has closed the connection.
func (e *Engine) HoldPort(port uint16) (release func(), err error) {
	return func() { e.ports.closed("tcp", port) }, e.ports.claim("tcp", port)
}

// Listens reports whether the stack has a listener on a port.
func (e *Engine) Listens(port uint16) bool {
	l := e.loops[0]
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.stack.Listens(port)
}
