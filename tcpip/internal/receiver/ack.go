package receiver

import (
	"time"

	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/clock"
	"github.com/duet/duet/tcpip/internal/segment"
)

const (
	// AckDelay is how long an ACK may wait for an answer to ride on.
	AckDelay = 40 * time.Millisecond
	// ChallengeInterval limits the ACKs that answer unacceptable segments. It is per connection, because
	// a shared limit would tell an attacker of other connections (RFC 5961 section 7; CVE-2016-5696).
	ChallengeInterval = 500 * time.Millisecond
	// quickAckSegments is for how many segments after a loss every second one is
	// acknowledged at once. Otherwise a batch gets one ACK, and a sender whose
	// window is down to a batch would time out whenever that ACK was lost.
	quickAckSegments = 256
)

// An Urgency says when an ACK must go.
type Urgency uint8

const (
	// AlreadyDelayed leaves the ACK to a timer that is running.
	AlreadyDelayed Urgency = iota
	// Delayed has just set [Receiver.AckAt].
	Delayed
	// Soon is at the end of this turn.
	Soon
	// Now is before the next segment is processed.
	Now
)

// PlanAck decides when data in order is acknowledged (RFC 9293 section 3.8.6.3). The caller says whether it filled a hole or was a duplicate in part.
func (r *Receiver) PlanAck(repair bool, mss int, now clock.Instant) Urgency {
	twoSegments, quick := r.nxt.Since(r.acked) > mss, r.quickAcks > 0
	if quick {
		r.quickAcks--
	}
	switch {
	case repair || quick && twoSegments:
		return Now
	case twoSegments || !r.interactive || r.finished:
		return Soon
	case r.ackAt == clock.Never:
		r.ackAt = now.Add(AckDelay)
		return Delayed
	}
	return AlreadyDelayed
}

// AckDue reports whether an ACK must go in this turn.
func (r *Receiver) AckDue() bool { return r.ackDue }

// RequestAck makes one due.
func (r *Receiver) RequestAck() { r.ackDue = true }

// CancelAck forgets an ACK that is due or delayed.
func (r *Receiver) CancelAck() { r.ackDue, r.ackAt = false, clock.Never }

// AckAt returns when a delayed ACK is due, or [clock.Never].
func (r *Receiver) AckAt() clock.Instant { return r.ackAt }

// OnAckTimer is called once that time has come. No answer came, so later ACKs do not wait for one.
func (r *Receiver) OnAckTimer() { r.interactive, r.ackAt = false, clock.Never }

// LastAck returns the sequence number that our last ACK carried.
func (r *Receiver) LastAck() segment.Seq { return r.acked }

// AllowChallenge reports whether a challenge ACK may be sent now, and counts it if so.
func (r *Receiver) AllowChallenge(now clock.Instant) bool {
	if now < r.challengeAt {
		return false
	}
	r.challengeAt = now.Add(ChallengeInterval)
	return true
}

// OnDataSent notes whether the application answers quickly enough for ACKs to wait for it.
func (r *Receiver) OnDataSent(now clock.Instant) {
	if now.Since(r.dataAt) < AckDelay && r.dataAt != 0 {
		r.interactive = true
	}
}

// OnAckSent is called for each segment that has gone out, with its window field.
func (r *Receiver) OnAckSent(window uint16) {
	r.acked, r.ackDue, r.ackAt = r.nxt, false, clock.Never
	if edge := r.nxt.Add(int(window) << r.scale); edge.After(r.edge) {
		r.edge = edge
	}
}

// OnECN notes a router's mark or the peer's CWR (RFC 3168 section 6.1.3). It reports
// whether an ACK should not be delayed, because the sender's window may be down to this one segment.
func (r *Receiver) OnECN(g *segment.Segment) (ackSoon bool) {
	if g.Flags.Has(wire.CWR) {
		r.echo = 0
	}
	if g.Congested && len(g.Data) > 0 {
		r.echo = wire.ECE
	}
	return len(g.Data) > 0 && (g.Congested || g.Flags.Has(wire.CWR))
}

// Echo returns ECE while our segments must echo a mark, and otherwise no flag.
func (r *Receiver) Echo() wire.Flags { return r.echo }
