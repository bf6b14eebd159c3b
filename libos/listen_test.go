package libos_test

import (
	"net"
	"os"
	"runtime"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	tp "github.com/duet/duet/libos/internal/testpair"

	"github.com/duet/duet/libos/internal/loopback"
)

func TestListenErrors(t *testing.T) {
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		_, err := p.Server.Listen("tcp", p.Listen(t).Addr().String())
		requireOpError(t, err, "listen", syscall.EADDRINUSE)
		_, err = p.Server.ListenPacket("udp", listenUDP(t, p.Server, p.Host+":0").LocalAddr().String())
		requireOpError(t, err, "listen", syscall.EADDRINUSE)
		ln, err := p.Server.Listen("tcp", "198.18.9.9:0")
		requireOpError(t, err, "listen", syscall.EADDRNOTAVAIL)
		assert.True(t, ln == nil, "not a nil pointer in an interface")
		for _, address := range []string{"80", ":65536", ":-1", "1:2:3"} {
			_, err = p.Server.Listen("tcp", address)
			assert.ErrorAs(t, err, new(*net.AddrError), address)
		}
		_, err = p.Server.Listen("sctp", ":0")
		assert.ErrorAs(t, err, new(net.UnknownNetworkError))
	})
}

func TestAcceptEndsOnDeadlineAndClose(t *testing.T) {
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		ln := p.Listen(t)
		accept := func() error {
			_, err := ln.Accept()
			return err
		}
		timed := ln.(interface{ SetDeadline(time.Time) error })
		require.NoError(t, timed.SetDeadline(time.Now().Add(10*time.Millisecond)))
		requireOpError(t, tp.Await(t, tp.Go(accept)), "accept", os.ErrDeadlineExceeded)
		require.NoError(t, timed.SetDeadline(time.Time{}))
		first, second := tp.Go(accept), tp.Go(accept)
		letBlock()
		require.NoError(t, ln.Close())
		requireOpError(t, tp.Await(t, first), "accept", net.ErrClosed)
		requireOpError(t, tp.Await(t, second), "accept", net.ErrClosed)
		requireOpError(t, ln.Close(), "close", net.ErrClosed)
	})
}

func TestClosingAListenerFreesItsPortAndKeepsItsConnections(t *testing.T) {
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		address := p.FreeAddr(t)
		ln, err := p.Server.Listen("tcp", address)
		require.NoError(t, err)
		client, server := p.Dial(t, "tcp", address), tp.Accept(t, ln)
		waiting := p.Dial(t, "tcp", address)
		letBlock()
		require.NoError(t, ln.Close())
		assert.NotErrorIs(t, readByte(waiting), os.ErrDeadlineExceeded)
		tp.Send(t, client, "a")
		tp.Expect(t, server, "a")
		ln, err = p.Server.Listen("tcp", address)
		require.NoError(t, err)
		assert.NoError(t, ln.Close())
	})
}

func TestWildcardAlsoAcceptsOnLoopback(t *testing.T) {
	tp.On(t, []tp.Kind{tp.Ring, tp.Loops}, func(t *testing.T, p tp.Pair) {
		for _, wildcard := range []string{"", ":0", "0.0.0.0:0", "[::]:0"} {
			ln, err := p.Server.Listen("tcp", wildcard)
			require.NoError(t, err)
			port := strconv.Itoa(ln.Addr().(*net.TCPAddr).Port)
			for host, kernel := range map[string]bool{p.Host: false, "127.0.0.1": true, "": true} {
				client := p.Dial(t, "tcp", host+":"+port)
				_, isKernel := client.(*loopback.Conn)
				assert.Equal(t, kernel, isKernel, host)
				tp.Send(t, client, "a")
				tp.Expect(t, tp.Accept(t, ln), "a")
			}
			require.NoError(t, ln.Close())
		}
	})
}

func TestWildcardLeavesABusyLoopbackPortAlone(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("other kernels do not tell who holds a port")
	}
	tp.On(t, []tp.Kind{tp.Ring}, func(t *testing.T, p tp.Pair) {
		port := tp.FreePort(t)
		sidecar, err := p.Server.Listen("tcp", "127.0.0.1:"+port)
		require.NoError(t, err)
		require.IsType(t, (*loopback.Listener)(nil), sidecar)
		ln, err := p.Server.Listen("tcp4", ":"+port)
		require.NoError(t, err)
		tp.Send(t, p.Dial(t, "tcp", "127.0.0.1:"+port), "kernel")
		tp.Send(t, p.Dial(t, "tcp", p.Host+":"+port), "duet")
		tp.Expect(t, tp.Accept(t, sidecar), "kernel")
		tp.Expect(t, tp.Accept(t, ln), "duet")
	})
}

func TestUnixSocketsPassThrough(t *testing.T) {
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		ln, err := p.Server.Listen("unix", tp.SocketPath(t))
		require.NoError(t, err)
		go serveEcho(ln)
		assert.NoError(t, echo(p.Dial(t, "unix", ln.Addr().String()), []byte("a")))
	})
}
