package libos_test

import (
	"fmt"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/libos"
	tp "github.com/duet/duet/libos/internal/testpair"
)

func listenUDP(t *testing.T, st *libos.Stack, address string) libos.UDPConn {
	c, err := st.ListenPacket("udp", address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	require.NoError(t, c.SetDeadline(time.Now().Add(tp.Patience)))
	return c.(libos.UDPConn)
}

func expectDatagram(t *testing.T, c net.PacketConn, want string) net.Addr {
	t.Helper()
	buffer := make([]byte, 2048)
	n, from, err := c.ReadFrom(buffer)
	require.NoError(t, err)
	require.Equal(t, want, string(buffer[:n]))
	return from
}

func TestDatagramsKeepTheirBounds(t *testing.T) {
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		server := listenUDP(t, p.Server, p.Host+":0")
		client := p.Dial(t, "udp", server.LocalAddr().String()).(libos.UDPConn)
		tp.Send(t, client, "first")
		from := expectDatagram(t, server, "first")
		assert.Equal(t, client.LocalAddr().String(), from.String())
		for _, text := range []string{"truncated", "", "last"} {
			_, err := server.WriteTo([]byte(text), from)
			require.NoError(t, err)
		}
		tp.Expect(t, client, "trunc")
		expectDatagram(t, client, "")
		assert.Equal(t, server.LocalAddr().String(), expectDatagram(t, client, "last").String())
	})
}

func TestConnectedSocketHearsOnlyItsPeer(t *testing.T) {
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		peer, stranger := listenUDP(t, p.Server, p.Host+":0"), listenUDP(t, p.Server, p.Host+":0")
		client := p.Dial(t, "udp", peer.LocalAddr().String()).(libos.UDPConn)
		_, err := stranger.WriteTo([]byte("stranger"), client.LocalAddr())
		require.NoError(t, err)
		letBlock()
		_, err = peer.WriteTo([]byte("peer"), client.LocalAddr())
		require.NoError(t, err)
		expectDatagram(t, client, "peer")
	})
}

func TestDatagramToAClosedPortIsRefusedOnce(t *testing.T) {
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		c := p.Dial(t, "udp", p.FreeAddr(t))
		tp.Send(t, c, "anyone?")
		requireOpError(t, readByte(c), "read", syscall.ECONNREFUSED)
		require.NoError(t, c.SetReadDeadline(time.Now().Add(10*time.Millisecond)))
		requireOpError(t, readByte(c), "read", os.ErrDeadlineExceeded)
	})
}

func TestUDPErrors(t *testing.T) {
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		server := listenUDP(t, p.Server, p.Host+":0")
		client := p.Dial(t, "udp", server.LocalAddr().String()).(libos.UDPConn)
		_, err := client.WriteTo(nil, server.LocalAddr())
		requireOpError(t, err, "write", net.ErrWriteToConnected)
		_, err = client.Write(make([]byte, 1<<16))
		requireOpError(t, err, "write", syscall.EMSGSIZE)
		_, err = server.Write([]byte("a"))
		requireOpError(t, err, "write", syscall.EDESTADDRREQ)
		_, err = server.WriteTo(nil, &net.TCPAddr{})
		requireOpError(t, err, "write", syscall.EINVAL)
		_, err = server.WriteToUDP(nil, nil)
		assert.Error(t, err)
		require.NoError(t, client.SetWriteDeadline(time.Unix(1, 0)))
		_, err = client.Write([]byte("a"))
		requireOpError(t, err, "write", os.ErrDeadlineExceeded)

		read := tp.Go(func() error { return readByte(server) })
		letBlock()
		require.NoError(t, server.Close())
		requireOpError(t, tp.Await(t, read), "read", net.ErrClosed)
		requireOpError(t, server.Close(), "close", net.ErrClosed)
	})
}

func TestWildcardUDPAlsoServesLoopback(t *testing.T) {
	tp.On(t, []tp.Kind{tp.Ring, tp.Loops}, func(t *testing.T, p tp.Pair) {
		server := listenUDP(t, p.Server, ":0")
		for _, host := range []string{p.Host, "127.0.0.1"} {
			client := p.Dial(t, "udp", fmt.Sprint(host, ":", server.LocalAddr().(*net.UDPAddr).Port))
			tp.Send(t, client, "ping")
			_, err := server.WriteTo([]byte("pong"), expectDatagram(t, server, "ping"))
			require.NoError(t, err)
			tp.Expect(t, client, "pong")
		}
		_, err := server.WriteTo([]byte("myself"), server.LocalAddr())
		require.NoError(t, err)
		expectDatagram(t, server, "myself")
	})
}

func TestReadBufferBoundsWaitingDatagrams(t *testing.T) {
	tp.On(t, []tp.Kind{tp.Ring}, func(t *testing.T, p tp.Pair) {
		server, marker := listenUDP(t, p.Server, p.Host+":0"), listenUDP(t, p.Server, p.Host+":0")
		require.NoError(t, server.SetReadBuffer(4500))
		client, last := p.Dial(t, "udp", server.LocalAddr().String()), p.Dial(t, "udp", marker.LocalAddr().String())
		tp.Send(t, last, "resolved")
		expectDatagram(t, marker, "resolved")
		payload := strings.Repeat("x", 1000)
		for range 20 {
			tp.Send(t, client, payload)
		}
		tp.Send(t, last, "done")
		expectDatagram(t, marker, "done")
		for range 4 {
			expectDatagram(t, server, payload)
		}
		tp.Send(t, client, "next")
		expectDatagram(t, server, "next")
	})
}
