package tcpip

import (
	"bytes"
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/finisher/connmem"
	"github.com/duet/duet/nic"
)

var killSeeds = flag.Uint64("kills", 150, "how many seeds to kill a stack with")

// noiseBlob is the stream of streamAt as one shared blob.
var noiseBlob = sync.OnceValue(func() Blob { return NewBlob(noise()) })

func newMemory(t testing.TB) *connmem.Memory {
	m, err := connmem.New()
	require.NoError(t, err)
	t.Cleanup(func() { _ = m.Close() })
	return m
}

// A stage is a peer on a lossy wire, and one process after another at the other end.
type stage struct {
	t        *testing.T
	random   *rand.Rand
	now      Instant
	loss     float64
	delay    time.Duration
	link     nic.Info
	ours     netip.Prefix
	theirs   netip.Prefix
	peer     *Stack
	up, down lossyWire // to the process, and from it

	process *Stack // nil while there is none
	memory  *connmem.Memory
	born    Instant // each process has a clock of its own
	flows   []*stageFlow
}

type lossyWire struct {
	*stage
	frames []timedFrame
}

type timedFrame struct {
	at   Instant
	data []byte
}

func (w *lossyWire) Stage(size int, _ nic.Offload) []byte {
	frame := make([]byte, size)
	if w.random.Float64() >= w.loss {
		w.frames = append(w.frames, timedFrame{w.now.Add(w.delay), frame})
	}
	return frame
}

func (w *lossyWire) deliver(to *Stack) {
	for len(w.frames) > 0 && w.frames[0].at <= w.now {
		if to != nil {
			to.Input([]nic.Frame{{Data: w.frames[0].data, Checksum: nic.ChecksumGood}})
		}
		w.frames = w.frames[1:]
	}
}

func (w *lossyWire) next() Instant {
	if len(w.frames) == 0 {
		return Never
	}
	return w.frames[0].at
}

// A stageFlow is a connection on which the process writes the stream of streamAt.
type stageFlow struct {
	ours, theirs  *Conn
	origin        int
	written, read int
	readsFrom     Instant
	keepsOpen     bool  // the peer never sends its FIN
	end           error // as the peer saw it
	endedAt       Instant
}

func newStage(t *testing.T, seed uint64, ipv6 bool) *stage {
	s := &stage{t: t, random: rand.New(rand.NewPCG(seed, 14)), delay: 50 * time.Microsecond, link: nic.Info{MTU: 1500, Checksum: true}}
	s.up.stage, s.down.stage = s, s
	s.ours, s.theirs = netip.PrefixFrom(ourAddr, 24), netip.PrefixFrom(peerAddr, 24)
	if ipv6 {
		s.ours, s.theirs = netip.MustParsePrefix("2001:db8::1/64"), netip.MustParsePrefix("2001:db8::2/64")
	}
	s.peer = New(Config{Addrs: []netip.Prefix{s.theirs}, Role: RoleDedicated, Seed: [32]byte{1}})
	link := s.link
	link.MAC = peerMAC
	s.peer.Attach(&s.up, link)
	return s
}

// start begins a process, whose clock is at zero.
func (s *stage) start(config Config, mac nic.MAC) {
	if config.Memory == nil {
		config.Memory = newMemory(s.t)
	}
	config.Role, config.Seed = cmp.Or(config.Role, RoleDedicated), [32]byte{byte(s.random.Uint32())}
	s.process, s.memory, s.born = New(config), config.Memory, s.now
	link := s.link
	link.MAC = mac
	s.process.Attach(&s.down, link)
}

func (s *stage) startProgram(config Config) *Listener {
	config.Addrs = []netip.Prefix{s.ours}
	s.start(config, ourMAC)
	l, err := s.process.Listen(wildcard(80), nil)
	require.NoError(s.t, err)
	return l
}

// kill ends the process, and returns what it leaves.
func (s *stage) kill() []*connmem.Stream {
	streams, err := connmem.Read(s.memory.Descriptors(), 0)
	require.NoError(s.t, err)
	dead := s.process
	s.t.Cleanup(func() { dead.Stats() }) // a real death runs no collector
	s.process = nil
	return streams
}

func (s *stage) adopt(streams []*connmem.Stream) {
	for _, stream := range streams {
		require.True(s.t, s.process.Adopt(stream))
	}
}

// finish has a finisher take the place of the process.
func (s *stage) finish() {
	streams := s.kill()
	s.start(Config{Addrs: []netip.Prefix{s.ours}}, ourMAC)
	s.adopt(streams)
}

func (s *stage) dial() *stageFlow {
	c, err := s.peer.Dial(netip.AddrPortFrom(s.ours.Addr(), 80))
	require.NoError(s.t, err)
	c.SetKeepAlive(KeepAlive{})
	f := &stageFlow{theirs: c, origin: s.random.IntN(1 << 19)}
	s.flows = append(s.flows, f)
	return f
}

func (s *stage) connect(l *Listener) *stageFlow {
	f := s.dial()
	s.runUntil(time.Minute, func() bool { return l.Waiting() > 0 })
	f.ours = l.Accept()
	require.NotNil(s.t, f.ours)
	return f
}

func (f *stageFlow) write(n int, asBlob bool) {
	piece, at := streamAt(f.origin+f.written, n), (f.origin+f.written)%len(noise())
	if asBlob {
		n, _ = f.ours.WriteBlob(noiseBlob().Slice(at, at+len(piece)))
	} else {
		n, _ = f.ours.Write(piece)
	}
	f.written += n
}

var stageScratch [64 << 10]byte

func (s *stage) readAll(f *stageFlow) {
	for f.end == nil && s.now >= f.readsFrom {
		want := streamAt(f.origin+f.read, len(stageScratch))
		n, err := f.theirs.Read(stageScratch[:len(want)])
		if !bytes.Equal(want[:n], stageScratch[:n]) {
			require.Failf(s.t, "a wrong byte", "among %d at %d", n, f.read)
		}
		f.read += n
		if errors.Is(err, ErrWouldBlock) {
			return
		}
		f.end, f.endedAt = err, s.now
		if err != nil && !f.keepsOpen {
			f.theirs.Close()
		}
	}
}

// runUntil goes from event to event until done holds, for at most a while.
func (s *stage) runUntil(while time.Duration, done func() bool) {
	for deadline := s.now.Add(while); ; {
		s.peer.Advance(s.now)
		s.down.deliver(s.peer)
		next := deadline
		for _, f := range s.flows {
			if s.readAll(f); f.readsFrom > s.now {
				next = min(next, f.readsFrom)
			}
		}
		s.peer.Output()
		if p := s.process; p == nil {
			s.up.deliver(nil)
		} else {
			p.Advance(s.now - s.born)
			s.up.deliver(p)
			for p.Output() == Busy {
			}
			p.Flushed()
			requireInvariants(s.t, p)
			next = min(next, min(p.NextTimer(), deadline)+s.born)
		}
		if done() || s.now >= deadline {
			return
		}
		s.now = max(s.now, min(next, s.peer.NextTimer(), s.up.next(), s.down.next()))
	}
}

func (s *stage) run(while time.Duration) { s.runUntil(while, func() bool { return false }) }

func (s *stage) runToEnd() {
	s.runUntil(time.Hour, func() bool { return s.process.Stats().Adopted == 0 })
	require.Zero(s.t, s.process.Stats().Adopted)
	s.process = nil // a finisher leaves at once
	s.runUntil(time.Minute, func() bool { return !slices.ContainsFunc(s.flows, func(f *stageFlow) bool { return f.end == nil }) })
}

func (s *stage) requireWhole(f *stageFlow) {
	s.t.Helper()
	require.Equal(s.t, io.EOF, f.end)
	require.Equal(s.t, f.written, f.read)
}

func (s *stage) requireReset(f *stageFlow) {
	s.t.Helper()
	require.ErrorIs(s.t, f.end, syscall.ECONNRESET)
}

func TestStreamsOutliveAStackKilledAtRandom(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*killSeeds; seed++ {
		if !t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { killAtRandom(t, seed) }) {
			t.Fatalf("repeat with: go test ./tcpip -run KilledAtRandom -seed %d -kills 1", seed)
		}
	}
}

func killAtRandom(t *testing.T, seed uint64) {
	s := newStage(t, seed, seed%3 == 0)
	r := s.random
	s.delay, s.link.Segmentation = oneOf(r, 20*time.Microsecond, time.Millisecond, 20*time.Millisecond), r.IntN(2) == 0
	l := s.startProgram(Config{Budget: oneOf(r, 0, 0, 300_000)})
	s.run(oneOf(r, 0, time.Hour)) // so that its clock is far from its successors'
	for range 1 + r.IntN(6) {
		f := s.connect(l)
		f.readsFrom = s.now.Add(oneOf(r, 0, 0, 50*time.Millisecond, 3*time.Second))
	}
	s.loss = oneOf(r, 0, 0.02, 0.02, 0.1)
	closed, reset := map[*stageFlow]bool{}, map[*stageFlow]bool{}
	for range r.IntN(80) {
		f := s.flows[r.IntN(len(s.flows))]
		switch op := r.IntN(40); {
		case closed[f]:
		case op == 0:
			f.ours.Close()
			closed[f] = true
		case op == 1:
			require.NoError(t, f.ours.CloseWrite())
			closed[f] = true
		case op == 2 && f.theirs.State() == Established:
			require.NoError(t, f.theirs.CloseWrite())
		case op < 7 && f.theirs.State() == Established: // a request, which is left unread now and then
			_, _ = f.theirs.Write([]byte("request"))
			s.runUntil(time.Hour, func() bool { return f.ours.Buffered() > 0 })
			if op == 3 {
				reset[f], closed[f] = true, true
			} else {
				_, _ = f.ours.Read(make([]byte, 100))
			}
		case op < 30:
			f.write(1+r.IntN(oneOf(r, 100, 5000, 5000, 300_000)), r.IntN(2) == 0)
		default:
			s.run(time.Duration(r.Int64N(int64(4 * s.delay))))
		}
	}
	for generation := range 1 + r.IntN(3) {
		if generation > 0 {
			s.run(time.Duration(r.Int64N(int64(8 * s.delay))))
			s.process.LoadAdopted()
		}
		streams := s.kill()
		s.run(oneOf(r, 0, time.Millisecond, 300*time.Millisecond))
		config, mac := Config{Addrs: []netip.Prefix{s.ours}}, ourMAC
		switch r.IntN(4) {
		case 0:
			config.Addrs = nil
		case 1:
			config.Addrs, mac = []netip.Prefix{netip.MustParsePrefix("198.19.0.9/24")}, nic.MAC{2, 5: byte(9 + generation)}
		}
		s.start(config, mac)
		s.adopt(streams)
	}
	last := s.process
	s.runToEnd()
	for _, f := range s.flows {
		if reset[f] {
			s.requireReset(f)
		} else {
			s.requireWhole(f)
		}
	}
	require.Zero(t, last.Stats().BufferBytes)
	s.process = last
	require.Empty(t, s.kill(), "no record is left")
}
