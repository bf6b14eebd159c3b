package gnetrun_test

import (
	"errors"
	"io"
	"net"
	"syscall"
	"testing"

	"github.com/panjf2000/gnet/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	tp "github.com/duet/duet/libos/internal/testpair"
)

func TestAnyStreamCanBeRegistered(t *testing.T) {
	data := tp.Noise(3 << 20)
	connectors := map[string]func(*testing.T) (net.Conn, net.Conn){
		"pipe": func(*testing.T) (net.Conn, net.Conn) {
			a, b := net.Pipe()
			return namedPipe{a}, b
		},
	}
	for _, kind := range []tp.Kind{tp.Kernel, tp.Local, tp.Ring} {
		connectors[string(kind)] = func(t *testing.T) (net.Conn, net.Conn) { return tp.New(t, kind).Connect(t) }
	}
	for name, connect := range connectors {
		t.Run(name, func(t *testing.T) {
			h := new(handler)
			s := serve(t, tp.New(t, tp.Ring), h)
			given, peer := connect(t)
			results, err := s.Register(gnet.NewNetConnContext(t.Context(), given))
			require.NoError(t, err)
			require.NoError(t, tp.Await(t, results).Err)
			tp.Send(t, peer, string(data))
			tp.Expect(t, peer, string(data))
			require.NoError(t, tp.Await(t, h.opened).AsyncWrite(data, func(c gnet.Conn, _ error) error { return c.Close() }))
			tp.ExpectToEOF(t, peer, data)
			assert.NoError(t, tp.Await(t, h.closed))
		})
	}
}

// A namedPipe has an address that Register takes.
type namedPipe struct{ net.Conn }

func (namedPipe) RemoteAddr() net.Addr { return &net.UnixAddr{Net: "unix"} }

func TestAStreamThatShutdownCutsIsReset(t *testing.T) {
	data := tp.Noise(32 << 20)
	tp.On(t, []tp.Kind{tp.Local, tp.Ring}, func(t *testing.T, p tp.Pair) {
		h := &handler{onOpen: func(gnet.Conn) ([]byte, gnet.Action) { return data, gnet.None }}
		s := serve(t, p, h)
		c := s.dial(t)
		tp.Expect(t, c, string(data[:1]))
		require.Error(t, p.Server.Shutdown(tp.Expired()))
		require.NoError(t, tp.Await(t, s.ended))
		_, err := io.Copy(io.Discard, c)
		assert.ErrorIs(t, err, syscall.ECONNRESET)
	})
}

func TestAResetThatAWriteFindsStillReachesOnClose(t *testing.T) {
	tp.On(t, []tp.Kind{tp.Local}, func(t *testing.T, p tp.Pair) {
		h := &handler{onOpen: func(c gnet.Conn) ([]byte, gnet.Action) {
			for {
				if _, err := c.Write([]byte("a")); err != nil || c.OutboundBuffered() > 0 {
					return nil, gnet.None
				}
			}
		}}
		c := serve(t, p, h).dial(t)
		tp.Expect(t, c, "a")
		require.NoError(t, errors.Join(c.SetLinger(0), c.Close()))
		assert.ErrorIs(t, tp.Await(t, h.closed), syscall.ECONNRESET)
	})
}

// This is all that is left of a killed program: its descriptor closes, with no call of Duet's.
func TestTheKernelResetsASocketThatClosesWithBytesUnsent(t *testing.T) {
	data := tp.Noise(32 << 20)
	for _, delivered := range []bool{false, true} {
		h := &handler{onOpen: func(gnet.Conn) ([]byte, gnet.Action) { return data, gnet.None }}
		s := serve(t, tp.New(t, tp.Ring), h)
		socket, peer := tp.New(t, tp.Kernel).Connect(t)
		results, err := s.Register(gnet.NewNetConnContext(t.Context(), socket))
		require.NoError(t, err)
		require.NoError(t, tp.Await(t, results).Err)
		if delivered {
			tp.Expect(t, peer, string(data))
			expectEcho(t, peer, "a")
		}
		require.NoError(t, socket.Close())
		if _, err = io.Copy(io.Discard, peer); delivered {
			assert.NoError(t, err)
		} else {
			assert.ErrorIs(t, err, syscall.ECONNRESET)
		}
	}
}
