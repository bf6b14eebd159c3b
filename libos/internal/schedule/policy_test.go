package schedule

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/tcpip"
)

const (
	idleTurn = time.Microsecond
	napTime  = 60 * time.Microsecond
)

// A machine runs one loop on a virtual processor.
type machine struct {
	Policy
	now tcpip.Instant

	// others is how long the program's other goroutines keep the processor whenever they get it.
	others time.Duration
	// otherProcess is how long another process keeps the core when the loop yields that.
	otherProcess time.Duration
	// Requests come one every gap, from peers that take turns, and each costs the loop and its handler cost.
	gap, cost time.Duration
	peers     int
	turn      Turn

	nextRequest   tcpip.Instant
	served        int
	othersRan     time.Duration
	polled        time.Duration // in turns without work
	actions       map[Action]int
	longestRun    time.Duration // in a slice, without going through a run queue
	longestHold   time.Duration // without letting the others run
	longestUnpoll time.Duration // of the kernel's sockets
}

func (m *machine) pass(d time.Duration) { m.now += tcpip.Instant(d) }

func (m *machine) takeTurn() Turn {
	turn := m.turn
	if m.gap == 0 || m.nextRequest > m.now {
		m.pass(idleTurn)
		m.polled += idleTurn
		return turn
	}
	m.nextRequest = max(m.nextRequest, m.now-tcpip.Instant(time.Duration(m.peers)*m.gap)) + tcpip.Instant(m.gap)
	m.SawEvent(time.Duration(m.peers) * m.gap)
	m.pass(m.cost)
	m.served++
	turn.Worked = true
	return turn
}

func (m *machine) run(d time.Duration) {
	m.actions, m.peers = map[Action]int{}, max(m.peers, 1)
	queued, yielded, kernelPolled := m.now, m.now, m.now
	for end := m.now + tcpip.Instant(d); m.now < end; {
		turn := m.takeTurn()
		action := m.Next(m.now, turn)
		m.actions[action]++
		if m.InSlice() {
			m.longestRun = max(m.longestRun, since(m.now, queued))
		}
		m.longestHold = max(m.longestHold, since(m.now, yielded))
		m.longestUnpoll = max(m.longestUnpoll, since(m.now, kernelPolled))
		switch left := m.now; action {
		case Requeue:
			m.Requeued(left, m.now)
			queued = m.now
		case YieldCore:
			m.pass(m.otherProcess)
			m.YieldedCore(left, m.now)
			left = m.now
			fallthrough
		case Yield, PollKernel:
			m.pass(m.others)
			m.othersRan += m.others
			m.Waited(left, m.now)
			queued, yielded = m.now, m.now
			if action == PollKernel {
				kernelPolled = m.now
			}
		case ShortSleep:
			m.pass(napTime)
		case Sleep:
			m.now = max(m.now, m.nextRequest)
			if m.gap == 0 {
				m.now = end
			}
			m.othersRan += since(m.now, left)
			m.Woke(m.now)
			queued, yielded, kernelPolled = m.now, m.now, m.now
		}
	}
}

func (m *machine) fraction(d time.Duration) float64 { return float64(d) / float64(m.now) }

func (m *machine) useful() float64 { return m.fraction(time.Duration(m.served) * m.cost) }

func saturated(others time.Duration) *machine {
	return &machine{others: others, gap: 5 * time.Microsecond, cost: 10 * time.Microsecond, peers: 256}
}

func TestABusyLoopGetsAsMuchAsOneComputingGoroutine(t *testing.T) {
	for goroutines := 1; goroutines <= 3; goroutines++ {
		m := saturated(time.Duration(goroutines) * maxSlice)
		m.run(10 * time.Second)
		assert.InDelta(t, 1/float64(goroutines+1), m.useful(), 0.01, "beside %d", goroutines)
	}
}

func TestAFreeProcessorIsYieldedAfterEachTurn(t *testing.T) {
	m := saturated(0)
	m.run(time.Second)
	assert.False(t, m.InSlice())
	assert.Equal(t, m.served, m.actions[Yield]+m.actions[PollKernel])
	assert.LessOrEqual(t, m.longestUnpoll, kernelPollInterval+m.cost)
}

func TestContentionEndsWithTheComputing(t *testing.T) {
	m := saturated(maxSlice)
	m.run(time.Second)
	require.True(t, m.InSlice())

	m.others, m.gap = 0, 0
	m.run(time.Second)
	assert.False(t, m.InSlice())
	assert.Equal(t, 1, m.actions[Sleep])
	assert.False(t, m.MayStream(m.now))
}

func TestLightTrafficTakesLittleFromTheComputing(t *testing.T) {
	for gap, most := range map[time.Duration]float64{0: 0.001, time.Second: 0.002, 30 * time.Millisecond: 0.06} {
		m := &machine{others: maxSlice, gap: gap, cost: 10 * time.Microsecond}
		m.Waited(0, tcpip.Instant(maxSlice))
		m.now = tcpip.Instant(maxSlice)
		m.run(100 * time.Second)
		assert.Greater(t, m.fraction(m.othersRan), 1-most, "a request every %v", gap)
	}
}

func TestASliceWaitsForAPeerThatAnswersSoon(t *testing.T) {
	for _, turn := range []Turn{{}, {PeerNeedsCore: true}} {
		m := &machine{others: maxSlice, gap: 300 * time.Microsecond, cost: 10 * time.Microsecond, turn: turn}
		m.Waited(0, tcpip.Instant(maxSlice))
		m.now = tcpip.Instant(maxSlice)
		m.run(4 * time.Second)
		assert.InEpsilon(t, int(2*time.Second/m.gap), m.served, 0.1, "it answers throughout its half of the time")
		if turn.PeerNeedsCore {
			assert.Less(t, m.fraction(m.polled), 0.02, "and leaves the core to a peer that needs it")
		}
	}
}

func TestPausesOnACoreThatThePeerNeeds(t *testing.T) {
	run := func(peers int, gap, otherProcess time.Duration) map[Action]int {
		m := &machine{peers: peers, gap: gap, cost: 2 * time.Microsecond, otherProcess: otherProcess, turn: Turn{PeerNeedsCore: true}}
		m.run(time.Second)
		return m.actions
	}
	assert.Less(t, run(1, 50*time.Microsecond, 10*time.Microsecond)[Sleep], 3, "for one peer the core is yielded")
	assert.Greater(t, run(100, 20*time.Microsecond, 0)[Sleep], 10_000, "for a crowd the loop sleeps")
	assert.LessOrEqual(t, run(1, 50*time.Microsecond, 3*time.Millisecond)[YieldCore], 30, "and so it does beside a process that computes")
}

func TestPausesOnAFreeProcessor(t *testing.T) {
	run := func(mode Mode, peers int, gap time.Duration) *machine {
		m := &machine{Policy: Policy{Mode: mode}, peers: peers, gap: gap, cost: 2 * time.Microsecond}
		m.run(time.Second)
		return m
	}
	one := run(Adaptive, 1, 30*time.Microsecond)
	assert.Less(t, one.actions[Sleep]+one.actions[ShortSleep], 3, "one peer that waits for each answer is polled for")

	crowd := run(Adaptive, 50, 20*time.Microsecond)
	assert.Greater(t, crowd.fraction(time.Duration(crowd.actions[ShortSleep])*napTime), 0.5, "a crowd would not notice naps")

	few := run(Adaptive, 8, 12*time.Microsecond)
	assert.Zero(t, few.actions[ShortSleep], "a few peers would")

	seldom := run(Adaptive, 1, 10*time.Millisecond)
	assert.Less(t, seldom.fraction(seldom.polled), 0.001, "polling would not pay")

	busy := run(Busy, 50, 10*time.Millisecond)
	assert.Zero(t, busy.actions[Sleep]+busy.actions[ShortSleep])
}

func TestNoShortSleepWhileOtherGoroutinesHaveWork(t *testing.T) {
	m := &machine{others: 50 * time.Microsecond, peers: 50, gap: 150 * time.Microsecond, cost: time.Microsecond}
	m.run(time.Second)
	assert.Zero(t, m.actions[ShortSleep])
}

func TestBulkTransfersGetAtMostHalfOfTheTime(t *testing.T) {
	var p Policy
	assert.False(t, p.MayStream(0), "the processor is free")
	allowed, steps := 0, 100_000
	for step := range steps {
		now := tcpip.Instant(time.Second + time.Duration(step)*100*time.Microsecond)
		if step%640 == 0 {
			p.Waited(now-tcpip.Instant(64*time.Millisecond), now)
		}
		if p.MayStream(now) {
			allowed++
		}
	}
	assert.InDelta(t, 0.5, float64(allowed)/float64(steps), 0.01)
}

func TestBulkTransfersAreChargedOnlyForTheirOwnTime(t *testing.T) {
	for name, handlers := range map[string]time.Duration{"one after another": 0, "with handlers between": 7 * time.Millisecond} {
		var p Policy
		now := tcpip.Instant(time.Second)
		p.Waited(0, now)
		var streamed time.Duration
		for ; p.MayStream(now); streamed += maxRun {
			require.Less(t, streamed, time.Second, name)
			now += tcpip.Instant(maxRun)
			if p.NextInStream(now, now, Turn{}) == Requeue {
				now += tcpip.Instant(handlers)
				p.StreamRequeued(now)
			}
		}
		assert.Equal(t, maxSlice, streamed, name)
	}
}

func TestASliceStartsAgainOnceAfterAGoroutineHasCutIn(t *testing.T) {
	var p Policy
	at := func(slices int) tcpip.Instant { return tcpip.Instant(time.Duration(slices) * maxSlice) }
	p.Waited(0, at(1))
	p.Requeued(at(1), at(2))
	assert.Equal(t, Continue, p.Next(at(2), Turn{Worked: true}))
	p.Requeued(at(2), at(3))
	assert.Equal(t, Yield, p.Next(at(3), Turn{Worked: true}))
}

func TestAStalledTransferBlocksAndLeavesTheRestOfItsSlice(t *testing.T) {
	var p Policy
	began := tcpip.Instant(time.Second)
	p.Waited(0, began)
	require.True(t, p.MayStream(began))
	now := began
	for p.NextInStream(now, began, Turn{}) != Yield {
		now += tcpip.Instant(idleTurn)
	}
	assert.InDelta(t, float64(maxSlice/maxPauseDivisor), float64(since(now, began)), float64(2*idleTurn))
	assert.False(t, p.MayStream(now), "or a thousand stalled ones would each wait as long")
}

func TestTheLoopNeverKeepsOthersWaitingForLong(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	upTo := func(most time.Duration) time.Duration { return time.Duration(random.Int64N(int64(most))) }
	for range 200 {
		m := &machine{
			Policy: Policy{Mode: Mode(random.IntN(int(Sleepy) + 1))},
			others: upTo(100 * time.Millisecond), gap: upTo(2 * time.Millisecond), cost: time.Microsecond + upTo(time.Millisecond),
			peers: 1 + random.IntN(300), turn: Turn{PeerNeedsCore: random.IntN(2) == 0},
		}
		m.run(200 * time.Millisecond)
		turn := m.cost + napTime
		require.LessOrEqual(t, m.longestRun, maxRun+turn, "Go would preempt it: %+v", m)
		if m.others >= minWait {
			require.LessOrEqual(t, m.longestHold, min(m.others, maxSlice)+turn, "%+v", m)
		}
	}
}
