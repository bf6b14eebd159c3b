package server

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net"
	"regexp"
	"strings"
	"testing"

	"github.com/panjf2000/gnet/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/examples/kv/internal/memcache"
	"github.com/duet/duet/examples/kv/internal/protocol"
	"github.com/duet/duet/examples/kv/internal/resp"
	"github.com/duet/duet/examples/kv/internal/store"
)

// A fakeConn is a connection whose loop is the test.
type fakeConn struct {
	gnet.Conn
	handler *Handler
	context any
	in, out []byte
	writes  int
	unread  int
	closed  bool
	stalled bool // the client reads nothing
	reset   bool
	woken   chan gnet.AsyncCallback
}

func newServer(t testing.TB) *Server {
	data := store.New(8 << 20)
	t.Cleanup(data.Close)
	return &Server{Service: &protocol.Service{Store: data}, Limits: DefaultLimits}
}

func connect(s *Server, newSession func(int64) protocol.Session) *fakeConn {
	c := &fakeConn{handler: &Handler{Server: s, NewSession: newSession}, woken: make(chan gnet.AsyncCallback, 4)}
	c.handler.OnOpen(c)
	return c
}

func (c *fakeConn) Context() any              { return c.context }
func (c *fakeConn) SetContext(context any)    { c.context = context }
func (c *fakeConn) EventLoop() gnet.EventLoop { return nil }
func (c *fakeConn) RemoteAddr() net.Addr      { return nil }
func (c *fakeConn) LocalAddr() net.Addr       { return nil }
func (c *fakeConn) OutboundBuffered() int     { return c.unread }
func (c *fakeConn) Next(int) ([]byte, error)  { return c.in, nil }

func (c *fakeConn) SetLinger(int) error {
	c.reset = true
	return nil
}

func (c *fakeConn) Write(p []byte) (int, error) {
	if c.stalled {
		c.unread += len(p)
	}
	c.out, c.writes = append(c.out, p...), c.writes+1
	return len(p), nil
}

func (c *fakeConn) Wake(callback gnet.AsyncCallback) error {
	c.woken <- callback
	return nil
}

func (c *fakeConn) traffic(in []byte) {
	c.in = in
	if !c.closed && c.handler.OnTraffic(c) == gnet.Close {
		c.closed = true
		c.handler.OnClose(c, nil)
	}
}

// turn waits to be woken.
func (c *fakeConn) turn() {
	callback := <-c.woken
	if c.traffic(nil); callback != nil {
		_ = callback(c, nil)
	}
}

func (c *fakeConn) receive(in []byte) {
	for c.traffic(in); len(c.woken) > 0; {
		c.turn()
	}
}

const (
	respSet   = "*3\r\n$3\r\nSET\r\n$3\r\nkey\r\n$5\r\nvalue\r\n"
	respGet   = "*2\r\n$3\r\nGET\r\n$3\r\nkey\r\n"
	binarySet = "\x80\x01\x00\x01\x08\x00\x00\x00\x00\x00\x00\x0aOPAQ\x00\x00\x00\x00\x00\x00\x00\x00" + "\x00\x00\x00\x00\x00\x00\x00\x00kv"
	binaryGet = "\x80\x00\x00\x01\x00\x00\x00\x00\x00\x00\x00\x01OPAQ\x00\x00\x00\x00\x00\x00\x00\x00" + "k"
)

var workloads = []struct {
	name       string
	newSession func(int64) protocol.Session
	requests   string
}{
	{"resp", resp.NewSession, respSet + respGet},
	{"inline", resp.NewSession, "SET a b EX 1000\r\nINCR n\r\n"},
	{"text", memcache.NewSession, "set a 0 1000 1\r\nb\r\nget a\r\n"},
	{"meta", memcache.NewSession, "ms a 1 T1000\r\nb\r\nmg a v f\r\n"},
	{"binary", memcache.NewSession, binarySet + binaryGet},
}

func TestABatchIsOneWriteAndNoAllocation(t *testing.T) {
	for _, w := range workloads {
		c, batch := connect(newServer(t), w.newSession), bytes.Repeat([]byte(w.requests), 500)
		allocations := testing.AllocsPerRun(20, func() {
			c.out, c.writes = c.out[:0], 0
			c.receive(batch)
		})
		assert.Zero(t, allocations, w.name)
		assert.Equal(t, 1, c.writes, w.name)
	}
}

func BenchmarkPipelineOf1000(b *testing.B) {
	for _, w := range workloads {
		b.Run(w.name, func(b *testing.B) {
			c, batch := connect(newServer(b), w.newSession), bytes.Repeat([]byte(w.requests), 500)
			for b.Loop() {
				c.out = c.out[:0]
				c.receive(batch)
			}
		})
	}
}

func BenchmarkPipelineOverManyKeys(b *testing.B) {
	const keys, depth = 200000, 1000
	data := store.New(0)
	defer data.Close()
	c := connect(&Server{Service: &protocol.Service{Store: data}, Limits: DefaultLimits}, resp.NewSession)
	for _, format := range []string{"*3\r\n$3\r\nSET\r\n$16\r\nkey:%012d\r\n$128\r\n" + strings.Repeat("x", 128) + "\r\n", "*2\r\n$3\r\nGET\r\n$16\r\nkey:%012d\r\n"} {
		batches := make([][]byte, keys/depth)
		for i, key := range rand.Perm(keys) {
			batches[i/depth] = fmt.Appendf(batches[i/depth], format, key)
		}
		for _, batch := range batches {
			c.receive(batch)
		}
		b.Run(format[8:11], func(b *testing.B) {
			for i := 0; b.Loop(); i++ {
				c.out = c.out[:0]
				c.receive(batches[(i*7)%len(batches)])
			}
		})
	}
}

// If each piece made the server parse or copy all before it, this would take hours.
func TestARequestInManyPiecesTakesLinearTime(t *testing.T) {
	const keys = 1000000
	c := connect(newServer(t), resp.NewSession)
	c.receive(fmt.Appendf(nil, "*%d\r\n$3\r\nDEL\r\n", keys+1))
	for range keys {
		c.receive([]byte("$1\r\na\r\n"))
	}
	assert.Equal(t, ":0\r\n", string(c.out))
}

func TestWaitingRequestsAreBoundedForOneClientAndForAll(t *testing.T) {
	s := newServer(t)
	s.Limits.Waiting, s.Limits.AllWaiting = 1<<20, 1<<20
	send := func(size int) *fakeConn {
		c := connect(s, memcache.NewSession)
		c.receive([]byte("set a 0 0 9999999\r\n" + strings.Repeat("x", size)))
		return c
	}
	assert.True(t, send(1<<20).closed)
	first := send(900 << 10)
	assert.False(t, first.closed)
	assert.True(t, send(900<<10).closed)
	assert.False(t, send(1000).closed)
	first.handler.OnClose(first, nil)
	assert.Zero(t, s.waiting.Load())
}

// changeable matches requests whose replies tell of the time, of versions or of the order of hashes.
var changeable = regexp.MustCompile(`(?i)ex[^e]|px|ttl|time|info|scan|key|stats|gets|gat|touch|m[gsae] .*[ctl]|me |\\|"|'`)

func fuzzPieces(f *testing.F, newSession func(int64) protocol.Session, seeds ...string) {
	for _, seed := range seeds {
		f.Add([]byte(seed), uint8(0))
	}
	f.Fuzz(func(t *testing.T, input []byte, size uint8) {
		whole, cut := connect(newServer(t), newSession), connect(newServer(t), newSession)
		whole.receive(input)
		for rest := input; len(rest) > 0; {
			n := min(len(rest), 1+int(size))
			cut.receive(bytes.Clone(rest[:n]))
			clear(cut.in) // gnet uses its buffer again
			rest = rest[n:]
		}
		if require.Equal(t, whole.closed, cut.closed); !changeable.Match(input) && !bytes.HasPrefix(input, []byte{0x80}) {
			require.Equal(t, string(whole.out), string(cut.out))
		}
	})
}

func FuzzRESP(f *testing.F) {
	fuzzPieces(f, resp.NewSession, respSet+respGet, "*3\r\n$3\r\nSET\r\n$1\r\na\r\n$2\r\nbc\r\nMULTI\nAPPEND a b\r\nLCS a a IDX\nEXEC\n*1\r\n$-1\r\n",
		"set a \"\\x31\" PX 5\nincrbyfloat a 1e3\nscan 0 match [a-c]* count 5\nsetrange a 9 x\ngetrange a -5 2\nhello 3\nselect 3\nmove a 2\nswapdb 2 3\ncommand info get\nconfig get *\n")
}

func FuzzMemcache(f *testing.F) {
	fuzzPieces(f, memcache.NewSession, binarySet+binaryGet, "set a 1 0 2\r\n12\r\nincr a 1\r\nget a b\r\nappend a 0 0 1 noreply\r\nx\r\ndelete a\r\nquit\r\n",
		"ms YQ== 1 b I C5\r\n1\r\nmg a v t N5 R3\r\nma a v MD\r\nmd a I T5\r\nme a\r\nstats\r\nflush_all 5\r\n")
}
