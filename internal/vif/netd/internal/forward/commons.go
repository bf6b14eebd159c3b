package forward

import (
	"sync"
	"time"

	"github.com/duet/duet/internal/defrag"
	"github.com/duet/duet/internal/tcpip"
	"github.com/duet/duet/internal/wire"
	"github.com/duet/duet/nic"
)

// commons is what sibling forwarders share, because a question and its answer,
// or two fragments, may use different queues. No frame of a connection comes here.
type commons struct {
	mu           sync.Mutex
	stack        *tcpip.Stack
	caller       *host // takes what the stack sends
	reported     tcpip.Stats
	askers       askers
	fragments    defrag.Table
	reportedLost uint64
	probes       probes
}

// Stage implements tcpip.Sink.
func (c *commons) Stage(size int, _ nic.Offload) []byte { return c.caller.stage(size) }

// reassemble takes a fragment that has been read, and returns the frame that it completes, if any.
func (c *commons) reassemble(frame wire.Ethernet, now time.Duration) wire.Ethernet {
	c.mu.Lock()
	defer c.mu.Unlock()
	if frame.Type() == wire.TypeIPv4 {
		return c.fragments.Add(frame, frame.Payload(), now)
	}
	chain, _ := wire.IPv6(frame.Payload()).Walk()
	return c.fragments.Add6(frame, frame.Payload(), chain, now)
}

// takeDrops adds what reassembly and netd's own stack have dropped since the last call.
func (c *commons) takeDrops(totals map[string]uint64) {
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
