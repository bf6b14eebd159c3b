package tcpip

import (
	"time"

	"github.com/duet/duet/tcpip/internal/segment"
	"github.com/duet/duet/tcpip/internal/timestamp"
)

const (
	timeWaitPeriod = 60 * time.Second
	// maxTimeWait bounds the connections in TIME-WAIT. Others skip it, as in Linux.
	maxTimeWait = 1 << 17
	// reuseAfter is when our timestamps have surely moved past a connection in TIME-WAIT.
	reuseAfter = time.Second
)

func (c *Conn) enterTimeWait() {
	c.setState(TimeWait)
	c.closeAt = c.stack.clock.Now()
	if c.stack.stats.TimeWait <= maxTimeWait {
		c.closeAt = c.closeAt.Add(timeWaitPeriod)
	}
	if c.orphaned {
		c.notify(Writable)
		c.watcher = nil // let the user's state be collected
	}
	c.schedule()
}

// yieldsTo reports whether g, a SYN, may replace a connection in TIME-WAIT (RFC 6191 section 2), or an adopted one that is being reset.
func (c *Conn) yieldsTo(g *segment.Segment) bool {
	if c.state != TimeWait {
		return c.adoptee().isResetting()
	}
	if c.stamps.Enabled() && g.Options.HasTimestamp && g.Options.TSVal != c.stamps.Recent() {
		return timestamp.Before(c.stamps.Recent(), g.Options.TSVal)
	}
	return !g.Seq.Before(c.rcv.Next()) || g.Options.HasTimestamp && !c.stamps.Enabled()
}

// reusable reports whether a dial may take over the flow, with PAWS to keep old segments out.
func (c *Conn) reusable() bool {
	return c.state == TimeWait && c.stamps.Enabled() && c.stack.clock.Now().Since(c.stamps.RecentAt()) > reuseAfter
}

// startAfter starts a new connection's numbers beyond those of the one that it replaces, if any
// (RFC 9293 section 3.6.1). A fast transfer can outrun the clock behind initial sequence numbers.
func startAfter(c, old *Conn) {
	if old != nil {
		c.snd.StartAt(old.snd.Flight().Max().Add(1 << 16))
		c.stamps.StartAfter(&old.stamps, c.stack.clock.Now())
	}
}
