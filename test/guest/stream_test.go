//go:build guest && linux

package guest

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

var bulkMiB = flag.Int("mib", 64, "MiB that a bulk transfer moves each way")

const (
	chunkBytes = 32 << 10
	// progressBytes is several times what a transfer has in flight, so most of it
	// has crossed the link as it is at the time of the call.
	progressBytes = 4 * chunkBytes
	// fullSegment is the payload of a frame of 1,514 bytes, with IPv4 and TCP timestamps.
	fullSegment = 1448
)

// noise is what streams consist of, over and over, because an emulated processor is slow to make and hash
// random bytes. Its period is prime, so that no misplaced segment or buffer matches by chance.
var noise = func() []byte {
	period := make([]byte, 1_000_003)
	_, _ = rand.NewChaCha8([32]byte{}).Read(period)
	return append(period, period[:chunkBytes]...)
}()

// chunk returns the nth piece of a stream.
func chunk(n int) []byte { return noise[n*chunkBytes%(len(noise)-chunkBytes):][:chunkBytes] }

// echo sends data, and checks what comes back.
func echo(conn net.Conn, data []byte) error {
	if _, err := conn.Write(data); err != nil {
		return err
	}
	return expect(conn, data, make([]byte, len(data)))
}

// hangUp closes a connection, and waits until the other side has too, so that a program which then ends leaves no stream.
func hangUp(t *testing.T, conn net.Conn) {
	require.NoError(t, conn.(*net.TCPConn).CloseWrite())
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	_, err := conn.Read(make([]byte, 1))
	require.ErrorIs(t, err, io.EOF)
	require.NoError(t, conn.Close())
}

func expect(conn net.Conn, data, buffer []byte) error {
	_ = conn.SetDeadline(time.Now().Add(patience))
	if _, err := io.ReadFull(conn, buffer); err != nil {
		return err
	}
	if !bytes.Equal(data, buffer) {
		return errors.New("other bytes came back than were sent")
	}
	return nil
}

// echoBulk moves -mib each way at once, and checks every byte, and that frames of the full size carried them.
func echoBulk(t *testing.T, conn net.Conn) {
	chunks, start := *bulkMiB<<20/chunkBytes, time.Now()
	go func() {
		for n := range chunks {
			if _, err := conn.Write(chunk(n)); err != nil {
				return // and the reader fails
			}
		}
	}()
	buffer := make([]byte, chunkBytes)
	for n := range chunks {
		if err := expect(conn, chunk(n), buffer); err != nil {
			require.NoError(t, err, "after %d KiB: %+v", n*chunkBytes>>10, tcpInfo(t, conn))
		}
	}
	info := tcpInfo(t, conn)
	assert.EqualValues(t, fullSegment, info.Snd_mss, "the size of the segments sent")
	assert.EqualValues(t, fullSegment, info.Rcv_mss, "the size of the segments received")
	t.Logf("%d MiB each way in %.0f s; the client resent %d segments", *bulkMiB, time.Since(start).Seconds(), info.Total_retrans)
}

func tcpInfo(t *testing.T, conn net.Conn) (info *unix.TCPInfo) {
	raw, err := conn.(*net.TCPConn).SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) { info, err = unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO) }))
	require.NoError(t, err)
	return info
}

// A transfer echoes chunks until it is told to finish.
type transfer struct {
	bytes atomic.Int64
	stop  context.CancelFunc
	ended chan error
}

// startTransfer rests between chunks, which leaves the guest's one processor to what the test is about.
func startTransfer(t *testing.T, conn net.Conn, rest time.Duration) *transfer {
	ctx, stop := context.WithCancel(t.Context())
	tr := &transfer{stop: stop, ended: make(chan error, 1)}
	go func() {
		for n := 0; ctx.Err() == nil; n++ {
			if err := echo(conn, chunk(n)); err != nil {
				tr.ended <- fmt.Errorf("%v, after %d bytes: %w", conn.RemoteAddr(), tr.bytes.Load(), err)
				return
			}
			tr.bytes.Add(chunkBytes)
			time.Sleep(rest)
		}
		tr.ended <- nil
	}()
	return tr
}

func (tr *transfer) awaitProgress(t *testing.T) {
	t.Helper()
	for goal := tr.bytes.Load() + progressBytes; tr.bytes.Load() < goal; {
		select {
		case err := <-tr.ended:
			require.FailNow(t, "the transfer ended", "%v", err)
		case <-time.After(retry):
		}
	}
}

func (tr *transfer) finish(t *testing.T) {
	t.Helper()
	tr.stop()
	require.NoError(t, <-tr.ended)
	t.Logf("%d KiB came back intact", tr.bytes.Load()>>10)
}
