package gnetrun_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/panjf2000/gnet/v2"
	gneterrors "github.com/panjf2000/gnet/v2/pkg/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/nettest"

	"github.com/duet/duet/libos/gnetrun"
	tp "github.com/duet/duet/libos/internal/testpair"
)

func TestSeveralAddresses(t *testing.T) {
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		first, second, path := p.FreeAddr(t), p.FreeAddr(t), tp.SocketPath(t)
		stale, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
		require.NoError(t, err)
		stale.SetUnlinkOnClose(false)
		require.NoError(t, stale.Close())
		serveAt(t, p, new(handler), []string{"tcp://" + first, "TCP4://" + second, "unix://" + path})
		expectEcho(t, p.Dial(t, "tcp", first), "a")
		expectEcho(t, p.Dial(t, "tcp", second), "b")
		expectEcho(t, p.Dial(t, "unix", path), "c")
	})
}

func TestBadAddresses(t *testing.T) {
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		for protoAddr, want := range map[string]error{
			"":                                     gneterrors.ErrInvalidNetworkAddress,
			"tcp://":                               gneterrors.ErrInvalidNetworkAddress,
			"tcp://127.0.0.1:0/a":                  gneterrors.ErrInvalidNetworkAddress,
			"tcpx://127.0.0.1:0":                   gneterrors.ErrUnsupportedProtocol,
			"tcp://" + p.Listen(t).Addr().String(): syscall.EADDRINUSE,
		} {
			s := &gnetrun.Server{Handler: new(gnet.BuiltinEventEngine), Stack: p.Server}
			assert.ErrorIs(t, s.Run(protoAddr), want, protoAddr)
		}
	})
}

func TestLoopbackClientsReachAWildcard(t *testing.T) {
	tp.On(t, []tp.Kind{tp.Ring, tp.Loops}, func(t *testing.T, p tp.Pair) {
		h, port := new(handler), tp.FreePort(t)
		serveAt(t, p, h, []string{"tcp://:" + port, "udp://:" + port})
		hosts := []string{p.Host, "127.0.0.1"}
		if runtime.GOOS == "linux" { // other systems have only that one address of 127.0.0.0/8
			hosts = append(hosts, "127.0.1.1", "127.200.3.4")
		}
		if nettest.SupportsIPv6() {
			hosts = append(hosts, "[::1]")
		}
		for _, host := range hosts {
			expectEcho(t, p.Dial(t, "udp", host+":"+port), "a")
			c := p.Dial(t, "tcp", host+":"+port)
			expectEcho(t, c, string(tp.Noise(1<<20)))
			assert.Equal(t, c.LocalAddr().String(), tp.Await(t, h.opened).RemoteAddr().String())
			require.NoError(t, c.Close())
			assert.ErrorIs(t, tp.Await(t, h.closed), io.EOF)
		}
	})
}

func TestTickerRunsUntilItAsksForShutdown(t *testing.T) {
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		ticks := 0
		s := serve(t, p, &handler{onTick: func() (time.Duration, gnet.Action) {
			if ticks++; ticks < 3 {
				return time.Millisecond, gnet.None
			}
			return time.Hour, gnet.Shutdown
		}}, gnet.WithTicker(true))
		require.NoError(t, tp.Await(t, s.ended))
		assert.Equal(t, 3, ticks)
	})
}

func TestStopLetsOnShutdownSayGoodbye(t *testing.T) {
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		h := new(handler)
		h.onShutdown = func() { assert.NoError(t, (<-h.opened).AsyncWrite([]byte("bye"), nil)) }
		s := serve(t, p, h)
		c := s.dial(t)
		expectEcho(t, c, "a")
		require.NoError(t, s.Stop(tp.Context(t)))
		assert.NoError(t, tp.Await(t, s.ended))
		assert.NoError(t, tp.Await(t, h.closed))
		tp.ExpectToEOF(t, c, []byte("bye"))
		assert.Zero(t, s.CountConnections())
		assert.ErrorContains(t, s.Run("tcp://"+s.address), "has run already")
		_, err := s.Register(gnet.NewNetAddrContext(t.Context(), c.LocalAddr()))
		assert.ErrorIs(t, err, gneterrors.ErrEngineInShutdown)
		_, err = p.Server.Listen("tcp", s.address)
		assert.NoError(t, err, "the port is free")
	})
}

func TestShutdownFromTheLoopClosesConnectionsFirst(t *testing.T) {
	for name, ask := range map[string]func(gnet.Conn) gnet.Action{
		"action": func(gnet.Conn) gnet.Action { return gnet.Shutdown },
		"runnable": func(c gnet.Conn) gnet.Action {
			_ = c.EventLoop().Execute(t.Context(), gnet.RunnableFunc(func(context.Context) error { return gneterrors.ErrEngineShutdown }))
			return gnet.None
		},
	} {
		t.Run(name, func(t *testing.T) {
			tp.Each(t, func(t *testing.T, p tp.Pair) {
				h, closedBefore := &handler{onTraffic: ask}, 0
				h.onShutdown = func() { closedBefore = len(h.closed) }
				s := serve(t, p, h)
				tp.Send(t, s.dial(t), "a")
				require.NoError(t, tp.Await(t, s.ended))
				assert.Equal(t, 1, closedBefore)
			})
		})
	}
}

func TestStackShutdownEndsRun(t *testing.T) {
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		h := new(handler)
		s := serve(t, p, h)
		expectEcho(t, s.dial(t), "a")
		require.NoError(t, p.Server.Shutdown(tp.Context(t)))
		assert.NoError(t, tp.Await(t, s.ended))
		assert.NoError(t, tp.Await(t, h.closed))
		assert.ErrorIs(t, (&gnetrun.Server{Handler: h, Stack: p.Server}).Run("tcp://"+s.address), net.ErrClosed)
	})
}

func TestHandlerMayShutItsStackDown(t *testing.T) {
	tp.On(t, []tp.Kind{tp.Loops}, func(t *testing.T, p tp.Pair) {
		s := serve(t, p, &handler{onTraffic: func(c gnet.Conn) gnet.Action {
			echo(c)
			assert.NoError(t, p.Server.Shutdown(tp.Context(t)))
			return gnet.None
		}})
		c := s.dial(t)
		tp.Send(t, c, "a")
		tp.ExpectToEOF(t, c, []byte("a"))
		assert.NoError(t, tp.Await(t, s.ended))
	})
}

func TestShutdownWaitsForDataThatABlockedHandlerHolds(t *testing.T) {
	data := tp.Noise(6 << 20)
	tp.On(t, []tp.Kind{tp.Ring}, func(t *testing.T, p tp.Pair) {
		blocked, resume := make(chan struct{}, 1), make(chan struct{})
		posting := make(chan gnet.Conn, 1)
		h := &handler{onTraffic: func(c gnet.Conn) gnet.Action {
			_, _ = c.Write(data)
			_ = (<-posting).AsyncWrite([]byte("posted"), nil)
			blocked <- struct{}{}
			<-resume
			return gnet.None
		}}
		s := serve(t, p, h)
		idle := s.dial(t)
		tp.Await(t, h.opened)
		promised := s.dial(t)
		posting <- tp.Await(t, h.opened)
		owed := s.dial(t)
		tp.Send(t, owed, "a")
		tp.Await(t, blocked)
		ctx := tp.Context(t)
		shut := tp.Go(func() error { return p.Server.Shutdown(ctx) })

		tp.ExpectToEOF(t, idle, nil) // so Shutdown has given up on the handler
		close(resume)
		tp.ExpectToEOF(t, owed, data)
		tp.ExpectToEOF(t, promised, []byte("posted"))
		assert.NoError(t, tp.Await(t, shut))
	})
}

func TestRegister(t *testing.T) {
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		h := &handler{onOpen: func(c gnet.Conn) ([]byte, gnet.Action) { return fmt.Append(nil, c.Context()), gnet.None }}
		s := serve(t, p, h)
		tp.Expect(t, s.dial(t), "<nil>")
		ln, err := p.Client.Listen("tcp", net.JoinHostPort(p.ClientHost(), "0"))
		require.NoError(t, err)
		dialled, err := p.Server.DialContext(tp.Context(t), "tcp", ln.Addr().String())
		require.NoError(t, err)
		ctx := gnet.NewContext(t.Context(), "registered")
		for _, ctx := range []context.Context{gnet.NewNetConnContext(ctx, dialled), gnet.NewNetAddrContext(ctx, ln.Addr())} {
			results, err := s.Register(ctx)
			require.NoError(t, err)
			require.NoError(t, tp.Await(t, results).Err)
			peer := tp.Accept(t, ln)
			tp.Expect(t, peer, "registered")
			expectEcho(t, peer, "a")
		}
		assert.Equal(t, 3, s.CountConnections())

		require.NoError(t, ln.Close())
		results, err := s.Register(gnet.NewNetAddrContext(ctx, ln.Addr()))
		require.NoError(t, err)
		assert.ErrorIs(t, tp.Await(t, results).Err, syscall.ECONNREFUSED)
		_, err = s.Register(ctx)
		assert.ErrorIs(t, err, gneterrors.ErrInvalidNetworkAddress)
	})
}

func TestHandlersTakeTurnsWithoutMulticore(t *testing.T) {
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		var inside atomic.Int32
		s := serve(t, p, &handler{onTraffic: func(c gnet.Conn) gnet.Action {
			assert.EqualValues(t, 1, inside.Add(1))
			time.Sleep(200 * time.Microsecond)
			inside.Add(-1)
			return echo(c)
		}})
		var clients []net.Conn
		for range 8 {
			clients = append(clients, s.dial(t), p.Dial(t, "udp", s.address))
		}
		for range 5 {
			for _, c := range clients {
				tp.Send(t, c, "a")
			}
			for _, c := range clients {
				tp.Expect(t, c, "a")
			}
		}
	})
}

func TestMulticoreHandlersRunAtOnce(t *testing.T) {
	tp.On(t, []tp.Kind{tp.Loops}, func(t *testing.T, p tp.Pair) {
		meet, ctx := make(chan struct{}), t.Context()
		s := serve(t, p, &handler{onTraffic: func(c gnet.Conn) gnet.Action {
			select {
			case meet <- struct{}{}:
			case <-meet:
			case <-ctx.Done():
			}
			return echo(c)
		}}, gnet.WithMulticore(true))
		first, second := s.dial(t), s.dial(t) // dials take the loops in turn
		tp.Send(t, first, "a")
		expectEcho(t, second, "b")
	})
}

// The pooled connection's reader is waiting before the handler starts, and the
// new ones belong to other loops than the handler's.
func TestHandlerMayWaitForItsOwnStack(t *testing.T) {
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		ln, err := p.Client.Listen("tcp", net.JoinHostPort(p.ClientHost(), "0"))
		require.NoError(t, err)
		go func() { _ = http.Serve(ln, http.NotFoundHandler()) }()
		transport := &http.Transport{DialContext: p.Server.DialContext}
		defer transport.CloseIdleConnections()
		backend := &http.Client{Transport: transport, Timeout: tp.Patience}
		s := serve(t, p, &handler{onTraffic: func(c gnet.Conn) gnet.Action {
			if response, err := backend.Head("http://" + ln.Addr().String()); assert.NoError(t, err) {
				_ = response.Body.Close()
			}
			return echo(c)
		}})
		first, second := s.dial(t), s.dial(t)
		for range 4 {
			transport.CloseIdleConnections()
			expectEcho(t, first, "dials")
			tp.Send(t, second, "reuses")
			expectEcho(t, first, "reuses")
			tp.Expect(t, second, "reuses")
		}
	})
}
