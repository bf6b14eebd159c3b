package tcpip

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net/netip"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/finisher/connmem"
	"github.com/duet/duet/tcpip/internal/segment"
	"github.com/duet/duet/tcpip/internal/sibling"
)

// noise is what streams are cut from. Its length is odd, so that a byte which
// is misplaced by the size of a ring shows.
var noise = sync.OnceValue(func() []byte {
	b := make([]byte, 1<<20+7)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
})

// streamAt returns at most n bytes of the endless stream, from offset on.
func streamAt(offset, n int) []byte {
	rest := noise()[offset%len(noise()):]
	return rest[:min(n, len(rest))]
}

// A simEnd is the application at one end of a connection. It acts only when
// its watcher or its own alarm says so, so a lost event is a stall.
type simEnd struct {
	size, origin            int // of the stream that it writes
	chunk                   int
	pause                   time.Duration // between reads
	stall                   time.Duration // before the first read
	readBuffer, writeBuffer int
	nagle                   bool
	answers                 bool // writes only after the end of the peer's stream
	hasty                   bool // closes without waiting for that end
	lingers                 bool // closes only once the peer has everything
	ipv6                    bool

	peer          *simEnd
	queue         *simQueue
	target        netip.AddrPort // valid at the end that dials
	conn          *Conn
	events        Events
	alarm         Instant
	written, read int
	opened, eof   bool
	shut, closed  bool
	starved       bool // its window has been seen shut
	iss           segment.Seq
}

func (e *simEnd) Ready(events Events) { e.events |= events }

// A simulation runs applications on a simWire.
type simulation struct {
	*simWire
	wraps     bool // sequence numbers start just below 2^32
	flooded   bool // every SYN is answered with a cookie
	ends      []*simEnd
	listeners map[*simQueue]*Listener
	awaited   map[Flow]*simEnd
	scratch   []byte
	doneAt    Instant // when the last byte was read
}

func newSimulation(t *testing.T, seed uint64) *simulation {
	return &simulation{
		simWire:   newSimWire(t, seed),
		listeners: map[*simQueue]*Listener{}, awaited: map[Flow]*simEnd{}, scratch: make([]byte, 1<<17),
	}
}

func (s *simulation) connect(from, to *simHost, client, server *simEnd) {
	client.peer, server.peer, server.alarm = server, client, Never
	client.queue, client.target = from.queues[s.random.IntN(len(from.queues))], netip.AddrPortFrom(to.addr, 80)
	if client.ipv6 {
		client.target = netip.AddrPortFrom(to.addr6, 80)
	}
	s.ends = append(s.ends, client, server)
	for _, q := range to.queues {
		if s.listeners[q] == nil {
			l, err := q.Listen(wildcard(80), nil)
			require.NoError(s.t, err)
			s.listeners[q] = l
			if l.ShareCookies(s.listeners[to.queues[0]]); s.flooded {
				l.halfOpen = Backlog
			}
		}
	}
}

// run goes on until nothing is left to happen, and checks that nothing is left over.
func (s *simulation) run() {
	for turns := 0; ; turns++ {
		next := s.turn(s.serve)
		for _, e := range s.ends {
			if next = min(next, e.alarm); e.events != 0 && !e.closed {
				next = s.now
			}
		}
		if next == Never {
			break
		}
		s.now = max(s.now, next)
		if s.now > Instant(3*time.Hour) || turns > 5e6 {
			break
		}
	}
	for i, e := range s.ends {
		require.Truef(s.t, e.closed, "end %d stalled at %v: %+v\n%+v", i, time.Duration(s.now), *e, e.conn)
		s.count(e)
	}
	for _, h := range s.hosts {
		require.Empty(s.t, h.owners)
		for _, q := range h.queues {
			if l := s.listeners[q]; l != nil && s.flooded {
				l.halfOpen -= Backlog
			}
			requireEmpty(s.t, q.Stack)
			s.tally[cookieSent] += int(q.stats.Cookies)
			s.tally[memoryRanOut] += int(q.drops[DropNoMemory])
		}
	}
}

// count notes what a stream that has arrived went through.
func (s *simulation) count(e *simEnd) {
	require.Equal(s.t, e.peer.size, e.read)
	h, c := e.queue.host, e.conn
	for what, happened := range map[happening]bool{
		sequenceWrapped: c.snd.Flight().Max() < e.iss, windowShut: e.starved,
		streamOverIPv4: c.path.Remote.Is4(), streamOverIPv6: c.path.Remote.Is6(),
		streamOfNetdClient: h.netd != nil, streamOfSibling: len(h.queues) > 1,
	} {
		if happened {
			s.tally[what]++
		}
	}
}

func (s *simulation) serve(q *simQueue) {
	for l := s.listeners[q]; l != nil && l.ready.Len() > 0; {
		c := l.Accept()
		e := s.awaited[c.flow()]
		if e == nil && s.flooded { // a cookie outlives a short connection, as in Linux
			c.Abort()
			continue
		}
		require.NotNil(s.t, e, "accepted a connection that nobody dialled")
		delete(s.awaited, c.flow())
		e.queue, e.events = q, Readable|Writable
		e.adopt(c)
	}
	for _, e := range s.ends {
		if e.queue == q && !e.closed && (e.events != 0 || e.alarm <= s.now) {
			s.step(e)
		}
	}
	if !s.wraps || !q.HasOutput() {
		return
	}
	for _, c := range q.conns.byKey {
		if c.state.Opening() && c.snd.Flight().Max() == c.snd.Flight().Una() {
			c.snd.StartAt(segment.Seq(0).Add(-1 - int(s.now%9973)))
		}
	}
}

func (e *simEnd) adopt(c *Conn) {
	e.conn = c
	c.Watch(e)
	c.SetNoDelay(!e.nagle)
	if e.readBuffer > 0 {
		c.SetReadBuffer(e.readBuffer)
	}
	if e.writeBuffer > 0 {
		c.SetWriteBuffer(e.writeBuffer)
	}
}

func (s *simulation) step(e *simEnd) {
	events := e.events
	e.events = 0
	if e.conn == nil || e.target.IsValid() && !e.opened && errors.Is(e.conn.Err(), syscall.EHOSTUNREACH) {
		s.dial(e) // again, if three questions for the neighbour went unanswered
		return
	}
	if e.conn.State().Opening() {
		return
	}
	if !e.opened {
		e.opened, e.iss = true, e.conn.snd.Flight().Una()
		if e.stall > 0 {
			e.alarm = s.now.Add(e.stall)
		}
	}
	e.starved = e.starved || e.conn.Buffered() > 0 && e.conn.rcv.Offered() < e.conn.mss()
	if e.alarm <= s.now || e.alarm == Never && events&Readable != 0 {
		s.read(e)
	}
	if events&Writable != 0 && !e.answers || e.answers && e.eof {
		s.write(e)
	}
	if e.shut && (e.eof || e.hasty && e.read == e.peer.size) && (!e.lingers || !e.conn.State().Draining()) {
		e.conn.Close()
		e.closed, e.alarm = true, Never
	}
}

func (s *simulation) dial(e *simEnd) {
	c, err := e.queue.Dial(e.target)
	if e.ipv6 && (errors.Is(err, syscall.EADDRNOTAVAIL) || errors.Is(err, syscall.ENETUNREACH)) {
		e.conn, e.alarm = nil, s.now.Add(time.Second) // the address is still being checked
		return
	}
	require.NoError(s.t, err)
	e.adopt(c)
	e.alarm = Never
	s.awaited[sibling.FlowOf(c.RemoteAddr(), c.LocalAddr())] = e.peer
}

func (s *simulation) read(e *simEnd) {
	for e.alarm = Never; !e.eof; {
		n, err := e.conn.Read(s.scratch[:len(streamAt(e.peer.origin+e.read, 1+s.random.IntN(e.chunk)))])
		switch {
		case errors.Is(err, ErrWouldBlock):
			return
		case errors.Is(err, io.EOF):
			require.Equal(s.t, e.peer.size, e.read, "length of the stream")
			e.eof = true
			return
		case err != nil || !bytes.Equal(s.scratch[:n], streamAt(e.peer.origin+e.read, n)):
			require.Failf(s.t, "bad read", "%v from %v: %d bytes at %d, error %v, time %v", e.conn.LocalAddr(), e.conn.RemoteAddr(), n, e.read, err, time.Duration(s.now))
		}
		e.read, s.doneAt = e.read+n, s.now
		if e.pause > 0 {
			e.alarm = s.now.Add(e.pause)
			return
		}
	}
}

func (s *simulation) write(e *simEnd) {
	for e.written < e.size {
		piece := streamAt(e.origin+e.written, min(1+s.random.IntN(e.chunk), e.size-e.written))
		n, err := e.conn.write(connmem.Blob{Bytes: piece}, len(piece)%2 == 0) // every other piece is a blob's
		e.written += n
		if errors.Is(err, ErrWouldBlock) {
			return
		}
		if err != nil {
			require.NoError(s.t, err, "writing at %v", time.Duration(s.now))
		}
	}
	if !e.shut {
		require.NoError(s.t, e.conn.CloseWrite())
		e.shut = true
	}
}
