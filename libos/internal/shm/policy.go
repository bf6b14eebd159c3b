package shm

import (
	"sync/atomic"
	"time"
)

// This file decides when shared memory is worth its set-up, and when a ring is worth polling.

var epoch = time.Now()

// clock reads only the monotonic clock.
func clock() time.Duration { return time.Since(epoch) }

const (
	// A direction is busy if a window of calls takes less than busyWindow, which is 5 ms for each.
	windowCalls = 16
	busyWindow  = 80 * time.Millisecond
	// pairingWindows is how many busy windows in a row make a stream look for its
	// peer. By then the connection has cost several times what the search will.
	pairingWindows = 6
)

var eager bool

// BeEager makes every stream pair as soon as it can, and open its ring whether or not that pays, so that
// other people's test suites use shared memory. It must come before any stream.
func BeEager() { eager = true }

// A pace follows how often one direction of a carrier moves bytes.
type pace struct {
	calls, busyWindows uint8
	windowBegan        time.Duration
}

// count notes a call, and reports whether it ends a window after which the stream should be paired.
func (p *pace) count() bool {
	p.calls++
	if p.calls < windowCalls {
		return eager
	}
	now := clock()
	if now-p.windowBegan < busyWindow {
		p.busyWindows = min(p.busyWindows+1, pairingWindows)
	} else {
		p.busyWindows = 0
	}
	p.calls, p.windowBegan = 0, now
	return p.busyWindows == pairingWindows
}

func (p *pace) isBusy() bool { return p.busyWindows > 0 }

const (
	// worthwhileReads is how many reads of an open ring save as much as the vain polling that ends it costs.
	worthwhileReads = 16
	// maxPause bounds the reads of the carrier between two attempts.
	maxPause = 2048
)

// An opener decides when a reader opens its ring. It backs off while that does not pay.
type opener struct {
	reads        uint64 // since the ring was opened
	pause, skips int
	paid         bool // the last opening did
}

func (o *opener) sealed() {
	o.paid = o.reads >= worthwhileReads
	if o.paid {
		o.pause = 0
	} else {
		o.pause = min(2*o.pause+1, maxPause)
	}
	o.reads, o.skips = 0, o.pause
}

// shouldOpen is asked after each read of the carrier.
func (o *opener) shouldOpen(busy bool) bool {
	if eager {
		return true
	}
	now := clock()
	if heavy := theCarrierLoad.count(now); o.skips > 0 && !heavy {
		o.skips--
		return false
	}
	return (busy || o.paid) && !thePoller.contention.Holds(now)
}

const (
	// The load is heavy if a window of reads came closer together, on average, than the poller is always ready to wait.
	loadWindowReads = 256
	heavyWindow     = loadWindowReads * leastIdle
	// heavyTime is how long it then counts as heavy, although the rings take it away.
	heavyTime = 100 * time.Millisecond
)

// A carrierLoad follows how often a program's paired streams, all together, read their carriers.
//
// No opener backs off under a heavy load. A peer that serves its connections in turn leaves each of them waiting for long,
// so a ring that is opened alone never pays, although the poller would always have work if all were open.
type carrierLoad struct {
	reads                   atomic.Uint32
	windowBegan, heavyUntil atomic.Int64
}

var theCarrierLoad carrierLoad

// count notes a read, and reports whether the load is heavy.
func (l *carrierLoad) count(now time.Duration) (heavy bool) {
	if l.reads.Add(1)%loadWindowReads == 0 && now-time.Duration(l.windowBegan.Swap(int64(now))) < heavyWindow {
		l.heavyUntil.Store(int64(now + heavyTime))
	}
	return int64(now) < l.heavyUntil.Load()
}
