package forwarder

import (
	"sync"
	"time"

	"github.com/duet/duet/internal/system/cpu"
	"github.com/duet/duet/internal/system/notify"
	"github.com/duet/duet/vif/netd/internal/forward"
	"github.com/duet/duet/vif/netd/internal/portmap"
)

// A loop moves frames between its share of the link's queues and its share of each program's.
type loop struct {
	events     *eventSet
	busyPoll   bool
	sharesCore bool // The programs may be waiting for the only core.
	began      time.Time
	slept      bool // The last step has waited for events.

	// mu is held for each turn. Only the keeper's orders ever contend for it.
	mu        sync.Mutex
	forwarder *forward.Forwarder
	apps      [portmap.MaxSlot + 1]*forward.App
	pending   []event
}

// step takes a turn and waits for what comes next. It reports whether the keeper has sent an order.
func (l *loop) step() (ordered bool, err error) {
	wait, err := l.turn()
	if err != nil {
		return false, linkError{err}
	}
	if l.sharesCore && l.forwarder.ProgramBehind() {
		cpu.Yield() // The program then reads its frames while they are still in the cache.
	}
	// The turn after a wake-up has mostly done all that there is, so the next will wait, and need not be preceded by a poll.
	skip := l.slept && wait == noWait
	l.slept, l.pending = wait == longWait, nil
	if !skip {
		l.pending = l.events.poll(wait)
	}
	for _, event := range l.pending {
		if slot, source := event.source(); slot == 0 && source == keeperSource {
			ordered = true
		}
	}
	return ordered, nil
}

func (l *loop) turn() (wait, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, event := range l.pending {
		// The program may have left since it rang its doorbell.
		if slot, queue := event.source(); l.apps[slot] != nil && queue < len(l.apps[slot].Queues) {
			l.forwarder.Wake(l.apps[slot].Queues[queue])
		}
	}
	switch work, err := l.forwarder.Turn(time.Since(l.began)); {
	case err != nil || l.busyPoll:
		return noWait, err
	case work == forward.Blocked:
		return briefWait, nil
	case work == forward.Idle && l.forwarder.Arm():
		return longWait, nil
	}
	return noWait, nil
}

// betweenTurns calls do between two turns.
func (l *loop) betweenTurns(do func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	do()
}

// wake makes the loop take another turn soon.
func (l *loop) wake() { notify.Send(l.events.woken) }

// share returns one loop's part of items. Item i belongs to loop i + offset, modulo count.
func share[T any](items []T, loop, count, offset int) (some []T) {
	for i, item := range items {
		if (i+offset)%count == loop {
			some = append(some, item)
		}
	}
	return some
}
