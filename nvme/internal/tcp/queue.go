package tcp

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/duet/duet/internal/system/fifo"
	"github.com/duet/duet/internal/system/notify"
	"github.com/duet/duet/nvme/internal/block"
	"github.com/duet/duet/nvme/internal/writelog"
)

// maxBreaks is how many connections a command may break before it fails.
const maxBreaks = 3

// A queue keeps commands until they end, whatever becomes of its connections.
type queue struct {
	device *description
	// log is nil if every write is durable.
	log     *writelog.Log
	timeout time.Duration

	mu sync.Mutex
	// tasks has a place for each tag, and then roomFlush: the Flush that makes room in the log.
	tasks     []task
	roomFlush *task
	open      int
	submitted uint64
	// Each task is in at most one of these.
	waiting []*task
	ended   fifo.Queue[block.Completion]

	// connection is nil between associations, and disconnectCause then says why.
	connection      *connection
	disconnectCause error
	// unanswered says that a connection was left with a change unanswered.
	unanswered bool

	// watchdog runs only while commands are open. busySince is when the target last came to owe an answer.
	watchdog  *time.Timer
	watching  bool
	busySince time.Time

	armed  bool
	wakeup chan struct{}
}

func newQueue(device *description, j *writelog.Log, depth int, timeout time.Duration) *queue {
	q := &queue{device: device, log: j, timeout: timeout, wakeup: make(chan struct{}, 1)}
	q.tasks, q.waiting = make([]task, depth+1), make([]*task, 0, depth)
	q.roomFlush = &q.tasks[depth]
	for i := range q.tasks {
		t := &q.tasks[i]
		t.done = func() { q.answered(t) }
	}
	q.watchdog = time.AfterFunc(timeout, q.watch)
	q.watchdog.Stop()
	return q
}

func (q *queue) Submit(batch []block.Command) {
	now := time.Now()
	q.mu.Lock()
	defer q.mu.Unlock()
	for i := range batch {
		t := &q.tasks[batch[i].Tag]
		q.begin(t, &batch[i], now)
		q.waiting = append(q.waiting, t)
	}
	q.dispatch()
}

func (q *queue) Poll(done []block.Completion) (n int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for ; n < len(done) && q.ended.Len() > 0; n++ {
		done[n] = q.ended.Pop()
	}
	return n
}

func (q *queue) Arm() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	// An earlier Arm has fired already if there are completions.
	q.armed = q.ended.Len() == 0
	return q.armed
}

func (q *queue) begin(t *task, c *block.Command, now time.Time) {
	t.Command, t.open, t.number, t.deadline = *c, true, q.submitted, now.Add(q.timeout)
	t.sent, t.breaks, t.refusal, t.backoff = false, 0, 0, 0
	q.submitted++
	q.open++
	if q.open == 1 {
		q.busySince = now
	}
	if !q.watching {
		q.watching = true
		q.watchdog.Reset(q.timeout / 2)
	}
}

// dispatch hands waiting tasks to the connection, in order, as far as the log has room.
func (q *queue) dispatch() {
	if q.connection == nil {
		return
	}
	admitted := 0
	for ; admitted < len(q.waiting) && q.admit(q.waiting[admitted]); admitted++ {
		q.start(q.waiting[admitted])
	}
	q.waiting = slices.Delete(q.waiting, 0, admitted)
	q.connection.flush()
}

func (q *queue) admit(t *task) bool {
	if q.log == nil || !t.changes() {
		return true
	}
	var crowded bool
	t.reserved, crowded = q.log.Reserve(&t.Command)
	if crowded && !q.roomFlush.open {
		// When the answer comes, dispatch runs again for the commands that found no room.
		q.begin(q.roomFlush, &block.Command{Op: block.Flush}, time.Now())
		q.start(q.roomFlush)
	}
	return t.reserved
}

func (q *queue) start(t *task) {
	if t.Op == block.Flush && q.log != nil {
		t.mark = q.log.Mark()
	}
	t.build(q.device)
	q.connection.start(&t.request)
}

// answered is called by the stream, with mu held.
func (q *queue) answered(t *task) {
	if t.answer.Status.Transient() {
		q.postpone(t)
		return
	}
	if t.advance(q.device) {
		q.connection.start(&t.request)
		return
	}
	err := t.answer.Status.Err()
	switch {
	case t.reserved:
		q.settle(t, err == nil)
	case t == q.roomFlush:
		q.log.FlushedForRoom(t.mark, err)
	case t.Op == block.Flush && q.log != nil && err == nil:
		err = q.log.Flushed(t.mark)
	}
	q.end(t, err)
	if len(q.waiting) > 0 {
		q.dispatch()
	}
}

// postpone has watch send t again, since the target cannot do it at present.
func (q *queue) postpone(t *task) {
	now := time.Now()
	t.sent, t.retryAt = false, now.Add(t.retryLater(q.device))
	q.settle(t, false)
	q.watchdog.Reset(q.due(now).Sub(now))
}

// retry sends the postponed tasks whose time has come, and ends those that have run out of time.
func (q *queue) retry(now time.Time) {
	for i := range q.tasks {
		switch t := &q.tasks[i]; {
		case t.retryAt.IsZero():
		case !t.deadline.After(now):
			t.retryAt = time.Time{}
			q.end(t, failure(block.StatusTimeout, fmt.Errorf("the target kept answering with: %w", t.refusal)))
		case !t.retryAt.After(now):
			t.retryAt, q.busySince = time.Time{}, now
			if q.admit(t) {
				q.start(t)
			} else {
				q.waiting = append(q.waiting, t)
			}
		}
	}
	q.dispatch()
}

func (q *queue) settle(t *task, acknowledged bool) {
	if t.reserved {
		t.reserved = false
		q.log.Settle(&t.Command, acknowledged)
	}
}

func (q *queue) end(t *task, err error) {
	t.open = false
	q.open--
	if t == q.roomFlush {
		return
	}
	q.ended.Push(block.Completion{Tag: t.Tag, Err: err})
	if q.armed {
		q.armed = false
		notify.Send(q.wakeup)
	}
}

// attach sends the open commands through c.
func (q *queue) attach(c *connection) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.connection, q.disconnectCause, q.busySince = c, nil, time.Now()
	q.dispatch()
}

// detach takes the commands back from a failed association, and reports whether it may still change blocks.
func (q *queue) detach(cause error) (unanswered bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.disconnect(cause)
	q.requeue(func(t *task) error {
		switch {
		case errors.Is(cause, errChanged):
			return block.Unavailable(cause)
		case t.breaks >= maxBreaks:
			return failure(block.StatusHostPath, t.fault)
		}
		return nil
	})
	unanswered, q.unanswered = q.unanswered, false
	return unanswered
}

// disconnect gives up the connection. The caller must then call requeue.
func (q *queue) disconnect(cause error) {
	q.disconnectCause = cause
	if c := q.connection; c != nil {
		c.stream, q.connection = nil, nil
		_ = c.association.fail(cause)
	}
}

// requeue ends the tasks for which errorOf gives an error, and has the others wait in their first order.
func (q *queue) requeue(errorOf func(*task) error) {
	q.waiting = q.waiting[:0]
	for i := range q.tasks {
		t := &q.tasks[i]
		if !t.open {
			continue
		}
		q.unanswered = q.unanswered || t.sent && t.changes()
		t.sent, t.retryAt = false, time.Time{}
		q.settle(t, false)
		if err := errorOf(t); err != nil || t == q.roomFlush {
			q.end(t, err)
		} else {
			q.waiting = append(q.waiting, t)
		}
	}
	slices.SortFunc(q.waiting, func(a, b *task) int { return cmp.Compare(a.number, b.number) })
}

// watch retries postponed commands, ends those that are overdue, and leaves a connection that has one, or has gone silent.
func (q *queue) watch() {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := time.Now()
	q.retry(now)
	if q.open > 0 && !q.due(now).After(now) {
		if q.connection != nil {
			q.disconnect(errSilent)
		}
		overdue := failure(block.StatusTimeout, q.disconnectCause)
		q.requeue(func(t *task) error {
			if t.deadline.After(now) {
				return nil
			}
			return overdue
		})
	}
	q.watching = q.open > 0
	if q.watching {
		q.watchdog.Reset(q.due(now).Sub(now))
	}
}

// due is when watch must run next. Nothing that starts after now needs it sooner.
func (q *queue) due(now time.Time) time.Time {
	quietSince := now
	if c := q.connection; c != nil {
		quietSince = c.heard
		if q.busySince.After(quietSince) {
			quietSince = q.busySince
		}
	}
	due, owed := now.Add(q.timeout/2), false
	advance := func(to time.Time) {
		if to.Before(due) {
			due = to
		}
	}
	for i := range q.tasks {
		switch t := &q.tasks[i]; {
		case !t.open:
			continue
		case t.retryAt.IsZero():
			owed = true
		default:
			advance(t.retryAt)
		}
		advance(q.tasks[i].deadline)
	}
	if owed {
		advance(quietSince.Add(q.timeout / 2))
	}
	return due
}

// failure is the error of a command that we end without an answer. It matches only status.
func failure(status block.Status, cause error) error {
	if cause == errSilent { //nolint:errorlint // a wrapped one has more to say
		return fmt.Errorf("%w: the target did not answer", status)
	}
	return fmt.Errorf("%w: %s", status, cause.Error())
}
