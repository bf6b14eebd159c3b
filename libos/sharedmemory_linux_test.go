package libos

import (
	"bytes"
	"context"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/operations/capture"
	"github.com/duet/duet/internal/operations/inspect"
	"github.com/duet/duet/nic/ring"
)

// listedInSharedMemory returns the control socket in dir that lists c as being in shared memory, if there is one.
func listedInSharedMemory(dir string, c net.Conn) (found *inspect.Target) {
	for _, target := range inspect.Find(dir) {
		_ = target.Sockets(func(list []inspect.Socket) error {
			for _, s := range list {
				if s.SharedMemory && s.Local.String() == c.LocalAddr().String() && s.Remote.String() == c.RemoteAddr().String() {
					found = &target
				}
			}
			return nil
		})
	}
	return found
}

// Both the listing and the capture go through the control socket, as `duet ss` and `duet capture` do.
func TestBusyLoopbackConnectionsAreListedAndCaptured(t *testing.T) {
	for name, address := range map[string]string{"local": "127.0.0.1:0", "device": "127.0.0.1:0", "wildcard": ":0"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir, err := os.MkdirTemp("", "duet") //nolint:usetesting // t.TempDir may be too long for a socket's path
			require.NoError(t, err)
			defer os.RemoveAll(dir)
			config := Config{Dir: dir}
			if name != "local" {
				config.Device, _ = ring.Pair(1500, 1)
				config.Addr = "198.18.0.2/24"
			}
			st, err := New(config)
			require.NoError(t, err)
			defer st.Shutdown(context.Background()) //nolint:errcheck
			ln, err := st.Listen("tcp", address)
			require.NoError(t, err)

			// No netd runs, so the client would fail if it opened its link.
			linkless := newLazyStack(func() (Config, error) { return Config{Link: "shared", Dir: dir}, nil })
			defer linkless.shutdown(context.Background()) //nolint:errcheck
			_, port, _ := net.SplitHostPort(ln.Addr().String())
			client, err := linkless.dial(t.Context(), "tcp", "127.0.0.1:"+port)
			require.NoError(t, err)
			defer client.Close()
			server, err := ln.Accept()
			require.NoError(t, err)
			defer server.Close()
			go io.Copy(server, server) //nolint:errcheck

			message := []byte("through shared memory")
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			echoUntil := func(done func() bool) {
				for got := make([]byte, len(message)); !done(); require.NoError(t, ctx.Err()) {
					for range 200 {
						_, err := client.Write(message)
						require.NoError(t, err)
						_, err = io.ReadFull(client, got)
						require.NoError(t, err)
						require.Equal(t, message, got)
					}
				}
			}
			for _, c := range []net.Conn{client, server} {
				var target *inspect.Target
				echoUntil(func() bool {
					target = listedInSharedMemory(dir, c)
					return target != nil
				})
				var directions [2]int
				captured := make(chan error, 1)
				go func() {
					options := capture.Options{Count: 4, Filter: capture.Filter{Port: client.LocalAddr().(*net.TCPAddr).AddrPort().Port()}}
					_, err := target.Capture(ctx, options, func(batch []byte) error {
						for p := range capture.Packets(batch) {
							assert.True(t, bytes.HasSuffix(p.Data, message))
							directions[map[bool]int{true: 1}[p.Outgoing]]++
						}
						return nil
					})
					captured <- err
				}()
				echoUntil(func() bool { return len(captured) > 0 })
				require.NoError(t, <-captured)
				assert.Equal(t, [2]int{2, 2}, directions)
			}
		})
	}
}
