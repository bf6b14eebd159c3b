package tcpip

import (
	"cmp"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/tcpip/internal/clock"
	"github.com/duet/duet/tcpip/internal/ip"
)

// checkInvariants says what is wrong with a connection between turns, if anything is.
func checkInvariants(c *Conn) error {
	queue, flight := c.snd.Queue(), c.snd.Flight()
	ring, _ := queue.Memory()
	deadline := min(flight.TimeoutAt(), flight.AlarmAt(), c.snd.PaceAt(), c.rcv.AckAt(), c.closeAt, c.keepAliveAt())
	switch {
	case c.state == Closed:
		return errors.New("closed, yet in the table")
	case flight.Max().Since(flight.Una()) > queue.Len()+1:
		return errors.New("more was sent than written")
	case (queue.Len() > 0 || c.state.Draining() || c.state.Opening()) && flight.TimeoutAt() == Never && !c.queued && !awaitsNeighbour(c):
		return errors.New("nothing will send what is queued")
	case c.rcv.AckDue() && !c.queued:
		return errors.New("nothing will send the ACK")
	case deadline != Never && !c.queued && !firesBy(&c.timer, max(deadline, c.stack.clock.Now())):
		return errors.New("the timer will miss a deadline")
	case queue.Len() == 0 && (ring != nil || queue.HasBlobs()):
		return errors.New("an empty queue holds memory")
	}
	return cmp.Or(flight.Check(), c.rcv.Check())
}

// firesBy reports whether a timer is set to fire no more than one tick of the wheel after when.
func firesBy(timer *clock.Timer, when Instant) bool {
	const tickShift = 20
	return timer.Running() && *field[uint64](timer, "tick") <= uint64(when)>>tickShift+1
}

func awaitsNeighbour(c *Conn) bool {
	return !c.path.Loops() && slices.Contains(*field[[]ip.Waiter](&c.path, "hop.waiters"), ip.Waiter(c.adoptee()))
}

func requireInvariants(t testing.TB, s *Stack) {
	for _, c := range s.conns.byKey {
		if err := checkInvariants(c); err != nil {
			require.NoError(t, err, "%v from %v to %v at %d", c.state, c.LocalAddr(), c.RemoteAddr(), s.clock.Now())
		}
	}
}

// requireEmpty checks that a stack which has run out of timers holds nothing.
func requireEmpty(t testing.TB, s *Stack) {
	t.Helper()
	require.Zero(t, gauges(s))
	require.Zero(t, spareBytes(s))
	require.Equal(t, Never, s.NextTimer())
	require.False(t, s.HasOutput())
	require.Zero(t, s.ip.Neighbours.QueuedBytes())
	for _, classes := range []string{"classes", "shared"} {
		for _, class := range private(&s.pool, classes).Seq2() {
			require.Zero(t, class.FieldByName("free").Len())
		}
	}
	for _, l := range s.listeners.byAddr {
		require.Zero(t, l.halfOpen)
	}
}

// gauges returns a stack's figures without the counters.
func gauges(s *Stack) Stats {
	all := s.Stats()
	return Stats{Conns: all.Conns, TimeWait: all.TimeWait, Closing: all.Closing, HalfOpen: all.HalfOpen, Orphans: all.Orphans, BufferBytes: all.BufferBytes}
}
