package forward

import (
	"sync"

	"github.com/duet/duet/internal/defrag"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/tcpip"
)

// commons is what sibling forwarders share, because a question and its answer,
// or two fragments, may use different queues. No frame of a connection comes here.
type commons struct {
	mu        sync.Mutex
	stack     *tcpip.Stack
	caller    *host // takes what the stack sends
	reported  tcpip.Stats
	askers    askers
	fragments defrag.Table
}

// Stage implements tcpip.Sink.
func (c *commons) Stage(size int, _ nic.Offload) []byte { return c.caller.stage(size) }

// takeDrops adds what netd's own stack has dropped since the last call.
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
	c.reported = stats
}
