package nvmetest

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nvme"
)

// A loop uses a queue as an event loop does: another goroutine is always in Wait.
type loop struct {
	*nvme.Queue
	woken chan struct{}
	ended chan error
}

func newLoop(q *nvme.Queue) loop {
	l := loop{q, make(chan struct{}, 1), make(chan error, 1)}
	go func() {
		for {
			if err := q.Wait(); err != nil {
				l.ended <- err
				return
			}
			select {
			case l.woken <- struct{}{}:
			default:
			}
		}
	}()
	return l
}

// run submits c after Arm, and returns its outcome.
func (l loop) run(t *testing.T, c nvme.Command) error {
	t.Helper()
	var done [1]nvme.Completion
	armed := l.Arm()
	submit(t, l.Queue, c)
	for n := 0; n == 0; armed = n == 0 && l.Arm() {
		if armed {
			within(t, l.woken, "Wait")
		}
		n = l.Poll(done[:])
	}
	return done[0].Err
}

// fallAsleep returns once an Arm of the idle queue has not fired for a while.
func (l loop) fallAsleep(t *testing.T) {
	t.Helper()
	const mostWakes = 100 // a few are left over from earlier Arms
	for range mostWakes {
		require.True(t, l.Arm(), "an idle queue has work")
		select {
		case <-l.woken:
		case <-time.After(20 * time.Millisecond):
			return
		}
	}
	require.FailNow(t, "an idle queue keeps its loop awake")
}

func testWaiting(t *testing.T, target Target) {
	dev := target.open(t)
	l, b := newLoop(newQueue(t, dev)), alloc(t, dev, dev.BlockSize())
	for i := range target.scale(200) {
		c := nvme.Command{Op: nvme.Read, Data: b, Length: int64(len(b))}
		if i%25 == 0 {
			c.Op = nvme.Discard
		}
		if i%100 == 1 {
			l.fallAsleep(t)
		}
		require.NoError(t, l.run(t, c))
	}
	require.NoError(t, dev.Close())
	assert.ErrorIs(t, within(t, l.ended, "Wait after Close"), os.ErrClosed)
	assert.ErrorIs(t, l.Wait(), os.ErrClosed)
}
