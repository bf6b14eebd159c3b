package libos_test

import (
	"net"
	"runtime"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/libos"
	tp "github.com/duet/duet/libos/internal/testpair"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/ring"
)

// A meteredQueue counts its loop's turns, and loses frames.
type meteredQueue struct {
	nic.Queue
	turns     atomic.Int64
	loseEvery atomic.Int64
	seen      int64
}

func (q *meteredQueue) Receive(batch []nic.Frame) (int, error) {
	q.turns.Add(1)
	n, err := q.Queue.Receive(batch)
	return len(slices.DeleteFunc(batch[:n], func(nic.Frame) bool {
		q.seen++
		every := q.loseEvery.Load()
		return every > 0 && q.seen%every == 0
	})), err
}

// meteredPair meters the server's end.
func meteredPair(t *testing.T) (tp.Pair, *meteredQueue) {
	server, client := ring.Pair(tp.MTU, 1)
	meter := &meteredQueue{Queue: server.Queues()[0]}
	return tp.Join(t, tp.Wrap(server, func(int, nic.Queue) nic.Queue { return meter }), client), meter
}

func TestIdleStackMakesNoTurns(t *testing.T) {
	t.Parallel()
	p, meter := meteredPair(t)
	client, server := p.Connect(t)
	tp.Send(t, client, "a")
	tp.Expect(t, server, "a")
	go func() { _ = readByte(server) }()
	assert.Eventually(t, func() bool {
		before := meter.turns.Load()
		time.Sleep(500 * time.Millisecond)
		return meter.turns.Load() == before
	}, tp.Patience/2, tp.Tick)
}

func TestTransferSurvivesLoss(t *testing.T) {
	t.Parallel()
	p, meter := meteredPair(t)
	client, server := p.Connect(t)
	meter.loseEvery.Store(20)
	data := tp.Noise(2 << 20)
	go func() {
		_, _ = client.Write(data) // the reader notices a failure
		_ = client.Close()
	}()
	tp.ExpectToEOF(t, server, data)
}

// The loop is asleep during the write, so the writer has to set its alarm.
func TestSleepingLoopRetransmits(t *testing.T) {
	t.Parallel()
	p, meter := meteredPair(t)
	client, server := p.Connect(t)
	letBlock()
	meter.loseEvery.Store(1)
	tp.Send(t, client, "a")
	letBlock()
	meter.loseEvery.Store(0)
	require.NoError(t, server.SetReadDeadline(time.Now().Add(10*time.Second)), "before keep-alive wakes the loop")
	tp.Expect(t, server, "a")
}

func TestKeepAliveFindsAVanishedPeer(t *testing.T) {
	t.Parallel()
	p, meter := meteredPair(t)
	client, _ := p.Connect(t)
	meter.loseEvery.Store(1)
	require.NoError(t, client.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: time.Second, Interval: time.Second, Count: 1}))
	requireOpError(t, readByte(client), "read", syscall.ETIMEDOUT)
}

// A floodedQueue always has a frame of no use to anyone.
type floodedQueue struct {
	nic.Queue
	stop *atomic.Bool
}

func (q floodedQueue) Receive(batch []nic.Frame) (int, error) {
	n, err := q.Queue.Receive(batch)
	if n == 0 && !q.stop.Load() {
		batch[0], n = nic.Frame{}, 1
	}
	return n, err
}

func TestFloodDoesNotLockTheApplicationOut(t *testing.T) {
	var stop atomic.Bool
	defer stop.Store(true)
	server, client := ring.Pair(tp.MTU, 1)
	p := tp.Join(t, tp.Wrap(server, func(_ int, q nic.Queue) nic.Queue { return floodedQueue{q, &stop} }), client)
	near, far := p.Connect(t)
	for range 20 {
		tp.Send(t, far, "a")
		tp.Expect(t, near, "a")
	}
}

func TestBusyLoopLetsKernelSocketsRun(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	link, _ := ring.Pair(tp.MTU, 1)
	st := tp.Open(t, libos.Config{Device: link, Addr: tp.ServerHost + "/24", Poll: "busy"})
	for _, host := range []string{"127.0.0.1", tp.ServerHost} {
		p := tp.Pair{Server: st, Client: st, Host: host}
		ln := p.Listen(t)
		go serveEcho(ln)
		assert.NoError(t, echo(p.Dial(t, "tcp", ln.Addr().String()), []byte("a")))
	}
}
