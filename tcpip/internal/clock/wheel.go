package clock

import "math/bits"

const (
	tickShift = 20 // a tick is about a millisecond
	slotBits  = 6
	slots     = 1 << slotBits
	levels    = 8 // enough for every Instant
	// maxSweep bounds the timers of one slot that a call moves or fires. The keep-alives of a
	// million connections share a few slots, and frames must not wait for a whole one.
	maxSweep = 8192
)

// An Owner is told when its timer fires.
type Owner interface{ Expire() }

// A Timer is a field of its owner, so that setting it allocates nothing.
type Timer struct {
	owner Owner
	next  *Timer
	prev  **Timer // nil while stopped
	tick  uint64
}

// Init names the owner. It must be called before the timer is first set.
func (t *Timer) Init(owner Owner) { t.owner = owner }

// Running reports whether the timer is set.
func (t *Timer) Running() bool { return t.prev != nil }

// A wheel is a hierarchical timing wheel. A timer sits at the level of the
// highest digit in which its tick differs from the wheel's, and moves down as
// its time nears. Timers fire up to a tick late, never early.
type wheel struct {
	tick     uint64
	nextTick uint64 // nothing happens before this
	occupied [levels]uint64
	sweeping *Timer // what is left of the slot that starts at tick
	heads    [levels][slots]*Timer
}

func (w *wheel) fireBy(t *Timer, when Instant) {
	if when == Never {
		return
	}
	tick := max(uint64(when)>>tickShift, w.tick) + 1
	if t.Running() && t.tick <= tick {
		return
	}
	w.stop(t)
	t.tick = tick
	w.insert(t)
}

// slotOf gives the same answer for as long as t is in a slot, since the wheel does not pass the slot's start.
func (w *wheel) slotOf(t *Timer) (level int, slot uint64) {
	level = (bits.Len64(t.tick^w.tick|1) - 1) / slotBits
	return level, t.tick >> (level * slotBits) % slots
}

func (w *wheel) insert(t *Timer) {
	level, slot := w.slotOf(t)
	head := &w.heads[level][slot]
	t.next, t.prev = *head, head
	if t.next != nil {
		t.next.prev = &t.next
	}
	*head = t
	w.occupied[level] |= 1 << slot
	w.nextTick = min(w.nextTick, w.slotStart(level, slot))
}

func (w *wheel) stop(t *Timer) {
	if !t.Running() {
		return
	}
	*t.prev = t.next
	if t.next != nil {
		t.next.prev = t.prev
	}
	t.next, t.prev = nil, nil
	if level, slot := w.slotOf(t); w.heads[level][slot] == nil {
		w.occupied[level] &^= 1 << slot
	}
}

func (w *wheel) slotStart(level int, slot uint64) uint64 {
	shift := level * slotBits
	return (w.tick>>shift&^(slots-1) | slot) << shift
}

const noTick = uint64(Never) >> tickShift

// first finds the earliest occupied slot, and the tick at which it starts.
func (w *wheel) first() (head **Timer, start uint64) {
	for level, occupied := range w.occupied {
		if occupied != 0 {
			slot := uint64(bits.TrailingZeros64(occupied))
			return &w.heads[level][slot], w.slotStart(level, slot)
		}
	}
	return nil, noTick
}

func (w *wheel) next() Instant {
	if w.nextTick == noTick {
		return Never
	}
	return Instant(w.nextTick << tickShift)
}

// advance fires the timers that are due. It may stop early, after maxSweep of them; next then returns an instant that has passed.
func (w *wheel) advance(now Instant) {
	target := uint64(now) >> tickShift
	for w.nextTick <= target {
		if w.sweeping == nil {
			head, start := w.first()
			w.nextTick = start
			if head == nil || start > target {
				break
			}
			t := *head
			level, slot := w.slotOf(t)
			w.tick, w.sweeping, t.prev, *head = start, t, &w.sweeping, nil
			w.occupied[level] &^= 1 << slot
		}
		if !w.sweep() {
			return
		}
	}
	w.tick = target
}

// sweep reports whether it reached the end of the slot.
func (w *wheel) sweep() bool {
	for range maxSweep {
		t := w.sweeping
		if t == nil {
			break
		}
		if w.stop(t); t.tick > w.tick {
			w.insert(t)
		} else {
			t.owner.Expire()
		}
	}
	return w.sweeping == nil
}
