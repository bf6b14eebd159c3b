package receiver

import (
	"math"

	"github.com/duet/duet/tcpip/internal/buffer"
	"github.com/duet/duet/tcpip/internal/clock"
	"github.com/duet/duet/tcpip/internal/rtt"
	"github.com/duet/duet/tcpip/internal/segment"
)

// UnreadWindow is the widest window before the application has read much, as in Linux (tcp_rmem in tcp(7)).
const UnreadWindow = 128 << 10

// Offered returns how much the peer may still send, by the widest window that it has been offered.
func (r *Receiver) Offered() int { return max(r.edge.Since(r.nxt), 0) }

// Offer records a window that was offered in a SYN.
func (r *Receiver) Offer(window int) { r.edge = r.nxt.Add(window) }

// InWindow is as lenient as Linux: a segment that only touches the window
// passes, so that its ACK counts even while the window is closed.
func (r *Receiver) InWindow(g *segment.Segment) bool {
	return !g.End().Before(r.nxt) && !g.Seq.After(r.nxt.Add(r.Offered()))
}

// JustBehind reports whether a sequence number is before Next by no more than any window that we could have offered.
func (r *Receiver) JustBehind(at segment.Seq) bool {
	behind := r.nxt.Since(at)
	return behind > 0 && behind <= int(r.ceiling)
}

// WindowShrunk reports whether we offer less than we once did, for lack of memory.
func (r *Receiver) WindowShrunk() bool { return r.shrunk }

// setLimit leaves the ceiling high enough for a window that is already on offer.
func (r *Receiver) setLimit(limit int) {
	r.limit, r.ceiling = int32(limit), int32(max(2*limit, min(int(r.ceiling), 2*(r.queue.Len()+r.Offered()))))
}

// FixLimit bounds the queue. The bound then no longer grows with the path.
func (r *Receiver) FixLimit(bytes int) {
	r.limitFixed = true
	r.setLimit(buffer.ClampLimit(bytes))
}

// TuneDue reports whether a quarter of the queue's bound has arrived since Tune was last called.
func (r *Receiver) TuneDue() bool { return r.nxt.Since(r.tunedTo) >= int(r.limit/4) }

// Tune doubles the queue's bound if that quarter took no more than a round trip and the reader keeps
// up. The sender may double its rate, and a loss holds up a round trip's worth of data.
func (r *Receiver) Tune(p *buffer.Pool, roundTrip *rtt.Estimator, now clock.Instant) {
	switch {
	case r.limitFixed:
	case !p.AllowsGrowth(roundTrip.Least()):
		r.setLimit(buffer.DefaultLimit)
	case now.Since(r.tunedAt) <= roundTrip.Smoothed() && r.queue.Len() <= int(r.limit/2):
		r.setLimit(min(2*int(r.limit), buffer.MaxLimit))
	}
	r.tunedTo, r.tunedAt = r.nxt, now
}

// share returns how much the queue may hold just now, whatever its own bound.
func (r *Receiver) share(p *buffer.Pool) int {
	switch {
	case p.Short():
		return p.Share(int(r.read))
	case r.limitFixed:
		return 2 * buffer.MaxLimit
	}
	return max(2*int(r.read), UnreadWindow)
}

func (r *Receiver) currentLimit(p *buffer.Pool) int { return min(int(r.limit), r.share(p)) }

// Affordable returns how many of n more bytes in order there is memory for.
// Windows are offered without memory behind them, so that may be less than the window.
func (r *Receiver) Affordable(n int, p *buffer.Pool) int {
	if p.Affords(r.queue.Len()+n, r.readerWaits || r.read >= UnreadWindow) {
		return n
	}
	return min(n, max(r.queue.Cap(), p.Share(int(r.read)))-r.queue.Len())
}

// widerWindow returns the window that the free room allows, and whether that is enough
// of a gain to offer (RFC 9293 section 3.8.6.2.2).
func (r *Receiver) widerWindow(limit, mss int) (int, bool) {
	free := min(limit-r.queue.Len(), 0xffff<<r.scale) >> r.scale << r.scale
	return free, free >= r.Offered()+min(mss, limit/2)
}

// MayDouble is a quick test that must pass before [Receiver.NeedsUpdate] can.
func (r *Receiver) MayDouble(p *buffer.Pool) bool { return r.currentLimit(p) >= 2*r.Offered() }

// NeedsUpdate reports whether the window would at least double, which is worth an ACK of its own.
func (r *Receiver) NeedsUpdate(p *buffer.Pool, mss int) bool {
	window, wider := r.widerWindow(r.currentLimit(p), mss)
	return wider && window >= 2*r.Offered()
}

// SYNWindow returns the window to offer in a SYN, where it is never scaled.
func (r *Receiver) SYNWindow(p *buffer.Pool) int {
	return max(min(r.currentLimit(p), math.MaxUint16), r.Offered())
}

// Window returns the window field for the next segment.
func (r *Receiver) Window(p *buffer.Pool, mss int) uint16 {
	limit := r.currentLimit(p)
	free, wider := r.widerWindow(limit, mss)
	// Segments up to the former edge stay acceptable while the window is shrunk, since they carry ACKs.
	if r.shrunk {
		if free < min(mss, limit/2) {
			return 0
		}
		r.shrunk = free < r.Offered()
		return uint16(free >> r.scale)
	}
	// Without SACK, a duplicate ACK counts only if its window is the same.
	if duplicate := r.HasHoles() && r.acked == r.nxt && !r.sack; wider && !duplicate {
		return uint16(free >> r.scale)
	}
	// Round up, so that the edge does not move left. Tiny segments could push
	// it right for ever that way, so at the ceiling round down. What was
	// offered is accepted all the same (RFC 7323 section 2.4).
	window := r.Offered()
	if r.queue.Len() < int(r.ceiling) {
		window += 1<<r.scale - 1
	}
	return uint16(min(window>>r.scale, 0xffff))
}
