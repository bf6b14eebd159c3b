package gnetrun_test

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/panjf2000/gnet/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/libos/gnetrun"
	tp "github.com/duet/duet/libos/internal/testpair"
)

// A drive is a poller that writes what has completed to one connection. Like a
// real one, it interrupts only when armed.
type drive struct {
	conn       gnet.Conn
	completed  chan string
	interrupts chan struct{}
	armed      atomic.Bool
	polls      atomic.Int64
}

func (d *drive) complete(text string) {
	if d.completed <- text; d.armed.Swap(false) {
		d.interrupts <- struct{}{}
	}
}

func (d *drive) Poll() bool {
	d.polls.Add(1)
	select {
	case text := <-d.completed:
		_, _ = d.conn.Write([]byte(text)) // the client notices a failure
		return true
	default:
		return false
	}
}

func (d *drive) Arm() bool {
	d.armed.Store(true)
	return len(d.completed) == 0
}

func (d *drive) Wait() error {
	if _, open := <-d.interrupts; !open {
		return net.ErrClosed
	}
	return nil
}

func (d *drive) isLeftAlone() bool {
	before := d.polls.Load()
	time.Sleep(10 * time.Millisecond)
	return d.polls.Load() == before
}

func serveDrive(t *testing.T, p tp.Pair) (*drive, running, net.Conn) {
	d := &drive{completed: make(chan string, 1), interrupts: make(chan struct{})}
	t.Cleanup(func() { close(d.interrupts) })
	h := &handler{onOpen: func(c gnet.Conn) ([]byte, gnet.Action) {
		d.conn = c
		assert.NoError(t, gnetrun.AddPoller(c.EventLoop(), d))
		return nil, gnet.None
	}}
	r := serve(t, p, h)
	c := r.dial(t)
	tp.Await(t, h.opened)
	return d, r, c
}

func TestAPollerIsServedAwakeAndAsleep(t *testing.T) {
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		d, _, c := serveDrive(t, p)
		for i := range 300 {
			if i%100 == 0 {
				require.Eventually(t, d.isLeftAlone, tp.Patience, tp.Tick, "an idle loop sleeps")
			}
			d.complete("block")
			tp.Expect(t, c, "block")
			expectEcho(t, c, "frame")
		}
	})
}

func TestPollingEndsWithTheServer(t *testing.T) {
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		d, r, _ := serveDrive(t, p)
		require.NoError(t, r.Stop(context.Background()))
		polls := d.polls.Load()
		expectEcho(t, serve(t, p, &handler{}).dial(t), "the loops go on")
		assert.Equal(t, polls, d.polls.Load())
	})
}
