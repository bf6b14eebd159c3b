//go:build linux

package e2e

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/panjf2000/gnet/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/nettest"

	"github.com/duet/duet/internal/operations/inspect"
	"github.com/duet/duet/libos"
	"github.com/duet/duet/libos/gnetrun"
)

// keepBusyUntilShared returns once both ends of a connection are listed as having shared memory.
// It sends bursts, since on a loaded machine round trips through netd are too slow to count as busy.
func keepBusyUntilShared(t *testing.T, dir string, from, to net.Conn) {
	const burst = 200
	for began, ends := time.Now(), 0; ends < 2; {
		require.Less(t, time.Since(began), patience)
		for i := range burst {
			_, err := from.Write([]byte{byte(i)})
			require.NoError(t, err)
		}
		for i, got := 0, make([]byte, 1); i < burst; i++ {
			_, err := io.ReadFull(to, got)
			require.NoError(t, err)
			require.Equal(t, byte(i), got[0])
		}
		ends = 0
		for _, target := range inspect.Find(dir) {
			_ = target.Sockets(func(list []inspect.Socket) error { // one that has ended lists nothing
				for _, s := range list {
					if end := from.LocalAddr().String(); s.SharedMemory && (s.Local.String() == end || s.Remote.String() == end) {
						ends++
					}
				}
				return nil
			})
		}
	}
}

// An echoHandler writes short input a byte at a time, so that a burst makes its end busy too.
type echoHandler struct{ gnet.BuiltinEventEngine }

func (*echoHandler) OnTraffic(c gnet.Conn) gnet.Action {
	input, _ := c.Next(-1)
	for piece := range slices.Chunk(input, 1+len(input)/256) {
		_, _ = c.Write(piece)
	}
	return gnet.None
}

func TestProgramsOfOneNetdShareMemory(t *testing.T) {
	n := startXDPNetd(t, "--pool", switchPool)
	server, client := n.attachStack(t), n.attachStack(t)
	ln, err := server.Listen("tcp", duetIP.String()+":8080")
	require.NoError(t, err)
	connect := func(t *testing.T, client *libos.Stack) (a, b net.Conn) {
		a, err := client.DialContext(bounded(t), "tcp", ln.Addr().String())
		require.NoError(t, err)
		b, err = ln.Accept()
		require.NoError(t, err)
		keepBusyUntilShared(t, n.dir, a, b)
		return a, b
	}
	t.Run("nettest", func(t *testing.T) {
		nettest.TestConn(t, func() (_, _ net.Conn, stop func(), _ error) {
			a, b := connect(t, client)
			return a, b, func() { _, _ = a.Close(), b.Close() }, nil
		})
	})
	t.Run("from a dedicated address", func(t *testing.T) {
		dedicated, err := libos.New(libos.Config{Link: "shared:dedicated", Dir: n.dir})
		require.NoError(t, err)
		a, b := connect(t, dedicated)
		defer b.Close()
		_, err = a.Write([]byte("last words"))
		require.NoError(t, err)
		require.NoError(t, dedicated.Shutdown(bounded(t)))
		got, err := io.ReadAll(b)
		require.NoError(t, err)
		assert.Equal(t, "last words", string(got))
		_, err = a.Write([]byte("more"))
		assert.ErrorIs(t, err, net.ErrClosed)
	})
	t.Run("to a gnet handler", func(t *testing.T) {
		handlers := &gnetrun.Server{Handler: new(echoHandler), Stack: server}
		go handlers.Run(fmt.Sprintf("tcp://%s:8081", duetIP)) //nolint:errcheck // the dial fails if it does
		defer func() { assert.NoError(t, handlers.Stop(bounded(t))) }()
		var c net.Conn
		require.Eventually(t, func() bool {
			c, err = client.DialContext(t.Context(), "tcp", duetIP.String()+":8081")
			return err == nil
		}, patience, pollStep)
		defer c.Close()
		keepBusyUntilShared(t, n.dir, c, c)
		sent := make([]byte, 4*mib)
		_, _ = rand.Read(sent)
		go c.Write(sent) //nolint:errcheck // the read fails if it does
		got := make([]byte, len(sent))
		_, err = io.ReadFull(c, got)
		require.NoError(t, err)
		assert.True(t, bytes.Equal(sent, got))
	})
}
