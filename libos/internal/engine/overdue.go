package engine

import (
	"github.com/duet/duet/libos/internal/schedule"
	"github.com/duet/duet/tcpip"
)

// This file has the turns that other goroutines take for a loop. The package comment says who may.

// push transmits what the stack has to send, unless the loop will soon do so itself. It is called, with the
// lock held, after anything that may have produced output.
func (l *Loop) push() {
	if l.stack.HasOutput() {
		l.pushAt(clock())
	}
}

// pushForTask is push for a write by a task. While tasks are quick it reads the clock only on every eighth
// write. If a task is slow after all, taskTimer sends its output.
func (l *Loop) pushForTask() {
	const writesPerClockRead = 8
	l.taskWrites++
	if l.state != dispatching || l.slowTasks || l.taskWrites%writesPerClockRead == 0 {
		l.push()
	}
}

func (l *Loop) pushAt(now tcpip.Instant) {
	if l.state <= dispatching && since(now, l.flushed) < schedule.SendOverdue || l.state == stopped {
		return
	}
	if l.state <= paused && since(now, l.received) > schedule.ReceiveOverdue {
		l.receiveNow(now, maxBatches)
	}
	l.flushNow(now)
}

// receiveNow receives on the loop's behalf. If the loop is about to run, it is left to wake the goroutines
// that became ready. If they were woken here, they would keep overtaking those that the loop woke earlier.
func (l *Loop) receiveNow(now tcpip.Instant, batches int) {
	l.receive(now, batches)
	if l.state != polling {
		l.waiters.wakeAll()
	}
}

// flushNow sends on the loop's behalf.
func (l *Loop) flushNow(now tcpip.Instant) {
	work := l.flush(now)
	if l.state != asleep {
		return
	}
	if work == tcpip.Busy {
		l.signal()
	}
	l.setAlarm(now, work)
}

// watchTasks starts the timer that takes turns while tasks block the loop. A task may wait for the very loop
// that it blocks, as when a handler queries a database. It may do so through other goroutines or loops, so no
// socket call can detect it. The timer is set at most once in an interval, and not at all while the loop has
// no tasks.
func (l *Loop) watchTasks() {
	if !l.watchingTasks {
		l.watchingTasks = true
		l.taskTimer.Reset(schedule.HandlerOverdue)
	}
}

// turnForTasks takes a turn for a loop whose tasks have not returned.
func (l *Loop) turnForTasks() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.watchingTasks = false
	if l.state != dispatching {
		return
	}
	if now := clock(); since(now, l.received) >= schedule.HandlerOverdue/2 {
		l.receive(now, maxBatches)
		l.flush(now)
	}
	l.waiters.wakeAll()
	l.watchTasks()
}

// stream takes turns for a bulk transfer that would block in q, until q is woken or the policy says to stop.
// It reports false if the caller should block at once.
func (l *Loop) stream(q *waitQueue) bool {
	began := clock()
	if l.state == stopped || l.isNext(began) || !l.policy.MayStream(began) {
		return false
	}
	q.waiting = true
	for now := began; l.state != stopped; now = clock() {
		l.receiveNow(now, 1)
		l.flushNow(now)
		if !q.waiting && l.policy.MayPassOn(now) {
			break
		}
		action := l.policy.NextInStream(now, began, schedule.Turn{PeerNeedsCore: l.peerNeedsCore()})
		l.mu.Unlock()
		switch action {
		case schedule.Requeue:
			newRequeuer().requeue()
		case schedule.ShortSleep:
			shortSleep()
		}
		l.mu.Lock()
		if action == schedule.Requeue {
			l.policy.StreamRequeued(clock())
		}
		if action == schedule.Yield || !q.waiting {
			break
		}
	}
	return true
}
