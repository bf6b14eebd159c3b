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

// A Landlord hands out the ports of a shared address. Its calls may block.
type Landlord interface {
	Bind(network string, port uint16) error
	// Unlisten keeps a TCP port for its connections only.
	Unlisten(port uint16)
	Release(network string, port uint16)
	Lease() (first uint16, count int, err error)
	Return(first uint16)
}

const (
	// releasePatience is how long closing waits for the network server, which may be stopped.
	releasePatience = time.Second
	// drainCheck is how often a closed listener's port is looked at, to see whether its connections have ended.
	drainCheck = 100 * time.Millisecond
	// blockCheck is how often spare blocks of ephemeral ports are given back.
	blockCheck = 30 * time.Second
)

// A portLedger keeps the landlord's view of a stack's ports in step with its
// sockets. A nil ledger is that of a stack with an address of its own.
type portLedger struct {
	engine   *Engine
	landlord Landlord
	leases   atomic.Uint64 // counts them

	mu         sync.Mutex // taken before a loop's
	blocks     []tcpip.PortBlock
	draining   map[uint16]bool // whether it was unused at the last look
	drainTimer *time.Timer
	blockTimer *time.Timer
}

func newPortLedger(e *Engine, landlord Landlord) *portLedger {
	p := &portLedger{engine: e, landlord: landlord, draining: map[uint16]bool{}}
	p.drainTimer, p.blockTimer = stoppedTimer(p.releaseDrained), stoppedTimer(p.returnSpare)
	return p
}

// take calls bind. If that is for any port and finds none, it leases more and tries again.
func (p *portLedger) take(ctx context.Context, port uint16, bind func() error) error {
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

func (p *portLedger) lease(seen uint64) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.leases.Load() != seen {
		return nil // another goroutine just has
	}
	first, count, err := p.landlord.Lease()
	if err == nil {
		p.setBlocks(append(slices.Clone(p.blocks), tcpip.PortBlock{First: first, Count: count}))
	}
	return err
}

func (p *portLedger) setBlocks(blocks []tcpip.PortBlock) {
	p.blocks = blocks
	p.engine.eachLoop(func(l *Loop) { l.stack.SetEphemeral(blocks) })
	p.leases.Add(1)
	if len(blocks) > 1 {
		p.blockTimer.Reset(blockCheck)
	}
}

// returnSpare keeps the first block, and those that are in use.
func (p *portLedger) returnSpare() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.engine.running.Err() != nil {
		return
	}
	// Withdrawn first, so that nothing starts to use a block while it is being looked at.
	kept, spare := slices.Clone(p.blocks[:1]), p.blocks[1:]
	p.setBlocks(slices.Clone(kept))
	for _, block := range spare {
		if p.uses("tcp", block) || p.uses("udp", block) {
			kept = append(kept, block)
		} else {
			p.landlord.Return(block.First)
		}
	}
	p.setBlocks(kept)
}

func (p *portLedger) uses(network string, block tcpip.PortBlock) (used bool) {
	p.engine.eachLoop(func(l *Loop) {
		for i := range uint16(block.Count) {
			used = used || network == "tcp" && l.stack.UsesTCP(block.First+i) || network == "udp" && l.stack.UsesUDP(block.First+i)
		}
	})
	return used
}

// claim asks for a port that the stack has just bound.
func (p *portLedger) claim(network string, port uint16) error {
	if p == nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	err := p.landlord.Bind(network, port)
	if err == nil && network == "tcp" {
		delete(p.draining, port)
	}
	return err
}

// closed follows the closing of a socket whose port was claimed.
func (p *portLedger) closed(network string, port uint16) {
	if p == nil {
		return
	}
	within(releasePatience, func() { p.release(network, port) })
}

// within waits a while for f, which then carries on in the background.
func within(patience time.Duration, f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	select {
	case <-done:
	case <-time.After(patience):
	}
}

func (p *portLedger) release(network string, port uint16) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var rebound bool
	p.engine.eachLoop(func(l *Loop) {
		rebound = rebound || network == "tcp" && l.stack.Listens(port) || network == "udp" && l.stack.UsesUDP(port)
	})
	switch {
	case rebound: // by another goroutine, whose claim it now is
	case network == "tcp" && p.uses(network, tcpip.PortBlock{First: port, Count: 1}):
		p.landlord.Unlisten(port)
		p.draining[port] = false
		p.drainTimer.Reset(drainCheck)
	default:
		p.landlord.Release(network, port)
	}
}

// releaseDrained waits for a second look, so that a connection's last ACK is not refused as a forgery.
func (p *portLedger) releaseDrained() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for port, wasUnused := range p.draining {
		p.draining[port] = !p.uses("tcp", tcpip.PortBlock{First: port, Count: 1})
		if wasUnused && p.draining[port] {
			delete(p.draining, port)
			p.landlord.Release("tcp", port)
		}
	}
	if len(p.draining) > 0 && p.engine.running.Err() == nil {
		p.drainTimer.Reset(drainCheck)
	}
}
