package shm_test

import (
	"errors"
	"flag"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/libos/internal/loopback"
)

var kills = flag.Int("kills", 10, "how often each end of a connection is killed")

// childVariable holds the role of a process that a test has started, the address that it dials and its counter's file.
const childVariable = "SHM_TEST_CHILD"

func TestMain(m *testing.M) {
	if args := strings.SplitN(os.Getenv(childVariable), " ", 3); len(args) == 3 {
		panic(runChild(args[0], args[1], args[2]))
	}
	os.Exit(m.Run())
}

// openCounter maps a number that outlives the process which stores it.
func openCounter(path string) (_ *atomic.Int64, unmap func(), _ error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, nil, err
	}
	defer file.Close()
	memory, err := syscall.Mmap(int(file.Fd()), 0, 8, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
	if err = errors.Join(err, file.Truncate(8)); err != nil {
		return nil, nil, err
	}
	return (*atomic.Int64)(unsafe.Pointer(&memory[0])), func() { _ = syscall.Munmap(memory) }, nil
}

const period = 251

// pattern returns size bytes of the stream, from a position.
var pattern = func() func(at int64, size int) []byte {
	all := make([]byte, 64<<10+period)
	for i := range all {
		all[i] = byte(i % period)
	}
	return func(at int64, size int) []byte { return all[at%period:][:size] }
}()

func pieceSize() int { return 1 + rand.N(64<<10)>>rand.N(16) }

// runChild moves bytes, and counts them, until it is killed or its parent has gone.
func runChild(role, address, counterPath string) error {
	counter, _, err := openCounter(counterPath)
	if err != nil {
		return err
	}
	kernel, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	c := wrap(kernel)
	for buffer := make([]byte, 64<<10); err == nil; {
		var n int
		if role == "writer" {
			n, err = c.Write(pattern(counter.Load(), pieceSize()))
		} else {
			n, err = c.Read(buffer[:pieceSize()])
		}
		counter.Add(int64(n))
	}
	return err
}

type child struct {
	conn    *conn
	counter *atomic.Int64
	process *os.Process
	killed  time.Time
}

func (c *child) kill() {
	if c.killed.IsZero() {
		c.killed = time.Now()
		_ = c.process.Kill()
	}
}

// killChildren runs test for each of them, and logs how soon it returned after the kill.
func killChildren(t *testing.T, role string, test func(*child)) {
	t.Parallel()
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer ln.Close()
	path := filepath.Join(t.TempDir(), "counter")
	counter, unmap, err := openCounter(path)
	require.NoError(t, err)
	defer unmap()
	once := func() time.Duration {
		counter.Store(0)
		command := exec.Command(os.Args[0])
		command.Env = append(os.Environ(), childVariable+"="+role+" "+ln.Addr().String()+" "+path)
		require.NoError(t, command.Start())
		c := &child{counter: counter, process: command.Process}
		defer func() {
			c.kill()
			_ = command.Wait()
		}()
		kernel, err := ln.Accept()
		require.NoError(t, err)
		c.conn = wrap(kernel)
		defer c.conn.Close()
		require.NoError(t, c.conn.SetDeadline(time.Now().Add(patience)))
		test(c)
		return time.Since(c.killed)
	}
	var delays []time.Duration
	for range *kills {
		delays = append(delays, once())
	}
	slices.Sort(delays)
	t.Logf("%d kills were noticed after %v in the median, and %v at most", *kills, delays[len(delays)/2], delays[len(delays)-1])
}

func TestAKilledWriterLosesNoAcceptedByte(t *testing.T) {
	killChildren(t, "writer", func(c *child) {
		buffer, read := make([]byte, 64<<10), int64(0)
		for readsFromRing := rand.N(50); ; {
			carried := c.conn.stream.Carried()
			n, err := c.conn.Read(buffer[:pieceSize()])
			if errors.Is(err, io.EOF) {
				break
			}
			require.NoError(t, err)
			require.True(t, slices.Equal(pattern(read, n), buffer[:n]), "at byte %d", read)
			read += int64(n)
			if c.conn.stream.Carried() == carried {
				if readsFromRing--; readsFromRing < 0 {
					c.kill()
				}
			}
		}
		require.False(t, c.killed.IsZero())
		assert.GreaterOrEqual(t, read, c.counter.Load())
	})
}

func TestAKilledReaderResetsItsWriter(t *testing.T) {
	killChildren(t, "reader", func(c *child) {
		for writesToRing := rand.N(50); ; {
			_, err := c.conn.Write(pattern(0, pieceSize()))
			if err != nil {
				require.False(t, c.killed.IsZero(), err)
				require.True(t, errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE), err)
				return
			}
			if _, inRing := c.conn.stream.Buffered(); inRing > 0 {
				if writesToRing--; writesToRing < 0 {
					c.kill()
				}
			}
		}
	})
}

func TestDyingWithUnreadBytesIsNoEndOfFile(t *testing.T) {
	a, b := paired(t)
	leaveInRing(t, a, b, []byte("unread"))
	require.NoError(t, loopback.Unwrap(b.Conn).Close()) // which is all that the kernel does for a dead process
	_, err := io.ReadAll(a)
	assert.ErrorIs(t, err, syscall.ECONNRESET)
}
