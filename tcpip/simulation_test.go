package tcpip

import (
	"flag"
	"math/rand/v2"
	"runtime/debug"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/tcpip/internal/buffer"
	"github.com/duet/duet/tcpip/internal/congestion"
	"github.com/duet/duet/tcpip/internal/rtt"
)

const defaultSeeds = 250

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed of the simulation")
	seedCount = flag.Uint64("seeds", defaultSeeds, "how many seeds to simulate")
)

func oneOf[T int | float64 | time.Duration](random *rand.Rand, choices ...T) T {
	return choices[random.IntN(len(choices))]
}

// randomSimulation draws the wire, the hosts and their traffic from a seed.
func randomSimulation(t *testing.T, seed uint64) *simulation {
	s := newSimulation(t, seed)
	r := s.random
	s.wraps = s.chance(0.5)
	s.delay = oneOf(r, 5*time.Microsecond, 50*time.Microsecond, time.Millisecond, 30*time.Millisecond)
	if s.chance(0.85) {
		s.loss, s.duplication = oneOf(r, 0, 0.005, 0.02, 0.08), oneOf(r, 0, 0.01, 0.2)
		s.late, s.lateBy = oneOf(r, 0, 0.02, 0.3), oneOf(r, s.delay, 10*s.delay, 500*time.Millisecond)
		s.bitFlips = oneOf(r, 0, 0.02)
	}
	s.hidesSACK, s.marks = s.chance(0.25), oneOf(r, 0, 0, 0.01, 0.3)
	s.megabits, s.queue = oneOf(r, 0, 0, 10, 1000), oneOf(r, time.Millisecond, 50*time.Millisecond)
	s.ipv6 = s.chance(0.55)
	if s.chance(0.15) {
		s.mtu = 1400
		if !s.ipv6 && s.chance(0.5) {
			s.mtu = 600
		}
	}
	s.flooded = seed%10 == 0 && s.mtu != 600 // a cookie may run out before segments have shrunk that far
	budget := oneOf(r, 0, 100_000, 600_000, DefaultBudget, DefaultBudget, DefaultBudget, DefaultBudget, DefaultBudget)
	for range oneOf(r, 1, 2, 2, 2, 2, 3, 3) {
		role := RoleOwner
		if s.chance(0.35) {
			role = RoleClient
		}
		h := s.addInRole(randomLink(r), oneOf(r, 1, 1, 2, 4), role)
		h.veth, h.ring = s.chance(0.3) && s.mtu == 0, oneOf(r, 0, 0, 1, 4, 32)
		if s.flooded && h.ring > 0 {
			h.ring = 32 // a cookie cannot wait for room, and a neighbour's question may take a tiny ring's each time
		}
		h.holdsFrames = s.chance(0.5)
		steers := len(h.queues) > 1 && s.chance(0.5)
		for _, q := range h.queues {
			*budgetOf(q.Stack) = budget
			if steers {
				setSiblings(q.Stack, simSteering{q})
			}
		}
	}
	for range 1 + r.IntN(5) {
		from := r.IntN(len(s.hosts))
		to := (from + oneOf(r, 0, 1, 1, 1, 1, 2)) % len(s.hosts)
		client, server := randomEnd(s), randomEnd(s)
		client.alarm, server.answers = Instant(oneOf(r, 0, 0, time.Millisecond, 20*time.Second)), s.chance(0.3)
		client.ipv6 = s.ipv6 && s.chance(0.8)
		// An orphan that stalls while memory is short is rightly reset.
		client.lingers, server.lingers = budget < DefaultBudget, budget < DefaultBudget
		s.connect(s.hosts[from], s.hosts[to], client, server)
	}
	for range r.IntN(6) {
		planFault(s, s.hosts[r.IntN(len(s.hosts))])
	}
	return s
}

func randomLink(r *rand.Rand) nic.Info {
	offloads := r.IntN(3)
	return nic.Info{MTU: oneOf(r, 1280, 1500, 1500, 1500, 9000), Checksum: offloads > 0, Segmentation: offloads > 1}
}

func planFault(s *simulation, h *simHost) {
	r := s.random
	after, outage := r.IntN(oneOf(r, 20, 100, 600)), oneOf(r, time.Millisecond, 50*time.Millisecond, time.Second, longestOutage)
	switch {
	case s.chance(0.3):
		ways := 1 + r.IntN(3)
		s.plan(after, func() { s.partition(h, ways&1 != 0, ways&2 != 0, outage) })
	case h.netd != nil:
		s.plan(after, func() { s.crashNetd(h, outage) })
	default:
		to, overlap, drain := randomLink(r), oneOf(r, 0, time.Millisecond), oneOf(r, 0, time.Millisecond, 200*time.Millisecond)
		to.MAC = h.link.MAC
		if s.chance(0.8) {
			to.MAC[4] = byte(1 + len(s.faults))
		}
		s.plan(after, func() { s.switchLink(h, to, overlap, drain) })
	}
}

func randomEnd(s *simulation) *simEnd {
	r := s.random
	return &simEnd{
		size: r.IntN(oneOf(r, 1, 100, 20_000, 20_000, 100_000, 200_000, 800_000)), origin: r.IntN(1 << 20),
		chunk: oneOf(r, 700, 5000, 1<<17), pause: oneOf(r, 0, 0, 0, time.Millisecond, 15*time.Millisecond),
		stall:      oneOf(r, 0, 0, 0, 0, time.Second, 30*time.Second),
		readBuffer: oneOf(r, 0, 0, buffer.MinLimit, 5001, 70_000), writeBuffer: oneOf(r, 0, 0, buffer.MinLimit, 30_000),
		nagle: s.chance(0.2), hasty: s.chance(0.3),
	}
}

func TestSimulation(t *testing.T) {
	var total tally
	frames, began := 0, time.Now()
	defer debug.SetGCPercent(debug.SetGCPercent(1000)) // the live heap is tiny, and every frame is garbage
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		s := runSeed(t, seed)
		frames += s.carried
		for h, count := range s.tally {
			total[h] += count
		}
	}
	t.Logf("%d seeds and %d frames in %v:%v", *seedCount, frames, time.Since(began), &total)
	for h, count := range total {
		if *seedCount >= defaultSeeds {
			assert.Positive(t, count, happening(h).String())
		}
	}
}

// runSeed names the seed even if the stack panics.
func runSeed(t *testing.T, seed uint64) *simulation {
	passed := false
	defer func() {
		if !passed {
			t.Errorf("repeat with: go test ./tcpip -run 'TestSimulation$' -seed %d -seeds 1", seed)
		}
	}()
	s := randomSimulation(t, seed)
	s.run()
	passed = true
	return s
}

func TestSimulationRepeatsExactly(t *testing.T) {
	traces := map[uint32]bool{}
	for seed := range uint64(20) {
		first, second := randomSimulation(t, seed), randomSimulation(t, seed)
		first.run()
		second.run()
		require.Equal(t, first.trace, second.trace, "seed %d", seed)
		traces[first.trace] = true
	}
	assert.Greater(t, len(traces), 5)
}

// oneWay sets up a transfer between two hosts, with a round trip of 100 µs.
func oneWay(t *testing.T, link nic.Info, size int) (s *simulation, sender *simEnd) {
	s, sender = newSimulation(t, 1), &simEnd{size: size, chunk: 1 << 17}
	s.connect(s.addHost(link, 1), s.addHost(link, 1), sender, &simEnd{chunk: 1 << 17, answers: true})
	return s, sender
}

var plainAndOffloaded = map[string]nic.Info{
	"plain":     {MTU: 1500},
	"offloaded": {MTU: 1500, Checksum: true, Segmentation: true},
}

func TestBulkWithoutLossSendsNothingTwice(t *testing.T) {
	for name, link := range plainAndOffloaded {
		t.Run(name, func(t *testing.T) {
			s, sender := oneWay(t, link, 4<<20)
			s.run()
			assert.Zero(t, sender.queue.Stats().Retransmits)
		})
	}
}

func TestBulkWithLossSeldomTimesOut(t *testing.T) {
	for name, link := range plainAndOffloaded {
		t.Run(name, func(t *testing.T) {
			s, sender := oneWay(t, link, scaled(64<<20))
			s.loss = 0.02
			s.run()
			stats := sender.queue.Stats()
			t.Logf("%d MiB at 2%% loss each way: %v of virtual time, %d timeouts, %d retransmissions",
				sender.size>>20, time.Duration(s.doneAt), stats.Timeouts, stats.Retransmits)
			assert.Less(t, stats.Timeouts, stats.Retransmits/10)
		})
	}
}

func TestLatePacketsDoNotCollapseTheWindow(t *testing.T) {
	s, sender := oneWay(t, nic.Info{MTU: 1500}, 8<<20)
	s.lateEvery, s.lateBy = 10, 20*time.Microsecond
	s.run()
	assert.Zero(t, sender.queue.Stats().Timeouts)
	assert.Greater(t, cwnd(sender.conn), 4*congestion.InitialWindow(1448))
}

func TestLongPathIsFilled(t *testing.T) {
	const size, megabits = 32 << 20, 200
	s, sender := oneWay(t, nic.Info{MTU: 1500, Checksum: true}, size)
	s.delay, s.megabits, s.queue = 20*time.Millisecond, megabits, 40*time.Millisecond
	s.run()
	assert.Less(t, time.Duration(s.doneAt), size*8*time.Microsecond/megabits+time.Second, "virtual time")
	assert.Zero(t, sender.queue.Stats().Timeouts)
}

func TestSmallWindowOnJumboLinkDoesNotWaitForTimers(t *testing.T) {
	s, sender := oneWay(t, nic.Info{MTU: 9000}, 1<<20)
	sender.peer.readBuffer = 4096
	s.run()
	assert.Less(t, time.Duration(s.doneAt), 3*rtt.MinVariance, "virtual time")
}
