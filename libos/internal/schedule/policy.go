package schedule

import (
	"time"

	"github.com/duet/duet/internal/system/cpu"
	"github.com/duet/duet/tcpip"
)

// A Mode says how a loop waits for frames.
type Mode uint8

const (
	// Adaptive polls briefly while traffic flows, and else sleeps.
	Adaptive Mode = iota
	// Busy never sleeps.
	Busy
	// Sleepy never polls, for a link whose other end needs the same processor.
	Sleepy
)

// An Action is what to do between two turns.
type Action uint8

const (
	// Continue takes the next turn at once.
	Continue Action = iota
	// Requeue lets the goroutines that wait for this processor run, but not those on Go's global queue.
	Requeue
	// Yield lets all runnable goroutines run.
	Yield
	// PollKernel makes sure that Go has polled the kernel's sockets.
	PollKernel
	// YieldCore lets the other processes on this core run, and then does as Yield.
	YieldCore
	// ShortSleep stops the thread for some tens of microseconds, and keeps the processor.
	ShortSleep
	// Sleep waits for a frame, a timer or a call.
	Sleep
)

// A Turn is what one turn found.
type Turn struct {
	// Worked says that it had frames, calls or other work, or has some left.
	Worked bool
	// Served says that it gave the program the processor.
	Served bool
	// Urgent says that the loop waits for something that a short sleep would delay, such as room on the link.
	Urgent bool
	// PeerNeedsCore says that the link leads to a process that shares the only core.
	PeerNeedsCore bool
}

// kernelPollInterval is how long a busy loop lets the kernel's sockets go unpolled.
const kernelPollInterval = 400 * time.Microsecond

// A Policy schedules one loop. The zero value is an Adaptive one.
type Policy struct {
	Mode Mode

	share        share
	streams      streams
	traffic      traffic
	kernelPolled tcpip.Instant
	contention   cpu.Contention
}

func since(now, then tcpip.Instant) time.Duration { return time.Duration(now - then) }

// Next says what the loop should do after a turn.
func (p *Policy) Next(now tcpip.Instant, t Turn) Action {
	if t.Worked {
		p.traffic.sawWork(now)
	}
	switch {
	case p.share.holding:
		return p.nextInSlice(now, t)
	case t.Worked:
	case p.Mode == Sleepy, p.Mode == Adaptive && p.traffic.hasPaused(now):
		return Sleep
	case p.Mode == Adaptive && t.PeerNeedsCore:
		return p.nextOnSharedCore(now)
	case p.Mode == Adaptive && !t.Urgent && p.traffic.takeShortSleep(now):
		return ShortSleep
	}
	return p.StayAwake(now, t)
}

// nextOnSharedCore follows a turn without work, when frames can come only while another process has the core.
// Yielding it costs less than to sleep and be woken, but with many peers a sleep makes for larger batches.
func (p *Policy) nextOnSharedCore(now tcpip.Instant) Action {
	switch {
	case p.traffic.hasManyPeers() || p.contention.Holds(time.Duration(now)):
		return Sleep
	case p.takeKernelPoll(now):
		return PollKernel
	}
	return YieldCore
}

// StayAwake is Next for a loop that cannot sleep.
func (p *Policy) StayAwake(now tcpip.Instant, t Turn) Action {
	switch {
	case p.takeKernelPoll(now):
		return PollKernel
	case t.Served:
		return Continue
	}
	// Even with frames to read, or a flood that wakes no one would keep others from the lock.
	return Yield
}

// takeKernelPoll reports whether a poll of the kernel's sockets is due, and if so counts it as made.
func (p *Policy) takeKernelPoll(now tcpip.Instant) bool {
	due := since(now, p.kernelPolled) >= kernelPollInterval
	if due {
		p.kernelPolled = now
	}
	return due
}

// Woke records that the loop's sleep has ended.
func (p *Policy) Woke(now tcpip.Instant) {
	p.traffic.woke(now)
	p.kernelPolled = now // Go polls whenever a processor is idle
}

// YieldedCore records how long a YieldCore took.
func (p *Policy) YieldedCore(left, now tcpip.Instant) {
	p.contention.Yielded(time.Duration(left), time.Duration(now))
}
