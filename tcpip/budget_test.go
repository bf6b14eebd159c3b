package tcpip

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/tcpip/internal/buffer"
	"github.com/duet/duet/tcpip/internal/receiver"
	"github.com/duet/duet/tcpip/internal/recovery"
	"github.com/duet/duet/tcpip/internal/rtt"
)

// A transfer sends a stream one way over a pair, as fast as it is let.
type transfer struct {
	from, to            *Conn
	size, written, read int
}

func (x *transfer) write() {
	for x.written < x.size {
		n, err := x.from.Write(streamAt(x.written, x.size-x.written))
		x.written += n
		if err != nil {
			return
		}
	}
}

func (x *transfer) drain(p *pair) (done bool) {
	for {
		n, _ := x.to.Read(p.scratch[:len(streamAt(x.read, len(p.scratch)))])
		if n == 0 {
			return x.read == x.size
		}
		require.True(p.t, bytes.Equal(p.scratch[:n], streamAt(x.read, n)), "bytes at %d", x.read)
		x.read += n
	}
}

func requireWithinBudget(t testing.TB, s *Stack) {
	if held, most := s.pool.InUse()+spareBytes(s), *budgetOf(s)+2*buffer.MinShare*len(s.conns.byKey); held > most {
		require.LessOrEqual(t, held, most)
	}
}

func TestSlowReadersStayWithinTheBudgetAndAllFinish(t *testing.T) {
	const budget, count, size = 4 << 20, 100, 600 << 10
	for name, budgets := range map[string][2]int{"sender": {budget, DefaultBudget}, "receiver": {DefaultBudget, budget}, "both": {budget, budget}} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t, nic.Info{MTU: 1500, Checksum: true})
			*budgetOf(p.client), *budgetOf(p.server) = budgets[0], budgets[1]
			listener := p.listen(1)[0]
			start := func() *transfer {
				from, to := p.connect(listener)
				p.exchange(from, to) // so that a full window is on offer
				return &transfer{from: from, to: to, size: size}
			}
			all := make([]*transfer, count)
			for i := range all {
				all[i] = start()
			}
			turn := func(d time.Duration, active ...*transfer) {
				for _, x := range active {
					x.write()
				}
				p.settle()
				p.advance(d)
				requireWithinBudget(t, p.client)
				requireWithinBudget(t, p.server)
			}
			finish := func(active ...*transfer) {
				for turns, done := 0, false; !done; turns++ {
					require.Less(t, turns, 100_000, "stalled")
					turn(time.Millisecond, active...)
					done = true
					for _, x := range active {
						done = x.drain(p) && done
					}
				}
			}

			for range 200 { // for longer than it takes to time out
				turn(10*time.Second, all...)
			}
			require.True(t, p.client.pool.Short() || p.server.pool.Short())
			finish(start())
			finish(all...)

			turn(time.Second)
			turn(0)
			assert.Zero(t, p.client.pool.InUse()+p.server.pool.InUse())
			x := all[0]
			x.size += 3 * buffer.DefaultLimit
			turn(time.Second, x)
			turn(time.Second, x)
			assert.Greater(t, x.to.Buffered(), buffer.DefaultLimit*3/4, "the window has recovered")
			assert.Greater(t, x.from.snd.Queue().Len(), buffer.DefaultLimit*3/4, "and so has the send queue")
		})
	}
}

func TestWindowWithoutMemoryIsTakenBackAndOpensOnReading(t *testing.T) {
	s := established(t)
	*budgetOf(s.Stack) = 0
	s.in(full(0, 4)...)
	assert.Zero(t, s.out(pkt{seq: 1, ack: 1 + buffer.MinShare}).window)
	assert.Equal(t, buffer.MinShare, s.Stats().BufferBytes)

	s.write("out")
	s.frames()
	s.in(pkt{seq: 10_001, ack: 4})
	assert.Zero(t, s.conn.snd.Queue().Len(), "an ACK from beyond the window still counts")
	s.read(filler(buffer.MinShare))
	assert.Equal(t, buffer.MinShare, s.out(pkt{seq: 4, ack: 1 + buffer.MinShare}).window)
}

func TestEarlyBytesCannotSpendTheBudget(t *testing.T) {
	s := listening(t)
	*budgetOf(s.Stack) = 1 << 20
	for i := range 100 {
		s.from(10_000 + i)
		s.handshake(pkt{})
		s.in(pkt{seq: 60_000, ack: 1, data: "x"})
		s.frames()
	}
	assert.Equal(t, *budgetOf(s.Stack)/2, s.Stats().BufferBytes)
	s.in(pkt{seq: 3, ack: 1, data: "c"}, pkt{seq: 1, ack: 1, data: "ab"})
	s.read("abc")
}

func TestQueueThatNeverEmptiesGivesUpItsRing(t *testing.T) {
	s := established(t)
	s.in(full(0, 59)...)
	*budgetOf(s.Stack) = 0
	_, err := s.conn.Read(make([]byte, 59_000))
	require.NoError(t, err)
	assert.Equal(t, 1024, s.Stats().BufferBytes)
	s.read(filler(1000))
}

func TestScoreboardsCountAgainstTheBudget(t *testing.T) {
	s := withSACK(t, 0)
	s.sends(0, 9)
	*budgetOf(s.Stack) = 32 << 10
	for at := 2; at < 2*recovery.MaxSpans; at += 2 {
		s.in(pkt{seq: 1, ack: 1, sack: []int{at, at + 1}})
	}
	assert.Less(t, private(s.conn.snd.Flight(), "board.spans").Len(), recovery.MaxSpans/4)
	s.in(pkt{seq: 1, ack: 10_001})
	assert.Zero(t, s.Stats().BufferBytes)
}

func TestEndsThatBothTookBackTheirWindowsHearEachOther(t *testing.T) {
	p := newPair(t, nic.Info{MTU: 1500})
	client, server := p.connect(p.listen(1)[0])
	for _, c := range []*Conn{client, server} {
		_, err := c.Write(p.scratch[:100])
		require.NoError(t, err)
		c.stack.Output()
	}
	p.up.deliver(p.server)
	p.down.deliver(p.client)
	for _, c := range []*Conn{client, server} { // as if told of a shut window just before the data got there
		c.snd.SetWindow(c.snd.WindowSeq(), 0)
		c.snd.Flight().Rewind(c.snd.Flight().Una(), &c.stack.boards)
	}
	for range 10 {
		p.settle()
		p.advance(rtt.MinVariance)
	}
	assert.Zero(t, client.snd.Queue().Len())
	assert.Zero(t, server.snd.Queue().Len())
}

// stall opens connections whose program reads a request's header and no more, and lets their peers send all they can.
func stall(p *pair, listener *Listener, count int) {
	uploads := make([]*transfer, count)
	for i := range uploads {
		from, to := p.connect(listener)
		uploads[i] = &transfer{from: from, to: to, size: 1 << 20}
		from.SetWriteBuffer(16 << 10)
	}
	for round := range 12 {
		for _, x := range uploads {
			x.write()
		}
		p.settle()
		for _, x := range uploads {
			if round == 0 {
				_, _ = x.to.Read(p.scratch[:4096])
			}
		}
		p.advance(time.Millisecond)
	}
}

// rounds returns how often a transfer's ends must take turns.
func (x *transfer) rounds(p *pair) (rounds int) {
	for done := false; !done; rounds++ {
		require.Less(p.t, rounds, 10_000, "stalled")
		x.write()
		p.settle()
		done = x.drain(p)
	}
	return rounds
}

func TestAnUploadThatNobodyReadsStaysSmall(t *testing.T) {
	p := newPair(t, nic.Info{MTU: 1500, Checksum: true})
	stall(p, p.listen(1)[0], 10)
	assert.Equal(t, 10*receiver.UnreadWindow, p.server.Stats().BufferBytes)
}

func TestStalledUploadsPayForTheMemoryAndOthersDoNot(t *testing.T) {
	const size = 16 << 20
	measure := func(stalled int) (download, upload, echo int) {
		p := newPair(t, nic.Info{MTU: 1500, Checksum: true})
		*budgetOf(p.server) = 64 << 20
		listener := p.listen(1)[0]
		idleClient, idleServer := p.connect(listener)
		p.exchange(idleClient, idleServer)
		_, err := idleServer.Read(p.scratch)
		require.ErrorIs(t, err, ErrWouldBlock)
		stall(p, listener, stalled)
		require.Equal(t, stalled > 0, p.server.pool.Short())
		before := p.server.Stats().Drops[DropNoMemory]

		client, server := p.connect(listener)
		echo = (&transfer{from: client, to: server, size: 50_000}).rounds(p) + (&transfer{from: server, to: client, size: 50_000}).rounds(p)
		(&transfer{from: idleClient, to: idleServer, size: 100_000}).rounds(p)
		download = (&transfer{from: server, to: client, size: size}).rounds(p)
		upload = (&transfer{from: client, to: server, size: size}).rounds(p)
		assert.Equal(t, before, p.server.Stats().Drops[DropNoMemory], "no window was taken back, which would cost a timeout")
		requireWithinBudget(t, p.server)
		return download, upload, echo
	}
	download, upload, _ := measure(0)
	downloadBeside, uploadBeside, echoBeside := measure(1000)
	assert.LessOrEqual(t, downloadBeside, 2*download)
	assert.LessOrEqual(t, uploadBeside, 2*upload)
	assert.LessOrEqual(t, echoBeside, 8)
}
