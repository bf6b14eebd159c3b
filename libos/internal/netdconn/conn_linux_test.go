package netdconn_test

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/nettest"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/libos/internal/netdconn"
	"github.com/duet/duet/libos/internal/nonblock"
	"github.com/duet/duet/libos/internal/shm"
	tp "github.com/duet/duet/libos/internal/testpair"
)

// A broker gives both ends of one connection the same memory.
type broker struct {
	t      *testing.T
	once   sync.Once
	memory int
}

func (*broker) Serves(netip.Addr) bool { return true }

func (b *broker) Pair(_ context.Context, _, _ netip.AddrPort, size int) (_ int, err error) {
	b.once.Do(func() {
		assert.NoError(b.t, unix.Ftruncate(b.memory, int64(size)))
		_, err = unix.FcntlInt(uintptr(b.memory), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL)
		assert.NoError(b.t, err)
	})
	return unix.Dup(b.memory)
}

func paired(t *testing.T, p tp.Pair) (a, b *netdconn.Conn) {
	memory, err := unix.MemfdCreate("test", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	require.NoError(t, err)
	defer unix.Close(memory)
	netd := &netdconn.Netd{Broker: &broker{t: t, memory: memory}, Streams: new(shm.Group)}
	client, server := p.Connect(t)
	a, b = netd.Wrap(client, "tcp").(*netdconn.Conn), netd.Wrap(server, "tcp").(*netdconn.Conn)
	t.Cleanup(func() { _, _ = a.Close(), b.Close() })
	for began := time.Now(); !a.Shared.Paired() || !b.Shared.Paired(); {
		require.Less(t, time.Since(began), tp.Patience)
		tp.Send(t, a, "x")
		tp.Expect(t, b, "x")
	}
	return a, b
}

func TestConformance(t *testing.T) {
	p := tp.New(t, tp.Ring)
	nettest.TestConn(t, func() (_, _ net.Conn, stop func(), _ error) {
		a, b := paired(t, p)
		return a, b, func() { _, _ = a.Close(), b.Close() }, nil
	})
}

// The echo reads and writes as an event loop does.
func TestAnEchoThatNeverBlocks(t *testing.T) {
	a, b := paired(t, tp.New(t, tp.Ring))
	go func() {
		defer b.Close()
		for s, buffer := b.Stream(), make([]byte, 64<<10); ; {
			n, err := s.TryRead(buffer)
			if err == nil {
				_, err = nonblock.WriteAll(s, buffer[:n])
			}
			if err != nil {
				return
			}
			if n < len(buffer) {
				s.AwaitRead()
			}
		}
	}()
	sent := tp.Noise(16 << 20)
	require.NoError(t, a.SetDeadline(time.Now().Add(tp.Patience)))
	go func() {
		_, err := a.Write(sent)
		assert.NoError(t, err)
		assert.NoError(t, a.CloseWrite())
	}()
	got, err := io.ReadAll(a)
	require.NoError(t, err, "after %d bytes", len(got))
	assert.True(t, bytes.Equal(sent, got))
}
