//go:build linux

package e2e

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"testing"
	"time"

	"github.com/panjf2000/gnet/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/nettest"

	"github.com/duet/duet/libos"
	"github.com/duet/duet/libos/gnetrun"
)

// leaveTheLink returns once most of a run of messages has sent no frame.
func leaveTheLink(t *testing.T, st *libos.Stack, exchange func()) {
	const messages = 200
	for began := time.Now(); ; require.Less(t, time.Since(began), patience) {
		before := st.Stats().SentFrames
		for range messages {
			exchange()
		}
		if st.Stats().SentFrames-before < messages/2 {
			return
		}
	}
}

func pass(t *testing.T, from, to net.Conn) {
	_, err := from.Write([]byte("ping"))
	require.NoError(t, err)
	got := make([]byte, 4)
	_, err = io.ReadFull(to, got)
	require.NoError(t, err)
	require.Equal(t, "ping", string(got))
}

type echoHandler struct{ gnet.BuiltinEventEngine }

func (*echoHandler) OnTraffic(c gnet.Conn) gnet.Action {
	_, _ = c.WriteTo(c)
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
		leaveTheLink(t, client, func() { pass(t, a, b) })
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
		leaveTheLink(t, client, func() { pass(t, c, c) })
		sent := make([]byte, 4*mib)
		_, _ = rand.Read(sent)
		go c.Write(sent) //nolint:errcheck // the read fails if it does
		got := make([]byte, len(sent))
		_, err = io.ReadFull(c, got)
		require.NoError(t, err)
		assert.True(t, bytes.Equal(sent, got))
	})
}
