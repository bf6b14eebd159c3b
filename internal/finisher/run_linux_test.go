package finisher_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/internal/finisher"
	"github.com/duet/duet/internal/finisher/connmem"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/ring"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip"
)

const patience = 30 * time.Second

var (
	ours   = []netip.Prefix{netip.MustParsePrefix("198.18.0.1/24")}
	theirs = []netip.Prefix{netip.MustParsePrefix("198.18.0.2/24")}
)

var payload = sync.OnceValue(func() []byte {
	b := make([]byte, 300_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
})

// A host is a stack that the test's goroutine drives. It sends on the last queue, where a finisher does not.
type host struct {
	*tcpip.Stack
	link       nic.Link
	epoch      time.Time
	handedBack int
}

func newHost(config tcpip.Config) *host { return &host{Stack: tcpip.New(config), epoch: time.Now()} }

func (h *host) attach(link nic.Link) {
	h.link = link
	h.Attach(link.Queues()[len(link.Queues())-1], link.Info())
}

func (h *host) turn() {
	var batch [64]nic.Frame
	h.Advance(tcpip.Instant(time.Since(h.epoch)))
	for _, q := range h.link.Queues() {
		n, _ := q.Receive(batch[:])
		for _, frame := range batch[:n] {
			if wire.Ethernet(frame.Data).Dst() == wire.HandBack {
				h.handedBack++
			}
		}
		h.Input(batch[:n])
	}
	h.Output()
	for _, q := range h.link.Queues() {
		_, _ = q.Flush()
	}
}

// A scene is a peer with connections to a program that has died.
type scene struct {
	t       *testing.T
	peer    *host
	conns   []*tcpip.Conn // the peer's, to ports from 1 up
	left    []int
	ourMAC  nic.MAC
	peerMAC nic.MAC
}

func newMemory(t *testing.T) *connmem.Memory {
	m, err := connmem.New()
	require.NoError(t, err)
	t.Cleanup(func() { _ = m.Close() })
	return m
}

// newScene has the program queue some bytes on each connection, the second half as a blob, and send none of them.
func newScene(t *testing.T, sizes ...int) *scene {
	memory := newMemory(t)
	s := &scene{t: t, peer: newHost(tcpip.Config{Addrs: theirs}), left: memory.Descriptors()}
	program := newHost(tcpip.Config{Addrs: ours, Memory: memory})
	t.Cleanup(program.AbortAll)
	program.attach(s.newLink())
	var accepted []*tcpip.Conn
	for i := range sizes {
		l, err := program.Listen(netip.AddrPortFrom(ours[0].Addr(), uint16(1+i)), nil)
		require.NoError(t, err)
		c, err := s.peer.Dial(l.LocalAddr())
		require.NoError(t, err)
		s.until(func() bool {
			program.turn()
			return l.Waiting() > 0
		})
		c.SetReadBuffer(20_000)
		s.conns, accepted = append(s.conns, c), append(accepted, l.Accept())
	}
	for i, c := range accepted {
		_, err := c.Write(payload()[:sizes[i]/2])
		require.NoError(t, err)
		_, err = c.WriteBlob(tcpip.NewBlob(payload()[sizes[i]/2 : sizes[i]]))
		require.NoError(t, err)
	}
	return s
}

// newLink moves the peer to a new link, and returns the other end.
func (s *scene) newLink() nic.Link {
	near, far := ring.Pair(1500, 2)
	s.t.Cleanup(func() { _ = errors.Join(near.Close(), far.Close()) })
	s.peer.attach(far)
	s.ourMAC, s.peerMAC = near.Info().MAC, far.Info().MAC
	return near
}

func (s *scene) until(done func() bool) {
	s.t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(50 * time.Microsecond) {
		require.True(s.t, time.Now().Before(deadline), "it took too long")
		s.peer.turn()
	}
}

// run starts a finisher, and returns what stops it and what waits for its result.
func (s *scene) run(link nic.Link, config finisher.Config, descriptors ...[]int) (stop context.CancelCauseFunc, wait func() error) {
	ctx, stop := context.WithCancelCause(s.t.Context())
	config.Network.Addrs = ours
	result := make(chan error, 1)
	go func() { result <- finisher.Run(ctx, link, config, descriptors...) }()
	return stop, func() error {
		s.until(func() bool { return len(result) > 0 })
		return <-result
	}
}

// drain reads a connection to its end, and closes it.
func (s *scene) drain(index int) (got []byte, err error) {
	buffer := make([]byte, 64<<10)
	s.until(func() bool {
		var n int
		n, err = s.conns[index].Read(buffer)
		got = append(got, buffer[:n]...)
		return err != nil && !errors.Is(err, tcpip.ErrWouldBlock)
	})
	s.conns[index].Close()
	return got, err
}

func (s *scene) expect(index, size int) {
	s.t.Helper()
	got, err := s.drain(index)
	require.Equal(s.t, io.EOF, err)
	require.True(s.t, bytes.Equal(payload()[:size], got), "%d bytes of %d", len(got), size)
}

// A watchedLink counts its flushes, which are the turns of a finisher, and keeps its filter.
type watchedLink struct {
	nic.Link
	flushes atomic.Int64
	broken  atomic.Bool
	filter  atomic.Pointer[nic.Filter]
}

type watchedQueue struct {
	nic.Queue
	link *watchedLink
}

func (l *watchedLink) Queues() []nic.Queue {
	return []nic.Queue{watchedQueue{l.Link.Queues()[0], l}, l.Link.Queues()[1]}
}

func (l *watchedLink) SetFilter(f nic.Filter) error {
	l.filter.Store(&f)
	return nil
}

func (q watchedQueue) Flush() (bool, error) {
	if q.link.flushes.Add(1); q.link.broken.Load() {
		return false, net.ErrClosed
	}
	return q.Queue.Flush()
}

func TestRunFinishesEachStreamAndReportsItsEnd(t *testing.T) {
	s := newScene(t, 0, 300_000, 30_000)
	changes := make(chan func(*tcpip.Stack), 1)
	var ended []uint16
	var lastCalled bool
	var portsAtLast []uint16
	link := &watchedLink{Link: s.newLink()}
	_, wait := s.run(link, finisher.Config{
		Changes: changes,
		Ended:   func(local, _ netip.AddrPort) { ended = append(ended, local.Port()) },
		Last:    func(stack *tcpip.Stack) { lastCalled, portsAtLast = true, stack.AdoptedPorts() },
	}, s.left)
	inUse := func(want ...uint16) {
		s.until(func() bool {
			ports := make(chan []uint16, 1)
			changes <- func(stack *tcpip.Stack) { ports <- stack.AdoptedPorts() }
			return assert.ObjectsAreEqual(want, <-ports)
		})
	}
	inUse(1, 2, 3)
	assert.Equal(t, []netip.Addr{ours[0].Addr()}, link.filter.Load().Addrs)
	s.expect(0, 0)
	inUse(2, 3)
	s.expect(2, 30_000)
	inUse(2)
	s.expect(1, 300_000)
	require.NoError(t, wait())
	assert.Empty(t, portsAtLast)
	assert.Equal(t, []uint16{1, 3, 2}, ended)
	assert.True(t, lastCalled)
	s.until(func() bool { return s.peer.Stats().Conns == 0 })
}

func TestRunSleepsWhileItWaitsForAPeer(t *testing.T) {
	s := newScene(t, 0)
	link := &watchedLink{Link: s.newLink()}
	_, wait := s.run(link, finisher.Config{}, s.left)
	s.until(s.conns[0].Ended)
	s.peer.turn()
	before := link.flushes.Load()
	time.Sleep(200 * time.Millisecond)
	assert.Less(t, link.flushes.Load()-before, int64(20))
	s.expect(0, 0)
	require.NoError(t, wait())
}

func TestStreamsPassToAnotherRun(t *testing.T) {
	for _, cause := range []error{finisher.ErrHandOn, net.ErrClosed} {
		s, memory := newScene(t, 300_000, 100_000), newMemory(t)
		link := &watchedLink{Link: s.newLink()}
		stop, wait := s.run(link, finisher.Config{Memory: memory}, s.left)
		s.until(func() bool { return s.conns[0].Buffered() > 0 })
		if errors.Is(cause, finisher.ErrHandOn) {
			stop(cause)
		} else {
			link.broken.Store(true)
		}
		require.ErrorIs(t, wait(), cause)
		for range 3 {
			runtime.GC() // it must not free the blobs
		}
		_, wait = s.run(s.newLink(), finisher.Config{}, memory.Descriptors())
		s.expect(0, 300_000)
		s.expect(1, 100_000)
		require.NoError(t, wait())
	}
}

func TestAnyOtherStopResetsTheStreams(t *testing.T) {
	s := newScene(t, 300_000)
	stop, wait := s.run(s.newLink(), finisher.Config{}, s.left)
	s.until(func() bool { return s.conns[0].Buffered() > 0 })
	stop(nil)
	require.ErrorIs(t, wait(), context.Canceled)
	_, err := s.drain(0)
	assert.ErrorIs(t, err, syscall.ECONNRESET)
}

func TestOnTheHostsAddressesTheKernelIsAskedForNeighbours(t *testing.T) {
	s := newScene(t, 30_000)
	link, changes := s.newLink(), make(chan func(*tcpip.Stack), 100)
	_, wait := s.run(link, finisher.Config{Role: tcpip.RoleKernelClient, Changes: changes, Solicit: func(addr netip.Addr) {
		changes <- func(stack *tcpip.Stack) { stack.SetNeighbour(addr, s.peerMAC) }
	}}, s.left)
	s.peer.SetNeighbour(ours[0].Addr(), s.ourMAC)
	s.expect(0, 30_000)
	require.NoError(t, wait())
}

func TestAClientThatStaysTakesMoreStreamsAndHandsBackOthers(t *testing.T) {
	s := newScene(t, 30_000, 30_000)
	changes := make(chan func(*tcpip.Stack), 1)
	stop, wait := s.run(s.newLink(), finisher.Config{Role: tcpip.RoleClient, Stay: true, Changes: changes})
	streams, err := connmem.Read(s.left, 0)
	require.NoError(t, err)
	changes <- func(stack *tcpip.Stack) {
		for _, stream := range streams {
			stack.Adopt(stream)
		}
		stack.AbortOn(func(port uint16) bool { return port == 2 })
	}
	s.expect(0, 30_000)
	_, err = s.drain(1)
	require.ErrorIs(t, err, syscall.ECONNRESET)
	before := s.peer.handedBack
	_, err = s.peer.Dial(netip.AddrPortFrom(ours[0].Addr(), 9))
	require.NoError(t, err)
	s.until(func() bool { return s.peer.handedBack > before })
	stop(nil)
	require.ErrorIs(t, wait(), context.Canceled)
}

func TestRecordsThatAreUnreadableOrRepeatedDoNotStopTheRest(t *testing.T) {
	s := newScene(t, 30_000, 30_000)
	_, wait := s.run(s.newLink(), finisher.Config{}, []int{-1}, s.left, s.left)
	s.expect(0, 30_000)
	s.expect(1, 30_000)
	require.ErrorContains(t, wait(), "not sealed memory")
}

func TestTheProgramsMTUsApply(t *testing.T) {
	const size, mtu = 300_000, 1280
	for _, network := range []netconf.Network{{MTU4: mtu}, {MTU6: mtu}} {
		s := newScene(t, size)
		var sent tcpip.Stats
		_, wait := s.run(withoutOffloads{s.newLink()}, finisher.Config{Network: network, Last: func(stack *tcpip.Stack) { sent = stack.Stats() }}, s.left)
		s.expect(0, size)
		require.NoError(t, wait())
		assert.LessOrEqual(t, sent.SentBytes/sent.SentFrames, uint64(nic.HeaderLen+mtu))
	}
}

type withoutOffloads struct{ nic.Link }

func (l withoutOffloads) Info() nic.Info {
	return nic.Info{MAC: l.Link.Info().MAC, MTU: l.Link.Info().MTU}
}
