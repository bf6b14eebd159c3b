//go:build linux

package e2e

import (
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	mib       = 1 << 20
	copyBytes = 256 << 10
)

var peerAddr = netip.AddrPortFrom(duetIP, 7000)

func (r *rig) dialPeer(t *testing.T) *net.TCPConn {
	t.Helper()
	return r.dial(t, "tcp", peerAddr).(*net.TCPConn)
}

// tell sends the peer program its command.
func tell(t *testing.T, c net.Conn, command string) {
	t.Helper()
	_, err := io.WriteString(c, command+"\n")
	require.NoError(t, err)
}

// requireReset expects that the other end has forgotten the connection. The reset
// answers the write, or else a delayed acknowledgement that went before it.
func requireReset(t *testing.T, c net.Conn) {
	t.Helper()
	_, err := io.WriteString(c, "still there?\n")
	if err == nil {
		_, err = c.Read(make([]byte, 1))
	}
	require.ErrorIs(t, err, syscall.ECONNRESET)
}

func randomBytes(size int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{1}), size) }

// A moving connection has as long as it likes, provided that it never stalls.
type moving struct{ conn net.Conn }

func (m moving) Read(p []byte) (int, error) {
	_ = m.conn.SetReadDeadline(time.Now().Add(patience))
	return m.conn.Read(p)
}

func (m moving) Write(p []byte) (int, error) {
	_ = m.conn.SetWriteDeadline(time.Now().Add(patience))
	return m.conn.Write(p)
}

// upload sends size bytes to Duet, checks that they arrived, and describes the speed.
func upload(t *testing.T, c *net.TCPConn, size int64) string {
	t.Helper()
	start, hash := time.Now(), sha256.New()
	tell(t, c, "sum")
	_, err := io.CopyBuffer(io.MultiWriter(moving{c}, hash), randomBytes(size), make([]byte, copyBytes))
	require.NoError(t, err)
	require.NoError(t, c.CloseWrite())
	requireRest(t, c, hash.Sum(nil))
	return speed(size, time.Since(start))
}

// download is upload the other way.
func download(t *testing.T, c *net.TCPConn, size int64) string {
	t.Helper()
	start := time.Now()
	beginDownload(t, c, size)()
	return speed(size, time.Since(start))
}

// beginDownload returns when the first bytes have arrived.
func beginDownload(t *testing.T, c *net.TCPConn, size int64) (finish func()) {
	t.Helper()
	hash := sha256.New()
	tell(t, c, fmt.Sprint("send ", size))
	first, err := io.CopyN(hash, c, 1)
	require.NoError(t, err)
	return func() {
		t.Helper()
		rest, err := io.CopyBuffer(hash, io.LimitReader(moving{c}, size-first), make([]byte, copyBytes))
		require.NoError(t, err, "after %d bytes", rest)
		require.Equal(t, size, first+rest)
		requireRest(t, c, hash.Sum(nil))
	}
}

func requireRest(t *testing.T, c net.Conn, sum []byte) {
	t.Helper()
	theirs, err := io.ReadAll(moving{c})
	require.NoError(t, err)
	require.Equal(t, sum, theirs, "SHA-256")
}

func speed(size int64, took time.Duration) string {
	return fmt.Sprintf("%d MiB in %.2f s, %.1f MiB/s", size/mib, took.Seconds(), float64(size)/mib/took.Seconds())
}

// requireEcho sends size bytes, as one datagram on UDP, and expects them back.
func requireEcho(t *testing.T, c net.Conn, size int64) {
	t.Helper()
	sent, err := io.ReadAll(randomBytes(size))
	require.NoError(t, err)
	_, err = c.Write(sent)
	require.NoError(t, err)
	got := make([]byte, size)
	_, err = io.ReadFull(c, got)
	require.NoError(t, err)
	require.Equal(t, sent, got)
}

// openEcho returns a connection on which an echo has already worked.
func (r *rig) openEcho(t *testing.T) *net.TCPConn {
	t.Helper()
	c := r.dialPeer(t)
	tell(t, c, "echo")
	requireEcho(t, c, 100)
	return c
}
