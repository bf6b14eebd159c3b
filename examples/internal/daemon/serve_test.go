package daemon

import (
	"context"
	"net"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/libos"
)

func TestSignalStopsTheServerWithinABoundAndThenTheStack(t *testing.T) {
	stopped := make(chan struct{})
	err := Server{
		Run: func(string, func(string)) error {
			assert.NoError(t, syscall.Kill(os.Getpid(), syscall.SIGTERM))
			<-stopped
			return net.ErrClosed
		},
		Stop: func(ctx context.Context) error {
			defer close(stopped)
			_, bounded := ctx.Deadline()
			assert.True(t, bounded)
			return context.DeadlineExceeded
		},
	}.Serve(":80")
	assert.EqualError(t, err, "could not finish requests in 20s: context deadline exceeded")
	_, err = libos.Default()
	assert.ErrorIs(t, err, net.ErrClosed)
}

func TestBadAddressIsRefusedBeforeRunning(t *testing.T) {
	for _, address := range []string{"", "80", ":65536", ":-1", "a:b:c"} {
		assert.ErrorContains(t, Server{}.Serve(address), "; write it as :PORT", address)
	}
}

func TestTakenPortGetsACure(t *testing.T) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer ln.Close()
	_, err = net.Listen("tcp", ln.Addr().String())
	assert.ErrorIs(t, withCure(err), syscall.EADDRINUSE)
	assert.ErrorContains(t, withCure(err), "; stop the program")
}
