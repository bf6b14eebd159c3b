package pci

import (
	"fmt"
	"time"

	"github.com/duet/duet/nvme/internal/block"
)

// maxAborts bounds the aborts for one queue in one tick.
const maxAborts = 4

// A schedule says what is done about a command at which age.
type schedule struct {
	// tick is how often the supervisor looks at open commands.
	tick time.Duration
	// The command is aborted; then the controller is reset; and both times it is
	// sent again. At last it fails.
	abort, reset, expire time.Duration
}

// scheduleFor leaves room for a tick before a command is seen, and one after it expires.
func scheduleFor(timeout time.Duration) schedule {
	eighth := timeout / 8
	return schedule{
		tick:  min(max(eighth/4, time.Millisecond), 250*time.Millisecond),
		abort: 4 * eighth, reset: 5 * eighth, expire: 7 * eighth,
	}
}

// A slowCommand is one that is due for an abort.
type slowCommand struct {
	queue *queue
	id    uint16
}

// findings are what the open commands need of the supervisor.
type findings struct {
	// open says to look again, and stalled that a command has been out for a tick.
	open, stalled bool
	aborts        []slowCommand
	reset         bool
	// overdue says that the controller has a command which must fail now.
	overdue bool
}

// survey ages the commands. It fails or sends those that the controller does not have.
func (q *queue) survey(now time.Duration, plan schedule, f *findings) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.collect()
	aborts, resent := 0, false
	for i := 0; i < len(q.slots) && q.open > 0; i++ {
		s := &q.slots[i]
		if s.state == free {
			continue
		}
		if s.seen == 0 {
			s.seen = now
		}
		age := now - s.seen
		f.stalled = f.stalled || s.state == sent && age >= plan.tick
		switch {
		case s.state == waiting && age >= plan.expire:
			q.end(s, s.timeoutError())
		case s.state == waiting:
			if s.retryDelay > 0 {
				s.retryAt, s.retryDelay = now+s.retryDelay, 0
			}
			if q.live && now >= s.retryAt {
				q.send(s)
				resent = true
			}
		case age >= plan.expire:
			f.overdue = true
		case age >= plan.reset && s.tried == aborted:
			f.reset = true
		case age >= plan.abort && s.tried == noStep && aborts < maxAborts:
			f.aborts = append(f.aborts, slowCommand{q, s.entry.ID})
			aborts++
		}
	}
	if resent {
		q.ring.ringDoorbell()
	}
	q.watched = q.open > 0
	f.open = f.open || q.watched
}

func (s *slot) timeoutError() error {
	if s.refusal == 0 {
		return block.StatusTimeout
	}
	return fmt.Errorf("%w: the drive kept answering with: %s", block.StatusTimeout, s.refusal.Error())
}

// collect empties the ring, so that neither a caller who is slow to poll nor a
// lost interrupt is taken for a slow controller.
func (q *queue) collect() {
	had := len(q.ended)
	q.ended = q.ended[:had+q.reap(q.ended[had:cap(q.ended)])]
	if len(q.ended) > had {
		q.wake()
	}
}

// markAborted reports whether the controller still has the command.
func (q *queue) markAborted(id uint16) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	s := q.sentAs(id)
	if s != nil {
		s.tried = aborted
	}
	return s != nil
}
