package shm_test

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/nettest"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/libos/internal/loopback"
	"github.com/duet/duet/libos/internal/shm"
	"github.com/duet/duet/libos/internal/shm/ring"
)

const patience = time.Minute

// A conn opens its ring before each read.
type conn struct {
	*loopback.Conn
	stream  *shm.Stream
	reading sync.Mutex
}

func wrap(c net.Conn) *conn {
	wrapped := loopback.NewConn(c.(*net.TCPConn), "tcp", new(shm.Group))
	return &conn{Conn: wrapped, stream: wrapped.Shared}
}

func (c *conn) Read(p []byte) (int, error) {
	c.reading.Lock()
	defer c.reading.Unlock()
	c.stream.OpenRing()
	return c.Conn.Read(p)
}

func connect(t testing.TB) (client, server net.Conn) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer ln.Close()
	client, err = net.Dial("tcp", ln.Addr().String())
	require.NoError(t, err)
	server, err = ln.Accept()
	require.NoError(t, err)
	return client, server
}

func exchange(t testing.TB, from, to net.Conn, text string) {
	_, err := io.WriteString(from, text)
	require.NoError(t, err)
	got := make([]byte, len(text))
	_, err = io.ReadFull(to, got)
	require.NoError(t, err)
	require.Equal(t, text, string(got))
}

func paired(t testing.TB) (a, b *conn) {
	client, server := connect(t)
	a, b = wrap(client), wrap(server)
	t.Cleanup(func() { _, _ = a.Close(), b.Close() })
	for began := time.Now(); !a.stream.Paired() || !b.stream.Paired(); {
		require.Less(t, time.Since(began), patience)
		exchange(t, a, b, "x")
	}
	return a, b
}

// leaveInRing returns once text, and nothing else, is unread in the ring.
func leaveInRing(t *testing.T, from, to *conn, text []byte) {
	for began := time.Now(); ; {
		require.Less(t, time.Since(began), patience)
		to.stream.OpenRing()
		_, err := from.Write(text)
		require.NoError(t, err)
		if unread, _ := to.stream.Buffered(); unread == len(text) {
			return
		}
		_, err = io.ReadFull(to, make([]byte, len(text)))
		require.NoError(t, err)
	}
}

func TestConformance(t *testing.T) {
	nettest.TestConn(t, func() (_, _ net.Conn, stop func(), _ error) {
		a, b := paired(t)
		return a, b, func() { _, _ = a.Close(), b.Close() }, nil
	})
}

// echoNoise sends noise in pieces of all sizes, and checks the echo. Pauses make both ends change between the ring and the carrier.
func echoNoise(t *testing.T, a, b *conn, size int) {
	go func() {
		_, _ = io.Copy(struct{ io.Writer }{b}, struct{ io.Reader }{b})
		_ = b.CloseWrite()
	}()
	sent, got := sha256.New(), sha256.New()
	var writer sync.WaitGroup
	writer.Go(func() {
		noise := make([]byte, 2<<20)
		_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
		for left := size; left > 0; {
			piece := noise[rand.N(1<<20):][:min(left, 1+rand.N(1<<20)>>rand.N(20))]
			_, err := io.MultiWriter(sent, a).Write(piece)
			assert.NoError(t, err)
			if left -= len(piece); rand.N(20) == 0 {
				time.Sleep(rand.N(300 * time.Microsecond))
			}
		}
		assert.NoError(t, a.CloseWrite())
	})
	n, err := io.Copy(got, a)
	writer.Wait()
	require.NoError(t, err)
	assert.EqualValues(t, size, n)
	assert.Equal(t, sent.Sum(nil), got.Sum(nil))
}

func TestAStreamArrivesWhole(t *testing.T) {
	a, b := paired(t)
	leaveInRing(t, a, b, []byte("first"))
	_, err := io.ReadFull(b, make([]byte, 5))
	require.NoError(t, err)
	echoNoise(t, a, b, 64<<20)
	t.Logf("the carriers had %d and %d KiB of 65536", a.stream.Carried()>>10, b.stream.Carried()>>10)
}

func TestABusyConnectionLeavesTheKernelByItself(t *testing.T) {
	a, b := paired(t)
	for began, inARow := time.Now(), 0; inARow < 100; inARow++ {
		require.Less(t, time.Since(began), patience)
		before := b.stream.Carried()
		if exchange(t, a.Conn, b.Conn, "hello"); b.stream.Carried() != before {
			inARow = 0
		}
	}
	message := make([]byte, 13)
	assert.Zero(t, testing.AllocsPerRun(1000, func() {
		_, _ = a.Write(message)
		_, _ = b.Conn.Read(message)
	}))
}

func TestAReaderThatNeverWaitsReopensItsRing(t *testing.T) {
	a, b := paired(t)
	leaveInRing(t, a, b, []byte("one"))
	_, err := io.ReadFull(b, make([]byte, 3))
	require.NoError(t, err)
	b.stream.SealRing()
	leaveInRing(t, a, b, []byte("two"))
}

func TestAPeerThatIsNotDuetSeesPlainTCP(t *testing.T) {
	client, plain := connect(t)
	c := wrap(client)
	defer plain.Close()
	for range 1000 {
		exchange(t, c, plain, "ping")
		exchange(t, plain, c, "pong")
	}
	assert.False(t, c.stream.Paired())
	require.NoError(t, c.Close())
	rest, err := io.ReadAll(plain)
	require.NoError(t, err)
	assert.Empty(t, rest)
}

func TestClose(t *testing.T) {
	t.Run("leaves what was written", func(t *testing.T) {
		a, b := paired(t)
		leaveInRing(t, a, b, []byte("last words"))
		require.NoError(t, a.Close())
		got, err := io.ReadAll(b)
		require.NoError(t, err)
		assert.Equal(t, "last words", string(got))
	})
	t.Run("with unread bytes resets", func(t *testing.T) {
		a, b := paired(t)
		leaveInRing(t, a, b, []byte("unread"))
		require.NoError(t, b.Close())
		_, err := io.ReadAll(a)
		require.ErrorIs(t, err, syscall.ECONNRESET)
		_, err = b.Read(make([]byte, 1))
		assert.ErrorIs(t, err, net.ErrClosed)
	})
	t.Run("without lingering resets", func(t *testing.T) {
		a, b := paired(t)
		leaveInRing(t, a, b, []byte("cut short"))
		require.NoError(t, errors.Join(a.SetLinger(0), a.Close()))
		_, err := io.ReadAll(b)
		assert.ErrorIs(t, err, syscall.ECONNRESET)
	})
	t.Run("of one half leaves the other", func(t *testing.T) {
		a, b := paired(t)
		leaveInRing(t, b, a, []byte("answer"))
		require.NoError(t, a.CloseWrite())
		_, err := b.Read(make([]byte, 1))
		require.ErrorIs(t, err, io.EOF)
		_, err = a.Write([]byte("more"))
		require.ErrorIs(t, err, syscall.EPIPE)
		require.NoError(t, b.Close())
		got, err := io.ReadAll(a)
		require.NoError(t, err)
		assert.Equal(t, "answer", string(got))
	})
}

func TestReleaseLosesNothing(t *testing.T) {
	a, b := paired(t)
	leaveInRing(t, a, b, []byte("one"))
	require.ErrorIs(t, b.stream.Release(), shm.ErrUnread)
	_, err := io.ReadFull(b.Conn, make([]byte, 3))
	require.NoError(t, err)
	require.NoError(t, b.stream.Release())
	exchange(t, a, loopback.Unwrap(b.Conn), "two")
	exchange(t, loopback.Unwrap(b.Conn), a, "three")
}

// filled returns a connection on which a's last write has found the ring full.
func filled(t *testing.T) (a, b *conn) {
	for began := time.Now(); ; {
		require.Less(t, time.Since(began), patience)
		a, b = paired(t)
		leaveInRing(t, a, b, []byte("x"))
		_, err := a.stream.Write(make([]byte, ring.Size))
		require.NoError(t, err)
		if unread, _ := b.stream.Buffered(); unread == ring.Size {
			return a, b
		}
	}
}

// The poller does not give up on such a writer for as long as other connections keep it busy.
func TestAWriterIsWokenWhenTheReaderSealsAFullRing(t *testing.T) {
	a, b := filled(t)
	b.stream.SealRing()
	require.Eventually(t, a.stream.WriterInterrupted, patience, time.Millisecond)
}

// The carrier has had room all along, so the netpoller would never wake that writer.
func TestReleaseHasARefusedWriterTryOnceMore(t *testing.T) {
	a, _ := filled(t)
	require.NoError(t, a.stream.Release())
	assert.True(t, a.stream.AwaitWrite())
	assert.False(t, a.stream.AwaitWrite())
}

func TestAFullRingOverflowsIntoTheKernel(t *testing.T) {
	a, b := paired(t)
	leaveInRing(t, a, b, []byte("x"))
	sent := bytes.Repeat([]byte("0123456789"), (ring.Size+20_000)/10)
	require.NoError(t, a.SetDeadline(time.Now().Add(patience)))
	_, err := a.Write(sent) // nobody reads yet
	require.NoError(t, errors.Join(err, a.Close()))
	got, err := io.ReadAll(b)
	require.NoError(t, err)
	assert.True(t, "x"+string(sent) == string(got))
}

func TestAQuietRingGivesItsPagesBack(t *testing.T) {
	t.Parallel()
	a, b := paired(t)
	resident := func() (bytes int) {
		a.stream.UseMemory(func(memory []byte) {
			pages := make([]byte, len(memory)/os.Getpagesize())
			_, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&memory[0])), uintptr(len(memory)), uintptr(unsafe.Pointer(&pages[0])))
			assert.Zero(t, errno)
			for _, page := range pages {
				bytes += int(page&1) * os.Getpagesize()
			}
		})
		return bytes
	}
	burst := make([]byte, 256<<10)
	leaveInRing(t, a, b, burst)
	assert.GreaterOrEqual(t, resident(), len(burst))
	_, err := io.ReadFull(b, burst)
	require.NoError(t, err)
	require.Eventually(t, func() bool { return resident() <= 2*os.Getpagesize() }, patience, 10*time.Millisecond)
	exchange(t, a, b, "still there")
}

func TestAPeerThatRewritesTheMemoryHarmsOnlyItsConnection(t *testing.T) {
	t.Parallel()
	var bystanders sync.WaitGroup
	defer bystanders.Wait()
	c, d := paired(t)
	bystanders.Go(func() { echoNoise(t, c, d, 16<<20) })
	for range 20 {
		victim, peer := paired(t)
		var calls sync.WaitGroup
		calls.Go(func() { _, _ = io.Copy(io.Discard, victim) })
		calls.Go(func() {
			for p := make([]byte, 5000); ; {
				if _, err := victim.Write(p); err != nil {
					return
				}
			}
		})
		for range 5000 {
			peer.stream.UseMemory(func(memory []byte) {
				const controlBlocks = 512
				memory[rand.N(controlBlocks)&^0x78] = byte(rand.N(256) >> rand.N(8) << rand.N(8))
				memory[rand.N(len(memory))]++
			})
		}
		require.NoError(t, victim.SetDeadline(time.Now()))
		calls.Wait()
		require.NoError(t, errors.Join(victim.Close(), peer.Close()))
	}
}
