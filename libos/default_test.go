package libos

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestALoopbackDialOpensNoLink(t *testing.T) {
	// No netd runs in this folder, so the link cannot be opened, as when the service has it.
	dir, err := os.MkdirTemp("", "duet") //nolint:usetesting // t.TempDir may be too long for a socket's path
	require.NoError(t, err)
	defer os.RemoveAll(dir)
	l := newLazyStack(func() (Config, error) { return Config{Link: "shared", Dir: dir}, nil })
	service, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	sidecar, err := net.Listen("unix", filepath.Join(dir, "sidecar"))
	require.NoError(t, err)
	defer sidecar.Close()
	port := fmt.Sprint(":", service.Addr().(*net.TCPAddr).Port)
	for _, to := range [][2]string{
		{"tcp", "localhost" + port}, {"tcp4", "localhost" + port}, {"tcp", "127.0.0.1" + port}, {"tcp", port}, {"tcp", "0.0.0.0" + port},
		{"tcp", "[::ffff:127.0.0.1]" + port}, {"udp", "127.0.1.1" + port}, {"udp4", "localhost" + port}, {"unix", sidecar.Addr().String()},
	} {
		want, err := net.Dial(to[0], to[1])
		require.NoError(t, err, to)
		c, err := l.dial(t.Context(), to[0], to[1])
		require.NoError(t, err, to)
		assert.Equal(t, want.RemoteAddr().String(), c.RemoteAddr().String())
		_, _ = want.Close(), c.Close()
	}
	require.NoError(t, service.Close())
	_, err = l.dial(t.Context(), "tcp", "localhost"+port)
	assert.ErrorIs(t, err, syscall.ECONNREFUSED)
	assert.NotContains(t, err.Error(), "netd")

	for _, address := range []string{"198.18.0.1:80", "db.test.:80"} {
		_, err = l.dial(t.Context(), "tcp", address)
		assert.ErrorContains(t, err, "netd", "this one needs the link")
	}
	require.NoError(t, l.shutdown(t.Context()))
	_, err = l.dial(t.Context(), "tcp", "localhost"+port)
	assert.ErrorIs(t, err, net.ErrClosed)
}

func TestALoopbackDialDoesNotWaitForALease(t *testing.T) {
	l := startLeasing(t)
	_, _, err := l.server.ReadFrom(make([]byte, 1500))
	require.NoError(t, err)
	service, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer service.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	c, err := l.dial(ctx, "tcp", service.Addr().String())
	require.NoError(t, err)
	assert.NoError(t, c.Close())
	assert.Empty(t, l.opened)
}
