package forward

import (
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/duet/duet/internal/addressing"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip"
	"github.com/duet/duet/tcpip/defrag"
)

// sharedState is what sibling forwarders share, because a request and its answer, or two fragments of a datagram, may
// use different queues. No frame of an open connection touches it.
type sharedState struct {
	mu           sync.Mutex
	stack        *tcpip.Stack
	caller       *responder // It takes the frames that the stack sends.
	reported     tcpip.Stats
	askers       askers
	fragments    defrag.Table
	reportedLost uint64
	groups       *addressing.Groups // These are the solicited-node groups of dedicated addresses. It is nil on the host's addresses.

	keeperAsked atomic.Pointer[netip.Addr] // It is the target of the keeper's last ARP request.
}

// Stage implements tcpip.Sink.
func (c *sharedState) Stage(size int, _ nic.Offload) []byte { return c.caller.stage(size) }

// reassemble takes a fragment from the link, and returns the frame that it completes, if any. netd must reassemble to
// find the owner, because only the first fragment has the ports, and it need not arrive first.
func (c *sharedState) reassemble(frame wire.Ethernet, now time.Duration) wire.Ethernet {
	c.mu.Lock()
	defer c.mu.Unlock()
	return join(&c.fragments, frame, now)
}

// takeDrops adds what reassembly and netd's own stack have dropped since the last call.
func (c *sharedState) takeDrops(totals map[string]uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stack == nil {
		return
	}
	stats := c.stack.Stats()
	for reason, count := range stats.Drops {
		if fresh := count - c.reported.Drops[reason]; fresh > 0 {
			totals["drop_"+tcpip.DropReason(reason).String()] += fresh
		}
	}
	if fresh := c.fragments.Lost() - c.reportedLost; fresh > 0 {
		totals[counterNames[dropFragment]] += fresh
	}
	c.reported, c.reportedLost = stats, c.fragments.Lost()
}
