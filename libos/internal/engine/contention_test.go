package engine_test

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	tp "github.com/duet/duet/libos/internal/testpair"
	"github.com/duet/duet/nic/ring"
)

// contended runs a test on one processor and on two, each of which also has a goroutine that only computes.
func contended(t *testing.T, test func(*testing.T, tp.Pair)) {
	for processors, name := range map[int]string{1: "one processor", 2: "two processors"} {
		t.Run(name, func(t *testing.T) {
			defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(processors))
			server, client := ring.Pair(1500, 1)
			p := tp.Join(t, server, client)
			var done atomic.Bool
			defer done.Store(true)
			for range processors {
				go func() {
					for !done.Load() {
						continue
					}
				}()
			}
			test(t, p)
		})
	}
}

// A handoff must reach every goroutine, though some block on other things than their sockets.
func TestEveryRequestIsAnsweredBesideComputing(t *testing.T) {
	contended(t, func(t *testing.T, p tp.Pair) {
		const conns, exchanges = 100, 5
		ln := p.Listen(t)
		answer := func(c net.Conn, sleeps bool) {
			defer c.Close()
			for request := make([]byte, 1); ; {
				if _, err := c.Read(request); err != nil {
					return
				}
				if sleeps {
					time.Sleep(time.Microsecond)
				}
				_, _ = c.Write(request)
			}
		}
		go func() {
			for i := 0; ; i++ {
				c, err := ln.Accept()
				if err != nil {
					return
				}
				go answer(c, i%3 == 0)
			}
		}()
		var clients sync.WaitGroup
		for range conns {
			clients.Go(func() {
				c := p.Dial(t, "tcp", ln.Addr().String())
				for i := range exchanges {
					tp.Send(t, c, string(rune('a'+i)))
					tp.Expect(t, c, string(rune('a'+i)))
				}
			})
		}
		clients.Wait()
	})
}

func TestAStreamArrivesWholeBesideComputing(t *testing.T) {
	contended(t, func(t *testing.T, p tp.Pair) {
		client, server := p.Connect(t)
		sent := make([]byte, 4<<20)
		_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
		go func() {
			_, err := client.Write(sent)
			assert.NoError(t, err)
			assert.NoError(t, client.CloseWrite())
		}()
		received, err := io.ReadAll(server)
		require.NoError(t, err)
		assert.True(t, bytes.Equal(sent, received))
	})
}

// A writer that takes turns itself must still heed its deadline, and Close.
func TestAStalledWriterIsStoppedBesideComputing(t *testing.T) {
	contended(t, func(t *testing.T, p tp.Pair) {
		client, _ := p.Connect(t)
		require.NoError(t, client.SetWriteDeadline(time.Now().Add(100*time.Millisecond)))
		_, err := client.Write(make([]byte, 4<<20))
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)

		require.NoError(t, client.SetWriteDeadline(time.Time{}))
		time.AfterFunc(50*time.Millisecond, func() { _ = client.Close() })
		_, err = client.Write(make([]byte, 4<<20))
		require.ErrorIs(t, err, net.ErrClosed)
	})
}
