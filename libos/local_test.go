package libos_test

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/libos"
	tp "github.com/duet/duet/libos/internal/testpair"
)

// fill writes until the connection has no more room, and returns how much of data it took.
func fill(t *testing.T, c net.Conn, data []byte) int {
	t.Helper()
	require.NoError(t, c.SetWriteDeadline(time.Now().Add(100*time.Millisecond)))
	n, err := c.Write(data)
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	require.NoError(t, c.SetWriteDeadline(time.Now().Add(tp.Patience)))
	return n
}

func abort(t *testing.T, c libos.TCPConn) {
	t.Helper()
	require.NoError(t, errors.Join(c.SetLinger(0), c.Close()))
}

func TestLocalErrorsReadAsThoseOfNet(t *testing.T) {
	t.Parallel()
	transcript := func(kind tp.Kind) (lines []string) {
		p := tp.New(t, kind)
		ln := p.Listen(t)
		c := p.Dial(t, "tcp4", ln.Addr().String()).(libos.TCPConn)
		peer := tp.Accept(t, ln)
		names := strings.NewReplacer(c.LocalAddr().String(), "client", ln.Addr().String(), "server")
		note := func(n int, err error) { lines = append(lines, names.Replace(fmt.Sprintf("%d %T %v", n, err, err))) }
		noteCalls := func(c net.Conn) {
			note(c.Write([]byte("a")))
			note(c.Write(nil))
			note(libos.NewBlob([]byte("b")).Len(), second(libos.NewBlob([]byte("b")).WriteTo(c)))
			note(c.Read(make([]byte, 1)))
			note(c.Read(nil))
		}
		require.NoError(t, c.SetDeadline(time.Unix(1, 0)))
		noteCalls(c)
		require.NoError(t, errors.Join(c.SetDeadline(time.Time{}), c.CloseWrite(), peer.CloseWrite()))
		noteCalls(c)
		noteCalls(peer)
		note(0, c.Close())
		noteCalls(c)
		note(0, errors.Join(c.Close(), c.CloseRead(), c.CloseWrite(), c.SetLinger(0)))

		require.NoError(t, ln.(interface{ SetDeadline(time.Time) error }).SetDeadline(time.Unix(1, 0)))
		note(0, second(ln.Accept()))
		note(0, ln.Close())
		note(0, errors.Join(second(ln.Accept()), ln.Close()))
		return lines
	}
	assert.Equal(t, transcript(tp.Kernel), transcript(tp.Local))
}

func second[T any](_ T, err error) error { return err }

func TestAResetIsNeverAnEndOfFile(t *testing.T) {
	data := tp.Noise(20 << 20)
	tp.On(t, tp.Duet, func(t *testing.T, p tp.Pair) {
		client, server := p.Connect(t)
		fill(t, client, data)
		abort(t, client)
		require.Eventually(t, func() bool { return second(io.WriteString(server, "a line\n")) != nil }, tp.Patience, tp.Tick)
		for range 2 {
			_, err := io.Copy(io.Discard, server)
			requireOpError(t, err, "read", syscall.ECONNRESET)
		}
	})
}

// Linux gives the reset to the write, and its reads then end as if the upload were whole.
func TestAResetOnLocalBesideLinux(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("other kernels report a reset in other ways")
	}
	t.Parallel()
	data := tp.Noise(20 << 20)
	interruptedUpload := func(kind tp.Kind) (writeErr, readErr error) {
		client, server := tp.New(t, kind).Connect(t)
		fill(t, client, data)
		abort(t, client)
		require.Eventually(t, func() bool {
			_, writeErr = io.WriteString(server, "a line\n")
			return writeErr != nil
		}, tp.Patience, tp.Tick)
		return writeErr, second(io.Copy(io.Discard, server))
	}
	writeErr, readErr := interruptedUpload(tp.Kernel)
	assert.ErrorIs(t, writeErr, syscall.ECONNRESET)
	assert.NoError(t, readErr)
	writeErr, readErr = interruptedUpload(tp.Local)
	assert.ErrorIs(t, writeErr, syscall.ECONNRESET)
	assert.ErrorIs(t, readErr, syscall.ECONNRESET)
}

// The kernel tells only one of the two calls.
func TestAResetReachesAReadThatRacesAWrite(t *testing.T) {
	tp.On(t, []tp.Kind{tp.Local}, func(t *testing.T, p tp.Pair) {
		for range 200 {
			client, server := p.Connect(t)
			read, write := tp.Go(func() error { return readByte(server) }), tp.Go(func() error { return writeUntilError(server) })
			require.NoError(t, readByte(client))
			abort(t, client)
			require.ErrorIs(t, tp.Await(t, read), syscall.ECONNRESET)
			require.Error(t, tp.Await(t, write))
			require.NoError(t, server.Close())
		}
	})
}

func TestAWriteGoesOnAfterItsDeadlineWithOtherBytes(t *testing.T) {
	data := tp.Noise(20 << 20)
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		client, server := p.Connect(t)
		n := fill(t, client, data)
		sent := tp.Go(func() error { return errors.Join(second(io.WriteString(client, "the end")), client.Close()) })
		tp.ExpectToEOF(t, server, append(data[:n:n], "the end"...))
		assert.NoError(t, tp.Await(t, sent))
	})
}

func TestLingerOnLocalIsTheKernels(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("other kernels do not linger on a non-blocking socket")
	}
	data := tp.Noise(20 << 20)
	tp.On(t, []tp.Kind{tp.Local, tp.Kernel}, func(t *testing.T, p tp.Pair) {
		client, server := p.Connect(t)
		n := fill(t, client, data)
		require.NoError(t, client.SetLinger(3600))
		closed := tp.Go(client.Close)
		letBlock()
		assert.Empty(t, closed)
		tp.ExpectToEOF(t, server, data[:n])
		assert.NoError(t, tp.Await(t, closed))
	})
}

// It is not parallel, since it uses up the whole process's descriptors.
func TestAcceptOnLocalReportsALackOfDescriptors(t *testing.T) {
	for _, kind := range []tp.Kind{tp.Local, tp.Kernel} {
		p := tp.New(t, kind)
		ln := p.Listen(t)
		p.Dial(t, "tcp", ln.Addr().String())
		var limit syscall.Rlimit
		require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
		require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max}))
		_, err := ln.Accept()
		require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit))
		requireOpError(t, err, "accept", syscall.EMFILE)
		if runtime.GOOS == "linux" { // others drop the connection
			tp.Accept(t, ln)
		}
	}
}

func TestStalledWritersOnLocalStayWithinTheBudget(t *testing.T) {
	t.Parallel()
	const budget, stalled = 4 << 20, 48
	p := tp.Pair{Server: tp.Open(t, libos.Config{Memory: budget}), Client: tp.Open(t, libos.Config{Link: "kernel"}), Host: "127.0.0.1"}
	data := tp.Noise(1 << 20)
	var clients []net.Conn
	var writes []<-chan error
	for range stalled {
		client, server := p.Connect(t)
		require.NoError(t, server.SetWriteBuffer(128<<10))
		clients = append(clients, client)
		writes = append(writes, tp.Go(func() error { return errors.Join(second(server.Write(data)), server.Close()) }))
	}
	require.Eventually(t, func() bool { return p.Server.Stats().BufferBytes > budget/4 }, tp.Patience, tp.Tick)
	letBlock()
	for i := stalled - 1; i >= 0; i-- { // the last came too late to keep their bytes
		assert.LessOrEqual(t, p.Server.Stats().BufferBytes, budget)
		tp.ExpectToEOF(t, clients[i], data)
		require.NoError(t, tp.Await(t, writes[i]))
	}
	assert.Zero(t, p.Server.Stats().BufferBytes)
}

// It is not parallel, since it counts the whole process's goroutines and allocations.
func TestLocalConnectionsHoldNothingBetweenCalls(t *testing.T) {
	const count = 100
	p := tp.New(t, tp.Local)
	goroutines, message := runtime.NumGoroutine(), make([]byte, 100)
	var client, server net.Conn
	var err error
	exchange := func() {
		err = cmp.Or(err, second(client.Write(message)), second(io.ReadFull(server, message)))
		client, server = server, client
	}
	for range count {
		client, server = p.Connect(t)
		exchange()
		exchange()
		exchange()
	}
	stats := p.Server.Stats()
	assert.Equal(t, count, stats.Connections)
	assert.Zero(t, stats.BufferBytes)
	assert.Less(t, runtime.NumGoroutine()-goroutines, count/2)
	assert.Zero(t, testing.AllocsPerRun(500, exchange))
	require.NoError(t, err)
}
