package timestamp

import (
	"time"

	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/clock"
	"github.com/duet/duet/tcpip/internal/segment"
)

// Lifetime is how long a peer's timestamp can be compared with later ones (section 5.5).
const Lifetime = 24 * 24 * time.Hour

// State is one connection's use of the option. Our clock counts milliseconds.
type State struct {
	enabled  bool
	jumped   bool // Fresh has moved our clock since TakeJump was last called
	offset   uint32
	recent   uint32 // the peer's latest timestamp, which we echo
	recentAt clock.Instant
	floor    int64 // our clock reads at least this, before the offset is added
}

// New returns the state of a connection that has not yet agreed on the option. The offset hides our clock (section 7.1).
func New(offset uint32) State { return State{offset: offset} }

// Resume returns the state of a connection that is taken over from another process, whose
// timestamps went up to last. It accepts the peer's next timestamp, whatever that is.
func Resume(enabled bool, last uint32, now clock.Instant) State {
	t := State{enabled: enabled, recentAt: now.Add(-Lifetime)}
	t.offset = last + 1 - t.Value(now)
	return t
}

// Before compares two timestamps, which wrap.
func Before(a, b uint32) bool { return int32(a-b) < 0 }

// Enable turns the option on, given the timestamp in the peer's SYN.
func (t *State) Enable(first uint32, now clock.Instant) {
	t.enabled, t.recent, t.recentAt = true, first, now
}

// Enabled reports whether both ends use the option.
func (t *State) Enabled() bool { return t.enabled }

// OptionLen returns the room that the option takes in each segment.
func (t *State) OptionLen() int {
	if t.enabled {
		return wire.TimestampLen
	}
	return 0
}

// Recent returns the peer's timestamp that we echo.
func (t *State) Recent() uint32 { return t.recent }

// RecentAt returns when that timestamp came.
func (t *State) RecentAt() clock.Instant { return t.recentAt }

func (t *State) milliseconds(now clock.Instant) int64 {
	return max(time.Duration(now).Milliseconds(), t.floor)
}

// Value returns the timestamp to send.
func (t *State) Value(now clock.Instant) uint32 { return uint32(t.milliseconds(now)) + t.offset }

// Fresh moves our clock past every timestamp sent so far, and reads it. An echo
// can then tell a retransmission from an original of the same millisecond.
func (t *State) Fresh(now clock.Instant) uint32 {
	t.floor, t.jumped = t.milliseconds(now)+1, true
	return t.Value(now)
}

// TakeJump reports whether Fresh has been called since the last TakeJump.
func (t *State) TakeJump() bool {
	jumped := t.jumped
	t.jumped = false
	return jumped
}

// Offset returns how far our timestamps are ahead of the stack's clock.
func (t *State) Offset(now clock.Instant) uint32 {
	return t.Value(now) - uint32(time.Duration(now).Milliseconds())
}

// StartAfter makes our timestamps later than those of an earlier connection between the same ports.
func (t *State) StartAfter(old *State, now clock.Instant) { t.floor = old.milliseconds(now) + 1 }

// Stale reports whether g fails the PAWS test (section 5.3).
func (t *State) Stale(g *segment.Segment, now clock.Instant) bool {
	return t.enabled && g.Options.HasTimestamp && Before(g.Options.TSVal, t.recent) && now.Since(t.recentAt) < Lifetime
}

// Record keeps g's timestamp, if it is the one to echo (section 4.3).
func (t *State) Record(g *segment.Segment, lastAck segment.Seq, now clock.Instant) {
	if t.enabled && g.Options.HasTimestamp && !g.Seq.After(lastAck) {
		t.recent, t.recentAt = g.Options.TSVal, now
	}
}

// EchoAge returns how long ago we sent the timestamp that g echoes, if it echoes one.
func (t *State) EchoAge(g *segment.Segment, now clock.Instant) (time.Duration, bool) {
	return time.Duration(t.Value(now)-g.Options.TSEcr) * time.Millisecond, t.enabled && g.Options.HasTimestamp
}
