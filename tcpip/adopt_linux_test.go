package tcpip

import (
	"io"
	"net/netip"
	"runtime"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/finisher/connmem"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/buffer"
	"github.com/duet/duet/tcpip/internal/congestion"
)

func (s *stage) ask(f *stageFlow) {
	_, err := f.theirs.Write([]byte("request"))
	require.NoError(s.t, err)
	s.runUntil(time.Second, func() bool { return f.ours.Buffered() > 0 })
}

func TestAdoptedStreamsEndAsOnLinux(t *testing.T) {
	read := func(f *stageFlow) { _, _ = f.ours.Read(make([]byte, 100)) }
	for name, c := range map[string]struct {
		before func(*stage, *stageFlow)
		end    error
	}{
		"idle":            {func(*stage, *stageFlow) {}, io.EOF},
		"queued":          {func(_ *stage, f *stageFlow) { f.write(300_000, false) }, io.EOF},
		"closed, unsent":  {func(_ *stage, f *stageFlow) { f.write(300_000, true); f.ours.Close() }, io.EOF},
		"unread":          {func(s *stage, f *stageFlow) { s.ask(f); f.write(1000, false) }, syscall.ECONNRESET},
		"partly read":     {func(s *stage, f *stageFlow) { s.ask(f); _, _ = f.ours.Read(make([]byte, 1)) }, syscall.ECONNRESET},
		"linger of zero":  {func(_ *stage, f *stageFlow) { f.ours.SetResetOnExit(true) }, syscall.ECONNRESET},
		"linger restored": {func(_ *stage, f *stageFlow) { f.ours.SetResetOnExit(true); f.ours.SetResetOnExit(false) }, io.EOF},
		"answered, and the request not acknowledged": {func(s *stage, f *stageFlow) {
			s.ask(f)
			s.down.frames = nil
			read(f)
			f.write(1000, false)
			f.readsFrom = s.now.Add(time.Second)
			s.loss = 1
			s.run(300 * time.Millisecond)
			s.loss = 0
			s.up.frames = nil
		}, io.EOF},
		"a request after the end": {func(_ *stage, f *stageFlow) {
			f.write(300_000, false)
			_, _ = f.theirs.Write([]byte("request"))
		}, syscall.ECONNRESET},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStage(t, 1, false)
			f := s.connect(s.startProgram(Config{}))
			c.before(s, f)
			s.finish()
			s.runToEnd()
			require.ErrorIs(t, f.end, c.end)
			if f.written < congestion.InitialWindow(536) || c.end == io.EOF { //nolint:errorlint // it is the table's own
				assert.Equal(t, f.written, f.read)
			}
		})
	}
}

func TestConnectionsThatWereNeverAcceptedAreReset(t *testing.T) {
	s := newStage(t, 1, false)
	l := s.startProgram(Config{})
	waiting := s.dial()
	s.run(time.Second)
	require.Equal(t, 1, l.Waiting())
	halfOpen := s.dial()
	s.runUntil(time.Second, func() bool { return halfOpen.theirs.State() == Established })
	s.up.frames = nil
	_, err := s.peer.Listen(wildcard(9), nil)
	require.NoError(t, err)
	_, err = s.process.Dial(netip.AddrPortFrom(peerAddr, 9))
	require.NoError(t, err)
	s.runUntil(time.Second, func() bool { return s.peer.Stats().HalfOpen == 1 })
	s.finish()
	s.runToEnd()
	s.requireReset(waiting)
	s.requireReset(halfOpen)
	assert.Zero(t, s.peer.Stats().Conns)
}

func TestAResetFindsAPeerThatIsFarAhead(t *testing.T) {
	for _, lost := range []int{0, 1, 3} {
		s := newStage(t, 1, false)
		f := s.connect(s.startProgram(Config{}))
		f.ours.SetResetOnExit(true)
		for range 10 { // opens the congestion window
			f.write(300_000, false)
			s.run(10 * time.Millisecond)
		}
		f.write(100_000, false)
		s.run(s.delay)
		s.up.frames = nil
		require.Greater(t, f.theirs.rcv.Next().Since(f.ours.snd.Flight().Una()), 50_000)
		s.finish()
		s.process.SetNeighbour(peerAddr, peerMAC)
		killed := s.now
		s.loss = 1
		s.run(time.Duration(lost) * quickDelay)
		s.loss = 0
		s.runToEnd()
		s.requireReset(f)
		assert.Less(t, f.endedAt.Since(killed), 100*time.Millisecond, "virtual time")
	}
}

func TestIdlePeersHearSoonBesideFullQueuesAndLoss(t *testing.T) {
	var slowest time.Duration
	for seed := range uint64(4) {
		s := newStage(t, seed, seed%2 == 0)
		l := s.startProgram(Config{})
		for range scaled(2000) {
			s.dial()
		}
		var idle []*stageFlow
		for s.run(10 * time.Second); l.Waiting() > 0; {
			c := l.Accept()
			for i, f := range s.flows {
				if f.theirs.localPort != c.remotePort {
					continue
				}
				f.ours = c
				if i%4 == 0 {
					f.readsFrom = Never
					f.write(200_000, true)
				} else {
					f.ours.SetResetOnExit(i%4 == 1)
					idle = append(idle, f)
				}
			}
		}
		require.Len(t, idle, scaled(1500))
		s.loss = 0.02
		s.finish()
		killed := s.now
		s.run(100 * time.Millisecond)
		for _, f := range idle {
			require.Error(t, f.end)
			slowest = max(slowest, f.endedAt.Since(killed))
		}
	}
	t.Logf("the last heard after %v of virtual time", slowest)
}

func TestQueuesAreCopiedInStepsAfterTheIdleAreServed(t *testing.T) {
	s := newStage(t, 1, false)
	l := s.startProgram(Config{})
	for range 40 {
		s.connect(l)
	}
	for i, f := range s.flows {
		if i%2 == 0 {
			f.write(200_000, false)
		}
	}
	s.finish()
	s.process.SetNeighbour(peerAddr, peerMAC)
	s.down.frames = nil
	require.Equal(t, Busy, s.process.Output())
	for _, frame := range s.down.frames[:20] {
		assert.True(t, wire.TCP(frame.data[transportStart:]).Flags().Has(wire.FIN))
	}
	assert.LessOrEqual(t, s.process.Stats().BufferBytes, 2*loadStep)
	s.runToEnd()
	for _, f := range s.flows {
		s.requireWhole(f)
	}
}

func TestConnectionsThatQueueOneBlobShareOneCopy(t *testing.T) {
	s := newStage(t, 1, false)
	l := s.startProgram(Config{})
	for range 100 {
		s.connect(l)
	}
	for _, f := range s.flows {
		f.write(300_000, true)
	}
	s.finish()
	before := connmem.ResidentBlobs()
	s.process.LoadAdopted()
	assert.Less(t, connmem.ResidentBlobs()-before, 2*len(noise()))
	assert.Less(t, s.process.Stats().BufferBytes, 1<<20)
	runtime.GC()
	s.runToEnd()
	for _, f := range s.flows {
		s.requireWhole(f)
	}
}

func TestAdoptedTimestampsPassOnesThatRanAhead(t *testing.T) {
	s := newStage(t, 1, false)
	f := s.connect(s.startProgram(Config{}))
	for range 5000 {
		f.ours.stamps.Fresh(f.ours.stack.clock.Now())
		(*connTimer)(f.ours).Expire() // records the jump
	}
	f.write(10, false)
	s.run(time.Millisecond)
	s.finish()
	s.run(time.Millisecond)
	s.requireWhole(f)
}

func TestAPeerThatNeverReadsIsResetAtTheOrphansBound(t *testing.T) {
	for name, successorEvery := range map[string]time.Duration{"by one finisher": time.Hour, "however often it is handed on": time.Minute} {
		s := newStage(t, 1, false)
		f := s.connect(s.startProgram(Config{}))
		f.readsFrom = Never
		f.theirs.SetReadBuffer(buffer.MinLimit)
		f.write(300_000, false)
		s.run(time.Second)
		killed, ended := s.now, func() bool { return f.theirs.State() == Closed }
		for !ended() && s.now.Since(killed) < time.Hour {
			s.finish()
			s.runUntil(successorEvery, ended)
		}
		t.Logf("%s: after %v", name, s.now.Since(killed))
		assert.ErrorIs(t, f.theirs.Err(), syscall.ECONNRESET)
		assert.InDelta(t, 11, s.now.Since(killed).Minutes(), 6, name)
	}
}

func TestAPeerThatNeverClosesIsWaitedForOnlyWhereNobodyElseAnswers(t *testing.T) {
	for role, want := range map[Role]struct {
		wait  time.Duration
		state State
	}{RoleOwner: {orphanFinWait, Closed}, RoleClient: {briefFinWait, CloseWait}} {
		s := newStage(t, 1, false)
		f := s.connect(s.startProgram(Config{}))
		f.keepsOpen = true
		streams, killed := s.kill(), s.now
		s.start(Config{Addrs: []netip.Prefix{s.ours}, Role: role}, ourMAC)
		s.adopt(streams)
		s.runToEnd()
		s.requireWhole(f)
		assert.InDelta(t, want.wait.Seconds(), s.now.Since(killed).Seconds(), 0.1)
		assert.Equal(t, want.state, f.theirs.State())
	}
}

func TestAnAdoptedAddressLastsOnlyAsLongAsItsStreams(t *testing.T) {
	for _, ipv6 := range []bool{false, true} {
		s := newStage(t, 1, ipv6)
		f := s.connect(s.startProgram(Config{}))
		f.write(300_000, false)
		f.readsFrom = s.now.Add(time.Minute)
		streams, other := s.kill(), netip.MustParsePrefix("198.19.0.9/24")
		s.start(Config{Addrs: []netip.Prefix{other}}, nic.MAC{2, 5: 9})
		l, err := s.process.Listen(wildcard(80), nil)
		require.NoError(t, err)
		s.adopt(streams)
		assert.Equal(t, []netip.Addr{other.Addr(), s.ours.Addr()}, s.process.Filter().Addrs)
		assert.Equal(t, []netip.Prefix{other}, s.process.Network().Addrs)
		s.run(time.Second)
		answers := func() bool {
			s.peer.SetNeighbour(s.ours.Addr(), nic.MAC{})
			late := s.dial()
			s.run(5 * time.Second)
			assert.NotEqual(t, Established, late.theirs.State())
			late.theirs.Abort()
			_, found := s.peer.Holder(s.ours.Addr())
			return found
		}
		assert.True(t, answers())
		assert.Zero(t, l.Waiting()+l.halfOpen)
		s.run(2 * time.Minute)
		s.requireWhole(f)
		assert.Equal(t, nic.Filter{Addrs: []netip.Addr{other.Addr()}}, s.process.Filter())
		assert.False(t, answers())
	}
}

// recordedScript returns a connection that a script has made, and then left as a process that dies does.
func recordedScript(t *testing.T, peer netip.Addr) (*script, *connmem.Stream) {
	memory := newMemory(t)
	s := scriptOf(t, Config{Addrs: []netip.Prefix{netip.PrefixFrom(ourAddr, 16)}, Gateway: gatewayAddr, Memory: memory})
	s.peer = netip.AddrPortFrom(peer, 5000)
	s.listen()
	s.handshake(pkt{mss: 1000})
	return s, onlyStream(t, memory.Descriptors())
}

func TestASiblingPassesOnTheFramesOfAnAdoptedAddress(t *testing.T) {
	dead, stream := recordedScript(t, peerAddr)
	a, b, deliver := twoSiblings(t)
	for _, s := range []*script{a, b} {
		s.SetNetwork([]netip.Prefix{netip.MustParsePrefix("198.18.0.9/16")}, nil)
		s.manualARP = true
	}
	again := onlyStream(t, dead.config.Memory.Descriptors())
	require.True(t, a.Adopt(stream))
	require.False(t, b.Adopt(again), "the flow is claimed")
	a.frames()
	b.inARP(layers.ARPRequest, peerMAC, peerAddr, ourAddr)
	b.oneFrame()
	deliver()
	a.frames()
	b.inFrame(dead.tcpFrame(pkt{flags: fin, seq: 1, ack: 2}))
	deliver()
	assert.Equal(t, Stats{Conns: 1, TimeWait: 1}, gauges(a.Stack))
	b.inARP(layers.ARPRequest, peerMAC, peerAddr, ourAddr)
	b.silent()
}

func TestAStackWithoutRoutesUsesItsPredecessors(t *testing.T) {
	_, stream := recordedScript(t, farAddr)
	s := scriptOf(t, Config{})
	s.manualARP = true
	s.SetAdoptedRoutes(nil, []Route{{To: netip.MustParsePrefix("0.0.0.0/0"), Via: gatewayAddr}})
	require.True(t, s.Adopt(stream))
	frames := s.frames()
	require.Len(t, frames, 2, "an announcement and a question")
	assert.Equal(t, gatewayAddr.AsSlice(), frames[1].Layer(layers.LayerTypeARP).(*layers.ARP).DstProtAddress)
}

func TestAdoptionReplacesOnlyTimeWait(t *testing.T) {
	dead, stream := recordedScript(t, peerAddr)
	next := func() *connmem.Stream { return onlyStream(t, dead.config.Memory.Descriptors()) }
	s := newScript(t)
	require.True(t, s.Adopt(stream))
	require.False(t, s.Adopt(next()))
	s.Forget(stream.Local, stream.Remote)
	require.True(t, s.Adopt(next()))
	s.inFrame(dead.tcpFrame(pkt{flags: fin, seq: 1, ack: 2}))
	require.Equal(t, 1, s.Stats().TimeWait)
	assert.True(t, s.Adopt(next()))
	assert.Equal(t, []uint16{80}, s.AdoptedPorts())
}

// FuzzAdopt rewrites a real record and the head of its buffers. Whatever is adopted from that must end, and leave nothing.
func FuzzAdopt(f *testing.F) {
	for at := range 64 {
		f.Add([]byte{0, byte(at), 0xff, 1, byte(at), 0x7f})
		f.Add([]byte{0, byte(at), 0})
	}
	f.Fuzz(func(t *testing.T, edits []byte) {
		s := newStage(t, 1, len(edits)%2 == 0)
		flow := s.connect(s.startProgram(Config{}))
		flow.readsFrom = Never
		flow.write(3000, false)
		if len(edits) > 3 {
			flow.write(3000, true)
		}
		targets := [][]byte{recordBytes(flow.ours)}
		if queue := flow.ours.snd.Queue(); queue.HasBlobs() {
			targets = append(targets, (*field[[]byte](queue, "blobs.table"))[connmem.TableSize/2:])
		}
		for ; len(edits) >= 3; edits = edits[3:] {
			target := targets[int(edits[0])%len(targets)]
			target[int(edits[1])%len(target)] = edits[2]
		}
		streams := s.kill()
		s.start(Config{Addrs: []netip.Prefix{s.ours}}, ourMAC)
		for _, stream := range streams {
			s.process.Adopt(stream)
		}
		s.runUntil(2*orphanLife, func() bool { return s.process.Stats().Adopted == 0 })
		assert.Zero(t, s.process.Stats().Adopted)
		assert.Zero(t, s.process.Stats().BufferBytes)
	})
}

func recordBytes(c *Conn) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(c.stack.pool.Arena().Record(*field[connmem.RecordID](&c.record, "id")))), unsafe.Sizeof(connmem.Record{}))
}
