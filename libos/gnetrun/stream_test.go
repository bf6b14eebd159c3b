package gnetrun_test

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/panjf2000/gnet/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	tp "github.com/duet/duet/libos/internal/testpair"
)

func TestConnectionsLife(t *testing.T) {
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		h := &handler{onOpen: func(c gnet.Conn) ([]byte, gnet.Action) {
			return fmt.Append(nil, c.RemoteAddr(), c.LocalAddr()), gnet.None
		}}
		s := serve(t, p, h, gnet.WithTCPKeepAlive(time.Minute), gnet.WithSocketRecvBuffer(1<<16), gnet.WithSocketSendBuffer(1<<16))
		c := s.dial(t)
		tp.Expect(t, c, fmt.Sprint(c.LocalAddr(), c.RemoteAddr()))
		assert.Equal(t, 1, s.CountConnections())
		tp.Send(t, c, "last")
		require.NoError(t, c.CloseWrite())
		tp.ExpectToEOF(t, c, []byte("last"))
		assert.ErrorIs(t, tp.Await(t, h.closed), io.EOF)
		assert.Zero(t, s.CountConnections())
	})
}

func TestResetReachesOnClose(t *testing.T) {
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		h := new(handler)
		c := serve(t, p, h).dial(t)
		expectEcho(t, c, "a")
		require.NoError(t, errors.Join(c.SetLinger(0), c.Close()))
		assert.ErrorIs(t, tp.Await(t, h.closed), syscall.ECONNRESET)
	})
}

func TestWaysToClose(t *testing.T) {
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		h := &handler{
			onTraffic: func(c gnet.Conn) gnet.Action {
				switch way, _ := c.Next(-1); string(way) {
				case "action":
					return gnet.Close
				case "method":
					assert.NoError(t, errors.Join(c.Close(), c.Close()))
				case "loop":
					assert.NoError(t, c.EventLoop().Close(c))
				}
				return gnet.None
			},
			onClose: func(c gnet.Conn) gnet.Action {
				_, _ = c.Write([]byte("bye"))
				return gnet.None
			},
		}
		s := serve(t, p, h)
		for _, way := range []string{"action", "method", "loop"} {
			c := s.dial(t)
			tp.Send(t, c, way)
			tp.ExpectToEOF(t, c, []byte("bye"))
			assert.NoError(t, tp.Await(t, h.closed), way)
		}
		require.NoError(t, s.Stop(tp.Context(t)))
		assert.Empty(t, h.closed, "OnClose runs once")
	})
}

func TestUnreadInputWaitsForMore(t *testing.T) {
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		// Each message is a length and a body. Whole bodies are echoed.
		h := &handler{onTraffic: func(c gnet.Conn) gnet.Action {
			for {
				header, err := c.Peek(4)
				if err != nil {
					assert.ErrorIs(t, err, io.ErrShortBuffer)
					return gnet.None
				}
				size := int(binary.BigEndian.Uint32(header))
				if c.InboundBuffered() < 4+size {
					return gnet.None
				}
				_, _ = c.Discard(4)
				first := make([]byte, 1)
				_, _ = c.Read(first)
				rest, _ := c.Next(size - 1)
				_, _ = c.Writev([][]byte{first, rest})
			}
		}}
		s := serve(t, p, h)
		var wire, want []byte
		for _, size := range []int{2, 300_000, 5, 70_000, 3} {
			wire = append(binary.BigEndian.AppendUint32(wire, uint32(size)), tp.Noise(size)...)
			want = append(want, tp.Noise(size)...)
		}
		// The second client's traffic overwrites the loop's buffer between the first one's pieces.
		c, other := s.dial(t), s.dial(t)
		for _, piece := range [][]byte{wire[:1], wire[1:5], wire[5:9], wire[9 : len(wire)-1], wire[len(wire)-1:]} {
			tp.Send(t, c, string(piece))
			tp.Send(t, other, "\x00\x00\x00\x02hi")
			tp.Expect(t, other, "hi")
		}
		tp.Expect(t, c, string(want))
	})
}

func TestLargeWritesKeepTheirOrder(t *testing.T) {
	data := tp.Noise(8 << 20)
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		h := &handler{onOpen: func(c gnet.Conn) ([]byte, gnet.Action) {
			assert.NoError(t, c.SetWriteBuffer(128<<10))
			n, err := c.Write(data[:4<<20])
			assert.NoError(t, err)
			assert.Equal(t, 4<<20, n)
			assert.Positive(t, c.OutboundBuffered())
			_, _ = c.Writev([][]byte{data[4<<20 : 5<<20], nil, data[5<<20 : 6<<20]})
			_, _ = c.ReadFrom(bytes.NewReader(data[6<<20:]))
			assert.NoError(t, c.Flush())
			return nil, gnet.None
		}}
		c := serve(t, p, h).dial(t)
		tp.Expect(t, c, string(data))
		expectEcho(t, c, "a")
	})
}

// gnet itself drops what the kernel has no room for.
func TestUnsentDataOutlivesCloseAndShutdown(t *testing.T) {
	data := tp.Noise(6 << 20)
	tp.On(t, []tp.Kind{tp.Local, tp.Ring, tp.Loops}, func(t *testing.T, p tp.Pair) {
		h := &handler{
			onOpen: func(gnet.Conn) ([]byte, gnet.Action) { return data, gnet.None },
			onClose: func(c gnet.Conn) gnet.Action {
				_, _ = c.Write([]byte("closed"))
				return gnet.None
			},
		}
		s := serve(t, p, h)
		closed := s.dial(t)
		require.NoError(t, tp.Await(t, h.opened).Close())
		open := s.dial(t)
		require.NoError(t, tp.Await(t, h.opened).AsyncWrite([]byte("posted"), nil))
		ctx := tp.Context(t)
		shut := tp.Go(func() error { return p.Server.Shutdown(ctx) })
		require.NoError(t, tp.Await(t, s.ended))
		tp.ExpectToEOF(t, closed, slices.Concat(data, []byte("closed")))
		tp.ExpectToEOF(t, open, slices.Concat(data, []byte("postedclosed")))
		assert.NoError(t, tp.Await(t, shut))
	})
}

func TestCallsFromOtherGoroutines(t *testing.T) {
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		h := &handler{onTraffic: func(c gnet.Conn) gnet.Action {
			_, _ = fmt.Fprint(c, "woken with ", c.InboundBuffered())
			return gnet.None
		}}
		client := serve(t, p, h).dial(t)
		c, results := tp.Await(t, h.opened), make(chan error, 1)
		report := func(_ gnet.Conn, err error) error {
			results <- err
			return nil
		}
		var want []byte
		for i := range 200 {
			want = fmt.Append(want, i)
			require.NoError(t, c.AsyncWrite(fmt.Append(nil, i), nil))
		}
		require.NoError(t, c.AsyncWritev([][]byte{[]byte("a"), []byte("b")}, report))
		assert.NoError(t, tp.Await(t, results))
		tp.Expect(t, client, string(want)+"ab")

		require.NoError(t, c.Wake(report))
		assert.NoError(t, tp.Await(t, results))
		tp.Expect(t, client, "woken with 0")

		require.NoError(t, c.CloseWithCallback(report))
		assert.NoError(t, tp.Await(t, results))
		require.NoError(t, c.AsyncWrite([]byte("late"), report))
		assert.ErrorIs(t, tp.Await(t, results), net.ErrClosed)
		require.NoError(t, c.Wake(report))
		assert.NoError(t, tp.Await(t, results))
		tp.ExpectToEOF(t, client, nil)
	})
}

func TestHandlerRequestsDoNotAllocate(t *testing.T) {
	c, message := serve(t, tp.New(t, tp.Ring), new(handler)).dial(t), make([]byte, 100)
	var err error
	assert.Zero(t, testing.AllocsPerRun(500, func() {
		_, writeErr := c.Write(message)
		_, readErr := io.ReadFull(c, message)
		err = cmp.Or(err, writeErr, readErr)
	}))
	assert.NoError(t, err)
}
