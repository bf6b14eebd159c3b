package engine

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/duet/duet/internal/capture"
	"github.com/duet/duet/internal/tcpip"
	"github.com/duet/duet/nic"
)

const (
	// batchSize is the most frames that a turn takes from one queue.
	batchSize = 32
	// It takes fewer, down to minBatch, while the application needs more than
	// longTurn for them, because the kernel's sockets wait for whole turns.
	minBatch = 8
	longTurn = 300 * time.Microsecond
	// maxHold is how long writes wait for the loop to send them as one batch.
	maxHold = 300 * time.Microsecond
	// maxNeglect is how long the link waits for a loop that is stuck behind
	// other goroutines, before one of those polls it.
	maxNeglect = 5 * time.Millisecond
)

type loopState uint8

const (
	polling     loopState = iota // the loop will soon flush
	dispatching                  // the same, once its tasks have returned
	paused                       // for the netpoller's sake, or for a nap
	asleep
	stopped
)

// A Loop is one stack and the goroutine that drives it.
type Loop struct {
	engine *Engine
	wake   chan struct{}
	passed mailbox
	poller *pollerGuard
	spin   spinner
	naps   napper
	yield  func()
	alarm  *time.Timer // wakes the sleeping loop for the stack's timers
	deputy *time.Timer // polls while a task blocks

	drops   [dropReasons]atomic.Uint64
	devices deviceDrops // kept by the first loop for all

	mu            sync.Mutex
	stack         *tcpip.Stack
	ports         []port
	home, sending *attachment // nil while there is none
	tx            nic.Queue   // of sending
	frames, bytes uint64      // received
	recorders     []*capture.Recorder
	batch         [batchSize]nic.Frame
	appetite      int // how much of batch to fill
	state         loopState
	alarmAt       tcpip.Instant
	deputed       bool
	taskWrites    uint8
	readied       bool // a goroutine was woken, so the loop should yield
	tasks         taskList
	guests        guestList
	conns         connSet
	adopted       map[*Conn]context.CancelFunc // each to be called when it closes
	lobby         lobby
	stock         Stock[Conn]
	received      tcpip.Instant
	flushed       tcpip.Instant
}

func newLoop(e *Engine, config tcpip.Config) (*Loop, error) {
	poller, err := newPollerGuard()
	if err != nil {
		return nil, err
	}
	l := &Loop{engine: e, wake: make(chan struct{}, 1), poller: poller, stack: tcpip.New(config), adopted: map[*Conn]context.CancelFunc{}}
	l.appetite, l.lobby.lock = batchSize, &l.mu
	l.yield = newYield(config.Siblings == nil)
	l.spin.mode = e.config.Polling
	l.alarm, l.deputy = stoppedTimer(l.signal), stoppedTimer(l.standIn)
	return l, nil
}

func stoppedTimer(f func()) *time.Timer {
	t := time.AfterFunc(time.Hour, f)
	t.Stop()
	return t
}

func (l *Loop) signal() { post(l.wake) }

// post leaves a token in a channel that has room for one.
func post(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// run receives a batch, lets the application answer, and transmits once.
func (l *Loop) run() {
	defer l.poller.close()
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.state != stopped {
		now := clock()
		frames := l.receive(now)
		served := l.readied || l.tasks.waiting()
		if served {
			began := now
			l.serve()
			now = clock()
			l.adjustAppetite(since(now, began))
		}
		polled := len(l.guests.all) > 0 && l.pollGuests()
		work := l.flush(now)
		if frames > 0 || served || polled || work == tcpip.Busy || l.readied || l.tasks.waiting() {
			l.spin.sawWork(now)
		} else if l.spin.givesUp(now, l.engine.config.HomeIsNeighbour && l.sending == l.home) && l.guests.maySleep() && l.sleep(now, work) {
			continue
		} else if l.spin.mode == Adaptive && len(l.guests.all) == 0 && work == tcpip.Idle && l.naps.pays(now) {
			l.away(paused, nap)
			l.spin.napped = true
			continue
		}
		if l.poller.starved(now) {
			l.away(paused, l.poller.letRun)
		} else if !served {
			// Even with frames to read, or a flood that wakes no one would keep others from the lock.
			l.away(polling, runtime.Gosched)
		}
	}
	l.alarm.Stop()
	for l.tasks.waiting() {
		l.serve()
	}
}

func (l *Loop) adjustAppetite(turn time.Duration) {
	if turn > longTurn {
		l.appetite = max(l.appetite*3/4, minBatch)
	} else {
		l.appetite = min(l.appetite+1, batchSize)
	}
}

// away runs f without the lock.
func (l *Loop) away(state loopState, f func()) {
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

func (l *Loop) receive(now tcpip.Instant) (frames int) {
	l.received = now
	l.stack.Advance(now)
	l.lobby.gather()
	for _, p := range l.ports {
		n, ok := l.receiveFrom(p)
		if frames += n; !ok {
			break
		}
	}
	if passed := l.passed.take(); len(passed) > 0 {
		l.stack.InputPassed(passed)
		frames += len(passed)
	}
	l.lobby.wakeGathered()
	return frames
}

// receiveFrom reports false if the link has failed, which changes l.ports.
func (l *Loop) receiveFrom(p port) (int, bool) {
	l.stack.ReleaseHeld()
	n, err := p.Receive(l.batch[:l.appetite])
	if len(l.recorders) > 0 {
		l.recordReceived(l.batch[:n])
	}
	l.stack.InputHeld(l.batch[:n])
	l.frames += uint64(n)
	for i := range n {
		l.bytes += uint64(len(l.batch[i].Data))
	}
	if err != nil {
		l.linkFailed(p.of, err)
	} else if p.of != l.sending && slices.ContainsFunc(l.batch[:n], p.of.isAddressee) {
		p.of.lastFrame.Store(int64(l.received))
	}
	return n, err == nil
}

// serve runs the tasks, and yields so that the goroutines just woken run on this P.
func (l *Loop) serve() {
	if l.tasks.waiting() {
		l.tasks.begin()
		l.depute()
		l.away(dispatching, l.tasks.run)
	}
	if l.readied {
		l.readied = false
		l.away(polling, l.yield)
	}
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
			work = max(work, tcpip.Blocked)
		}
	}
	return work
}

// sleep waits for a frame, a timer or a signal, unless there is a frame already.
func (l *Loop) sleep(now tcpip.Instant, work tcpip.Work) bool {
	for _, p := range l.ports {
		if !p.Arm() {
			return false
		}
		post(p.armed)
	}
	if l.alarmAt <= now {
		l.alarmAt = tcpip.Never
	}
	l.setAlarm(now, work)
	l.away(asleep, func() { <-l.wake })
	woke := clock()
	l.spin.slept(woke)
	l.poller.ran(woke)
	return true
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

// push is called, with the lock, after anything that may have given the stack
// something to send. It leaves that to a loop that will soon flush anyway.
func (l *Loop) push() {
	if l.stack.HasOutput() {
		l.pushAt(clock())
	}
}

// pushForTask is push for a task's write. While turns are short it reads the
// clock only now and then: should one be long after all, the deputy sends.
func (l *Loop) pushForTask() {
	const writesPerLook = 8
	if l.taskWrites++; l.state != dispatching || l.appetite < batchSize || l.taskWrites%writesPerLook == 0 {
		l.push()
	}
}

func (l *Loop) pushAt(now tcpip.Instant) {
	if l.state <= dispatching && since(now, l.flushed) < maxHold || l.state == stopped {
		return
	}
	if l.state <= dispatching && since(now, l.received) > maxNeglect {
		l.receive(now)
	}
	l.flushNow(now)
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
