package libos_test

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/nettest"

	"github.com/duet/duet/libos"
	tp "github.com/duet/duet/libos/internal/testpair"
)

func TestConnConforms(t *testing.T) {
	tp.On(t, tp.Duet, func(t *testing.T, p tp.Pair) {
		ln := p.Listen(t)
		nettest.TestConn(t, func() (client, server net.Conn, stop func(), err error) {
			if client, err = p.Client.DialContext(t.Context(), "tcp", ln.Addr().String()); err != nil {
				return nil, nil, nil, err
			}
			server, err = ln.Accept()
			return client, server, func() { _, _ = client.Close(), server.Close() }, err
		})
	})
}

func readByte(c net.Conn) error {
	_, err := c.Read(make([]byte, 1))
	return err
}

// writeUntilError gives up after more than any buffers hold.
func writeUntilError(c net.Conn) (err error) {
	chunk := make([]byte, 64<<10)
	for i := 0; i < 4096 && err == nil; i++ {
		_, err = c.Write(chunk)
	}
	return err
}

// letBlock gives a goroutine time to block. If it has not, the test is only weaker.
func letBlock() { time.Sleep(20 * time.Millisecond) }

func requireOpError(t *testing.T, err error, op string, cause error) {
	t.Helper()
	require.ErrorIs(t, err, cause)
	require.IsType(t, (*net.OpError)(nil), err)
	failure, _ := errors.AsType[*net.OpError](err)
	require.Equal(t, op, failure.Op)
}

func TestPastDeadlineEndsBlockedRead(t *testing.T) {
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		client, server := p.Connect(t)
		for _, past := range []time.Time{time.Unix(1, 0), time.Now().Add(-time.Hour), time.Now()} {
			require.NoError(t, server.SetReadDeadline(time.Time{}))
			read := tp.Go(func() error { return readByte(server) })
			letBlock()
			require.NoError(t, server.SetReadDeadline(past))
			err := tp.Await(t, read)
			requireOpError(t, err, "read", os.ErrDeadlineExceeded)
			assert.True(t, os.IsTimeout(err))
		}
		tp.Send(t, client, "a")
		assert.ErrorIs(t, readByte(server), os.ErrDeadlineExceeded, "even with data waiting")
		_, err := server.Read(nil)
		assert.NoError(t, err, "an empty read")
		require.NoError(t, server.SetReadDeadline(time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)))
		tp.Expect(t, server, "a")
	})
}

func TestDeadlineMovesUnderBlockedRead(t *testing.T) {
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		_, server := p.Connect(t)
		require.NoError(t, server.SetReadDeadline(time.Now().Add(time.Hour)))
		read := tp.Go(func() error { return readByte(server) })
		letBlock()
		deadline := time.Now().Add(30 * time.Millisecond)
		require.NoError(t, server.SetReadDeadline(deadline))
		assert.ErrorIs(t, tp.Await(t, read), os.ErrDeadlineExceeded)
		assert.False(t, time.Now().Before(deadline))
	})
}

func TestReplacedDeadlineDoesNotFire(t *testing.T) {
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		client, server := p.Connect(t)
		require.NoError(t, server.SetReadDeadline(time.Now().Add(60*time.Millisecond)))
		time.AfterFunc(10*time.Millisecond, func() { _, _ = client.Write([]byte("a")) })
		left := "ab"
		if readByte(server) == nil { // on a slow machine the deadline comes first
			left = "b"
		}
		require.NoError(t, server.SetReadDeadline(time.Now().Add(tp.Patience)))
		time.AfterFunc(100*time.Millisecond, func() { _, _ = client.Write([]byte("b")) })
		_, err := io.ReadFull(server, make([]byte, len(left)))
		assert.NoError(t, err)
	})
}

func TestWriteThatTimesOutCountsWhatItSent(t *testing.T) {
	data := tp.Noise(16 << 20)
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		client, server := p.Connect(t)
		require.NoError(t, client.SetWriteBuffer(64<<10))
		require.NoError(t, client.SetWriteDeadline(time.Now().Add(50*time.Millisecond)))
		n, err := client.Write(data)
		requireOpError(t, err, "write", os.ErrDeadlineExceeded)
		require.NoError(t, client.Close())
		tp.ExpectToEOF(t, server, data[:n])
	})
}

func TestAddressesOutliveTheConnection(t *testing.T) {
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		client, server := p.Connect(t)
		remote := server.RemoteAddr()
		require.IsType(t, (*net.TCPAddr)(nil), remote)
		assert.Equal(t, client.LocalAddr().String(), remote.String())
		assert.Equal(t, client.RemoteAddr().String(), server.LocalAddr().String())
		require.NoError(t, client.SetLinger(0))
		require.NoError(t, client.Close())
		requireOpError(t, readByte(server), "read", syscall.ECONNRESET)
		assert.Same(t, remote, server.RemoteAddr())
		requireOpError(t, writeUntilError(server), "write", syscall.EPIPE)
		require.NoError(t, server.Close())
		assert.Same(t, remote, server.RemoteAddr())
	})
}

func TestCloseWithUnreadDataResets(t *testing.T) {
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		client, server := p.Connect(t)
		tp.Send(t, client, "ab")
		tp.Expect(t, server, "a")
		tp.Send(t, server, "last words")
		require.NoError(t, server.Close())
		tp.Expect(t, client, "last words")
		assert.ErrorIs(t, readByte(client), syscall.ECONNRESET)
	})
}

func TestWriteToClosedPeerBreaksThePipe(t *testing.T) {
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		client, server := p.Connect(t)
		require.NoError(t, server.Close())
		assert.Equal(t, io.EOF, readByte(client))
		requireOpError(t, writeUntilError(client), "write", syscall.EPIPE)
	})
}

func TestHalfCloseStillGetsTheAnswer(t *testing.T) {
	answer := tp.Noise(2 << 20)
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		client, server := p.Connect(t)
		tp.Send(t, client, "question")
		require.NoError(t, client.CloseWrite())
		requireOpError(t, writeUntilError(client), "write", syscall.EPIPE)
		tp.ExpectToEOF(t, server, []byte("question"))
		sent := tp.Go(func() error {
			_, err := server.Write(answer)
			return errors.Join(err, server.Close())
		})
		tp.ExpectToEOF(t, client, answer)
		assert.NoError(t, tp.Await(t, sent))
	})
}

func TestShuttingOneDirectionEndsItsBlockedCall(t *testing.T) {
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		client, server := p.Connect(t)
		read := tp.Go(func() error { return readByte(client) })
		letBlock()
		require.NoError(t, client.CloseRead())
		assert.Equal(t, io.EOF, tp.Await(t, read))
		tp.Send(t, client, "a")
		tp.Expect(t, server, "a")
		write := tp.Go(func() error { return writeUntilError(client) })
		letBlock()
		require.NoError(t, client.CloseWrite())
		assert.ErrorIs(t, tp.Await(t, write), syscall.EPIPE)
	})
}

func TestCloseEndsEveryBlockedCall(t *testing.T) {
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		c, _ := p.Connect(t)
		var calls []<-chan error
		for range 3 {
			calls = append(calls, tp.Go(func() error { return readByte(c) }), tp.Go(func() error { return writeUntilError(c) }))
		}
		letBlock()
		require.NoError(t, c.Close())
		for _, call := range calls {
			assert.ErrorIs(t, tp.Await(t, call), net.ErrClosed)
		}
		requireOpError(t, readByte(c), "read", net.ErrClosed)
		requireOpError(t, writeUntilError(c), "write", net.ErrClosed)
		for _, err := range []error{c.Close(), c.CloseRead(), c.CloseWrite()} {
			requireOpError(t, err, "close", net.ErrClosed)
		}
		for _, err := range append(setEveryOption(c), c.SetDeadline(time.Now())) {
			requireOpError(t, err, "set", net.ErrClosed)
		}
	})
}

func setEveryOption(c libos.TCPConn) []error {
	return []error{
		c.SetNoDelay(false), c.SetNoDelay(true), c.SetLinger(-1), c.SetReadBuffer(128 << 10), c.SetWriteBuffer(128 << 10),
		c.SetKeepAlive(false), c.SetKeepAlive(true), c.SetKeepAlivePeriod(0), c.SetKeepAlivePeriod(1500 * time.Millisecond),
		c.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: time.Minute, Interval: -1}),
	}
}

func TestOptionsChangeDuringATransfer(t *testing.T) {
	data := tp.Noise(2 << 20)
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		client, server := p.Connect(t)
		sent := tp.Go(func() error {
			_, err := client.Write(data)
			return errors.Join(err, client.CloseWrite())
		})
		set := tp.Go(func() error { return errors.Join(append(setEveryOption(client), setEveryOption(server)...)...) })
		tp.ExpectToEOF(t, server, data)
		assert.NoError(t, tp.Await(t, sent))
		assert.NoError(t, tp.Await(t, set))
	})
}

func TestBufferSizesBoundWhatIsInFlight(t *testing.T) {
	tp.On(t, []tp.Kind{tp.Ring}, func(t *testing.T, p tp.Pair) {
		client, server := p.Connect(t)
		data := make([]byte, 4<<20)
		require.NoError(t, client.SetWriteBuffer(4<<10))
		require.NoError(t, server.SetReadBuffer(4<<10))
		require.NoError(t, client.SetWriteDeadline(time.Now().Add(50*time.Millisecond)))
		n, err := client.Write(data)
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		assert.LessOrEqual(t, n, 4<<10+64<<10, "the handshake's window cannot be taken back")

		require.NoError(t, client.SetWriteDeadline(time.Time{}))
		write := tp.Go(func() error {
			_, err := client.Write(data)
			return err
		})
		letBlock()
		require.NoError(t, client.SetWriteBuffer(8<<20))
		assert.NoError(t, tp.Await(t, write), "a larger buffer frees the writer")
	})
}

func TestLingerMakesCloseWaitForThePeer(t *testing.T) {
	data := tp.Noise(2 << 20)
	tp.On(t, []tp.Kind{tp.Ring, tp.Loops, tp.Self}, func(t *testing.T, p tp.Pair) {
		for _, seconds := range []int{3600, 1} {
			client, server := p.Connect(t)
			require.NoError(t, errors.Join(client.SetWriteBuffer(4<<20), client.SetLinger(seconds)))
			tp.Send(t, client, string(data))
			closed := tp.Go(client.Close)
			if seconds == 1 {
				assert.NoError(t, tp.Await(t, closed), "gives up, and sends in the background")
				tp.ExpectToEOF(t, server, data)
				continue
			}
			letBlock()
			assert.Empty(t, closed)
			tp.ExpectToEOF(t, server, data)
			assert.NoError(t, tp.Await(t, closed))
		}
	})
}

func TestConcurrentWritesDoNotInterleave(t *testing.T) {
	const writers, rounds, size = 4, 3, 500_000
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		client, server := p.Connect(t)
		for id := range byte(writers) {
			go func() {
				for range rounds {
					_, _ = client.Write(bytes.Repeat([]byte{id}, size)) // the reader notices a failure
				}
			}()
		}
		message := make([]byte, size)
		for range writers * rounds {
			_, err := io.ReadFull(server, message)
			require.NoError(t, err)
			require.Equal(t, size, bytes.Count(message, message[:1]))
		}
	})
}

func serveEcho(ln net.Listener) {
	for {
		c, err := ln.Accept()
		if err != nil {
			return
		}
		go func() {
			defer c.Close()
			_, _ = io.Copy(c, c)
		}()
	}
}

// echo sends message and reads it back.
func echo(c net.Conn, message []byte) error {
	if _, err := c.Write(message); err != nil {
		return err
	}
	_, err := io.ReadFull(c, message)
	return err
}

// Pauses of about a loop's spin catch it on its way to sleep, where a wake-up could be lost.
func TestManyConnectionsWithPauses(t *testing.T) {
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		ln := p.Listen(t)
		go serveEcho(ln)
		go serveEcho(ln)
		var clients sync.WaitGroup
		for range 16 {
			c := p.Dial(t, "tcp", ln.Addr().String())
			clients.Go(func() {
				for i := range 50 {
					message := []byte{byte(i)}
					assert.NoError(t, echo(c, message))
					assert.Equal(t, byte(i), message[0])
					time.Sleep(rand.N(400 * time.Microsecond))
				}
			})
		}
		clients.Wait()
	})
}

func TestRequestsDoNotAllocate(t *testing.T) {
	p := tp.New(t, tp.Ring)
	ln := p.Listen(t)
	go serveEcho(ln)
	c, message := p.Dial(t, "tcp", ln.Addr().String()), make([]byte, 100)
	var err error
	assert.Zero(t, testing.AllocsPerRun(500, func() {
		err = cmp.Or(err, c.SetDeadline(time.Now().Add(tp.Patience)), echo(c, message))
	}))
	assert.NoError(t, err)
}
