package tcpip

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// brokenInvariant names what is wrong with a connection between turns, if anything is.
func brokenInvariant(c *Conn) string {
	snd, rcv := &c.snd, &c.rcv
	deadline := min(snd.deadline, c.recovery.alarmAt, c.paceDeadline(), rcv.ackAt, c.closeAt, c.keepAliveAt())
	switch {
	case c.state == Closed:
		return "closed, yet in the table"
	case snd.nxt.before(snd.una) || snd.max.before(snd.nxt):
		return "una, nxt and max are out of order"
	case snd.max.since(snd.una) > snd.data.length+1:
		return "more was sent than written"
	case (snd.data.length > 0 || c.state.Draining() || c.state.Opening()) && snd.deadline == Never && !c.queued && !slices.Contains(c.path.hop.allWaiters(), c):
		return "nothing will send what is queued"
	case rcv.ackDue && !c.queued:
		return "nothing will send the ACK"
	case deadline != Never && !c.queued && (!c.timer.running() || c.timer.tick > uint64(max(deadline, c.stack.now))>>tickShift+1):
		return "the timer will miss a deadline"
	case rcv.data.length > int(rcv.data.extent) || int(rcv.data.extent) > len(rcv.data.ring):
		return "the receive buffer overflows"
	case rcv.early != nil && len(rcv.early.runs) == 0 && !rcv.early.hasFin:
		return "an empty record of holes is kept"
	case rcv.data.extent == 0 && rcv.data.ring != nil, snd.data.length == 0 && (snd.data.own.ring != nil || snd.data.loans != nil):
		return "an empty queue holds memory"
	case len(rcv.early.all()) > 0 && !rcv.early.runs[0].start.after(rcv.nxt):
		return "data in order waits for reassembly"
	}
	return brokenScoreboard(c)
}

func (n *neighbour) allWaiters() []*Conn {
	if n == nil {
		return nil
	}
	return n.waiters
}

func brokenScoreboard(c *Conn) string {
	b := c.recovery.board
	if b == nil {
		return ""
	}
	at, bytes := c.snd.una, [lost + 1]int{}
	for _, s := range b.spans {
		if s.start != at || s.len() <= 0 {
			return "the scoreboard has a gap"
		}
		at, bytes[s.fate] = s.end, bytes[s.fate]+s.len()
	}
	switch {
	case at != c.snd.nxt || at == c.snd.una:
		return "the scoreboard is not what is outstanding"
	case bytes[sacked] != b.sacked || bytes[lost] != b.lost:
		return "the scoreboard's sums are wrong"
	case len(b.spans) > maxSpans:
		return "the scoreboard overflows"
	}
	return ""
}

func requireInvariants(t testing.TB, s *Stack) {
	for _, c := range s.conns {
		if broken := brokenInvariant(c); broken != "" {
			require.Failf(t, broken, "%v from %v to %v at %d", c.state, c.LocalAddr(), c.RemoteAddr(), s.now)
		}
	}
}

// requireEmpty checks that a stack which has run out of timers holds nothing.
func requireEmpty(t testing.TB, s *Stack) {
	t.Helper()
	require.Zero(t, gauges(s))
	require.Zero(t, s.pool.spare)
	require.Equal(t, Never, s.NextTimer())
	require.False(t, s.HasOutput())
	require.Zero(t, s.neighbours.parkedBytes)
	for _, class := range slices.Concat(s.pool.classes[:], s.pool.shared[:]) {
		require.Empty(t, class.free)
	}
	for _, l := range s.listeners {
		require.Zero(t, l.halfOpen)
	}
}

// gauges returns a stack's figures without the counters.
func gauges(s *Stack) Stats {
	all := s.Stats()
	return Stats{Conns: all.Conns, TimeWait: all.TimeWait, Closing: all.Closing, HalfOpen: all.HalfOpen, Orphans: all.Orphans, BufferBytes: all.BufferBytes}
}
