package engine

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/duet/duet/internal/operations/capture"
	"github.com/duet/duet/internal/system/cpu"
	"github.com/duet/duet/internal/system/notify"
	"github.com/duet/duet/libos/internal/netpoll"
	"github.com/duet/duet/libos/internal/schedule"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/tcpip"
)

const (
	// batchSize is the most frames that are taken from a queue at a time.
	batchSize = 32
	// maxBatches bounds a turn that takes all that is waiting, above what any link's queue holds.
	maxBatches = 256
	// maxBehind is how long a loop goes on taking full batches one by one. Frames then come faster than the program
	// answers them, and must wait in their sockets, since the link's queue would overflow.
	maxBehind = 2 * time.Millisecond
)

type loopState uint8

const (
	polling     loopState = iota // the loop will soon flush
	dispatching                  // the same, once its tasks have returned
	paused                       // until Go has polled the kernel's sockets, or for a short sleep
	asleep
	stopped
)

// A Loop is one stack and the goroutine that drives it.
type Loop struct {
	engine    *Engine
	wake      chan struct{}
	mailbox   mailbox
	netpoll   *netpoll.Probe
	requeue   func()
	yield     func()      // to the goroutines that were woken all at once
	alarm     *time.Timer // wakes the sleeping loop for the stack's timers
	taskTimer *time.Timer // takes turns while a task blocks

	drops   [dropReasons]atomic.Uint64
	devices deviceDrops // kept by the first loop for all

	mu               sync.Mutex
	stack            *tcpip.Stack
	rxQueues         []rxQueue
	primary, sending *attachment // nil while there is none
	tx               nic.Queue   // of sending
	frames, bytes    uint64      // received
	recorders        []*capture.Recorder
	batch            [batchSize]nic.Frame
	policy           schedule.Policy
	handoff          handoff
	state            loopState
	alarmAt          tcpip.Instant
	watchingTasks    bool
	slowTasks        bool // the last ones took longer than writes may wait
	taskWrites       uint8
	shouldYield      bool // a goroutine was woken other than through waiters.ready, so the loop should yield
	tasks            taskList
	pollers          pollerList
	conns            connSet
	waiters          waiterPool
	connAllocator    Allocator[Conn]
	received         tcpip.Instant
	flushed          tcpip.Instant
	caughtUp         tcpip.Instant // when a turn last took all that was waiting
}

func newLoop(e *Engine, config tcpip.Config) (*Loop, error) {
	probe, err := netpoll.NewProbe()
	if err != nil {
		return nil, err
	}
	l := &Loop{engine: e, wake: make(chan struct{}, 1), netpoll: probe, stack: tcpip.New(config)}
	l.waiters.lock, l.policy.Mode = &l.mu, e.config.Polling
	l.requeue, l.yield = newRequeuer().requeue, runtime.Gosched
	if config.Siblings != nil {
		l.yield = l.requeue
	}
	l.alarm, l.taskTimer = stoppedTimer(l.signal), stoppedTimer(l.turnForTasks)
	return l, nil
}

func stoppedTimer(f func()) *time.Timer {
	t := time.AfterFunc(time.Hour, f)
	t.Stop()
	return t
}

func (l *Loop) signal() { notify.Send(l.wake) }

// run takes turns, and between them does as the policy says.
func (l *Loop) run() {
	defer l.netpoll.Close()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.handoff.start()
	defer l.handoff.stop()
	for now := clock(); l.state != stopped; {
		var turn schedule.Turn
		var work tcpip.Work
		turn, work, now = l.takeTurn(now)
		action := l.policy.Next(now, turn)
		if action == schedule.Sleep && (!l.pollers.maySleep() || !l.arm()) {
			action = l.policy.StayAwake(now, turn)
		}
		now = l.pause(action, now, work)
	}
	l.alarm.Stop()
	l.waiters.wakeAll()
	for l.tasks.waiting() {
		l.runTasks()
	}
}

// takeTurn receives, lets the application answer, and transmits once. It returns the time of that.
func (l *Loop) takeTurn(now tcpip.Instant) (schedule.Turn, tcpip.Work, tcpip.Instant) {
	batches := 1
	if l.policy.InSlice() || since(now, l.caughtUp) > maxBehind {
		batches = maxBatches
	}
	frames := l.receive(now, batches)
	if frames < batchSize || batches > 1 {
		l.caughtUp = now
	}
	served := l.hasCallers()
	if served {
		now = l.serve(now)
	}
	polled := len(l.pollers.all) > 0 && l.runPollers()
	if since(now, l.received) > schedule.ReceiveOverdue {
		frames += l.receive(now, maxBatches) // the ACKs of what handlers have sent, before any timer
	}
	work := l.flush(now)
	return schedule.Turn{
		Worked: frames > 0 || served || polled || work == tcpip.Busy || l.hasCallers(), Served: served,
		Urgent: len(l.pollers.all) > 0 || work != tcpip.Idle, PeerNeedsCore: l.peerNeedsCore(),
	}, work, now
}

func (l *Loop) hasCallers() bool {
	return l.shouldYield || l.waiters.ready.Len() > 0 || l.tasks.waiting()
}

func (l *Loop) peerNeedsCore() bool { return l.engine.config.PeerSharesCore && l.sending == l.primary }

// pause carries out an action, and returns the time afterwards.
func (l *Loop) pause(action schedule.Action, now tcpip.Instant, work tcpip.Work) tcpip.Instant {
	switch action {
	case schedule.Continue:
		if l.policy.InSlice() {
			l.withoutLock(polling, func() {}) // for callers on other processors
		}
	case schedule.Requeue:
		left := clock()
		l.withoutLock(polling, l.requeue)
		l.policy.Requeued(left, clock())
	case schedule.Yield:
		return l.yieldBy(polling, runtime.Gosched)
	case schedule.YieldCore:
		l.withoutLock(paused, cpu.Yield)
		l.policy.YieldedCore(now, clock())
		return l.yieldBy(polling, runtime.Gosched)
	case schedule.PollKernel:
		if !l.netpoll.Renew() {
			return l.yieldBy(paused, l.netpoll.Await)
		}
	case schedule.ShortSleep:
		l.withoutLock(paused, shortSleep)
	case schedule.Sleep:
		l.sleep(now, work)
		l.policy.Woke(clock())
	}
	return clock()
}

// yieldBy gives the processor up by calling wait, and returns the time afterwards.
func (l *Loop) yieldBy(state loopState, wait func()) tcpip.Instant {
	left := clock()
	l.withoutLock(state, wait)
	now := clock()
	l.policy.Waited(left, now)
	return now
}

// away runs f without the lock.
func (l *Loop) withoutLock(state loopState, f func()) {
	l.enter(state)
	l.mu.Unlock()
	f()
	l.mu.Lock()
	l.enter(polling)
}

func (l *Loop) enter(state loopState) {
	if l.state != stopped {
		l.state = state
	}
}

// receive takes up to some batches from each queue. The goroutines that they make
// ready are left in waiters.ready. Timers wait for flush, since after a long absence
// the frames may hold the very answers that they are waiting for.
func (l *Loop) receive(now tcpip.Instant, batches int) (frames int) {
	l.received = now
	l.stack.SetTime(now)
	l.waiters.deferring = true
	for more := true; more && batches > 0; batches-- {
		more = false
		for _, p := range l.rxQueues {
			n, ok := l.receiveFrom(p)
			frames += n
			if !ok {
				break
			}
			more = more || n > 0
		}
	}
	if passed := l.mailbox.take(); len(passed) > 0 {
		l.stack.InputPassed(passed)
		frames += len(passed)
	}
	l.waiters.deferring = false
	return frames
}

// receiveFrom reports false if the link has failed, which changes l.rxQueues.
func (l *Loop) receiveFrom(p rxQueue) (int, bool) {
	l.stack.ReleaseHeld()
	n, err := p.Receive(l.batch[:])
	if len(l.recorders) > 0 {
		l.recordReceived(l.batch[:n])
	}
	l.stack.InputHeld(l.batch[:n])
	l.frames += uint64(n)
	for i := range n {
		l.bytes += uint64(len(l.batch[i].Data))
	}
	if err != nil {
		l.linkFailed(p.attachment, err)
	} else if p.attachment != l.sending && slices.ContainsFunc(l.batch[:n], p.attachment.isAddressee) {
		p.attachment.lastFrame.Store(int64(l.received))
	}
	return n, err == nil
}

// serve runs the tasks and the goroutines that are ready, and returns the time afterwards.
func (l *Loop) serve(now tcpip.Instant) tcpip.Instant {
	inSlice := l.policy.InSlice()
	if !inSlice {
		// Go lets a computing goroutine cut in after every 61 others, so the rest of a backlog waits for the next turns.
		l.shouldYield = l.waiters.wakeOldest(batchSize) || l.shouldYield
	} else if l.waiters.ready.Len() > 0 {
		l.serveInOrder()
		now = clock()
	}
	if l.tasks.waiting() {
		began := now
		l.runTasks()
		now = clock()
		l.slowTasks = since(now, began) > schedule.SendOverdue
	}
	if !l.shouldYield {
		return now
	}
	l.shouldYield = false
	if inSlice {
		return l.pause(schedule.Requeue, now, tcpip.Idle)
	}
	return l.yieldBy(polling, l.yield)
}

func (l *Loop) runTasks() {
	l.tasks.begin()
	l.watchTasks()
	l.withoutLock(dispatching, l.tasks.run)
}

func (l *Loop) flush(now tcpip.Instant) tcpip.Work {
	l.flushed = now
	l.stack.Advance(now)
	work := l.stack.Output()
	if l.tx != nil {
		pending, err := l.tx.Flush()
		if err != nil {
			l.linkFailed(l.sending, err)
		}
		if pending {
			return max(work, tcpip.Blocked)
		}
	}
	l.stack.Flushed()
	return work
}

// arm asks every queue to wake the loop, and reports false if one has a frame already.
func (l *Loop) arm() bool {
	for _, p := range l.rxQueues {
		if !p.Arm() {
			return false
		}
		notify.Send(p.armed)
	}
	return true
}

// sleep waits for a frame, a timer or a signal.
func (l *Loop) sleep(now tcpip.Instant, work tcpip.Work) {
	if l.alarmAt <= now {
		l.alarmAt = tcpip.Never
	}
	l.setAlarm(now, work)
	l.withoutLock(asleep, func() { <-l.wake })
}

// linkRetry is how soon a sleeping loop tries a full link again.
const linkRetry = 500 * time.Microsecond

func (l *Loop) setAlarm(now tcpip.Instant, work tcpip.Work) {
	at := l.stack.NextTimer()
	if work != tcpip.Idle {
		at = min(at, now+tcpip.Instant(linkRetry))
	}
	if at < l.alarmAt {
		l.alarmAt = at
		l.alarm.Reset(since(at, now))
	}
}
