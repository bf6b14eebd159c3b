package libos_test

import (
	"context"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	tp "github.com/duet/duet/libos/internal/testpair"
)

func TestDialErrors(t *testing.T) {
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		address := p.FreeAddr(t)
		c, err := p.Client.DialContext(tp.Context(t), "tcp", address)
		requireOpError(t, err, "dial", syscall.ECONNREFUSED)
		assert.EqualError(t, err, "dial tcp "+address+": connect: connection refused")
		assert.True(t, c == nil, "not a nil pointer in an interface")
		_, err = p.Client.DialContext(tp.Expired(), "tcp", p.Listen(t).Addr().String())
		requireOpError(t, err, "dial", context.Canceled)
		_, err = p.Client.DialContext(tp.Context(t), "tcp", "")
		assert.EqualError(t, err, "dial tcp: missing address")
		_, err = p.Client.DialContext(tp.Context(t), "tcp", p.Host)
		assert.EqualError(t, err, "dial tcp: address "+p.Host+": missing port in address")
		_, err = p.Client.DialContext(tp.Context(t), "tcp6", address)
		assert.ErrorAs(t, err, new(*net.AddrError))
		_, err = p.Client.DialContext(tp.Context(t), "sctp", address)
		assert.ErrorAs(t, err, new(net.UnknownNetworkError))
	})
}

// absentHost is on the ring's subnet, and never answers.
const absentHost = "198.18.0.77"

func TestDialToSilenceEndsWithItsContext(t *testing.T) {
	tp.On(t, []tp.Kind{tp.Ring}, func(t *testing.T, p tp.Pair) {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		_, err := p.Client.DialContext(ctx, "tcp", absentHost+":80")
		requireOpError(t, err, "dial", context.DeadlineExceeded)
		assert.True(t, os.IsTimeout(err))

		ctx, cancel = context.WithCancel(t.Context())
		time.AfterFunc(20*time.Millisecond, cancel)
		_, err = p.Client.DialContext(ctx, "tcp", absentHost+":80")
		requireOpError(t, err, "dial", context.Canceled)
	})
}

func TestDialWithoutARoute(t *testing.T) {
	tp.On(t, []tp.Kind{tp.Ring}, func(t *testing.T, p tp.Pair) {
		for _, network := range []string{"tcp", "udp"} {
			for _, address := range []string{"198.19.0.1:80", "[2001:db8::1]:80"} {
				_, err := p.Client.DialContext(tp.Context(t), network, address)
				requireOpError(t, err, "dial", syscall.ENETUNREACH)
			}
		}
	})
}

func TestConnectionOutlivesItsDialContext(t *testing.T) {
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		ln := p.Listen(t)
		go serveEcho(ln)
		ctx, cancel := context.WithCancel(tp.Context(t))
		c, err := p.Client.DialContext(ctx, "tcp", ln.Addr().String())
		cancel()
		require.NoError(t, err)
		defer c.Close()
		letBlock()
		assert.NoError(t, echo(c, []byte("a")))
	})
}
