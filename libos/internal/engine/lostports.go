package engine

import (
	"fmt"
	"maps"
	"slices"
	"syscall"

	"github.com/duet/duet/tcpip"
)

var errPortLost = fmt.Errorf("%w: netd was restarted and could not give this socket its port again; close it and listen anew", syscall.EADDRINUSE)

// LosePorts is called when the allocator has taken back bound ports, and blocks of ephemeral ports, which are
// given by their first port. Listeners and UDP sockets on those ports fail from now on, and no new socket uses the blocks.
func (e *Engine) LosePorts(tcp, udp, blocks []uint16) {
	lostBlocks := e.ports.withdraw(blocks)
	isLost := func(bound []uint16, port uint16) bool {
		return slices.Contains(bound, port) ||
			slices.ContainsFunc(lostBlocks, func(b tcpip.PortBlock) bool { return int(port-b.First) < b.Count })
	}
	e.mu.Lock()
	sockets := slices.Collect(maps.Keys(e.sockets))
	e.mu.Unlock()
	for _, socket := range sockets {
		switch s := socket.(type) {
		case *Listener:
			if len(s.stacks) > 0 && isLost(tcp, EndpointOf(s.addr).Port()) {
				s.losePort()
			}
		case *PacketConn:
			if s.udp != nil && isLost(udp, EndpointOf(s.local).Port()) {
				s.losePort()
			}
		}
	}
}

// withdraw stops using the blocks that begin at these ports, and returns them.
func (p *portClaims) withdraw(firsts []uint16) (withdrawn []tcpip.PortBlock) {
	if p == nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	var kept []tcpip.PortBlock
	for _, block := range p.blocks {
		if slices.Contains(firsts, block.First) {
			withdrawn = append(withdrawn, block)
		} else {
			kept = append(kept, block)
		}
	}
	p.setBlocks(kept)
	return withdrawn
}

func (ln *Listener) losePort() {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	ln.portLost = true
	ln.acceptors.wake()
	for _, share := range ln.shares {
		share.acceptors.wake()
	}
}

func (c *PacketConn) losePort() {
	_ = c.set(func() { // a closed socket has nobody to tell
		c.portLost = true
		c.readers.wake()
		c.events.fire(c.loop)
		for _, share := range c.shares {
			share.portLost = true
			share.readers.wake()
		}
	})
}
