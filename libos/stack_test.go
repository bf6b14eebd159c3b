package libos_test

import (
	"cmp"
	"context"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/libos"
	tp "github.com/duet/duet/libos/internal/testpair"
	"github.com/duet/duet/nic/ring"
)

// slowReader reads a little at a time, with pauses.
type slowReader struct{ io.Reader }

func (r slowReader) Read(p []byte) (int, error) {
	time.Sleep(time.Millisecond)
	return r.Reader.Read(p[:min(len(p), 32<<10)])
}

func TestShutdownDeliversWhatWasWritten(t *testing.T) {
	data := tp.Noise(20 << 20)
	tp.On(t, []tp.Kind{tp.Local, tp.Ring, tp.Loops}, func(t *testing.T, p tp.Pair) {
		closedClient, closed := p.Connect(t)
		openClient, open := p.Connect(t)
		closedBytes, openBytes := fill(t, closed, data), fill(t, open, data)
		require.NoError(t, closed.Close())
		ctx := tp.Context(t)
		shut := tp.Go(func() error { return p.Server.Shutdown(ctx) })
		tp.ExpectToEOF(t, slowReader{closedClient}, data[:closedBytes])
		assert.Empty(t, shut, "a peer has yet to read")
		tp.ExpectToEOF(t, slowReader{openClient}, data[:openBytes])
		assert.NoError(t, tp.Await(t, shut))
	})
}

func TestShutdownOutOfTimeResets(t *testing.T) {
	tp.On(t, []tp.Kind{tp.Local, tp.Ring, tp.Loops}, func(t *testing.T, p tp.Pair) {
		client, server := p.Connect(t)
		require.NoError(t, server.SetWriteBuffer(8<<20))
		require.NoError(t, server.SetWriteDeadline(time.Now().Add(300*time.Millisecond)))
		require.ErrorIs(t, writeUntilError(server), os.ErrDeadlineExceeded)
		assert.ErrorIs(t, p.Server.Shutdown(tp.Expired()), context.Canceled)
		_, err := io.Copy(io.Discard, client)
		assert.ErrorIs(t, err, syscall.ECONNRESET, "a stream that was cut must not end cleanly")
	})
}

func TestCallsAfterShutdown(t *testing.T) {
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		ln, udp := p.Listen(t), listenUDP(t, p.Server, p.Host+":0")
		require.NoError(t, p.Server.Shutdown(tp.Expired()), "there is nothing to wait for")
		assert.NoError(t, p.Server.Shutdown(tp.Context(t)))
		assert.ErrorIs(t, readByte(udp), net.ErrClosed)
		_, err := ln.Accept()
		assert.ErrorIs(t, err, net.ErrClosed)
		_, err = p.Server.Listen("tcp", p.Host+":0")
		assert.ErrorIs(t, err, net.ErrClosed)
		_, err = p.Server.ListenPacket("udp", p.Host+":0")
		assert.ErrorIs(t, err, net.ErrClosed)
		_, err = p.Server.DialContext(t.Context(), "tcp", ln.Addr().String())
		assert.ErrorIs(t, err, net.ErrClosed)
	})
}

func TestShutdownRacesCloseReadAndDial(t *testing.T) {
	t.Parallel()
	for _, kind := range []tp.Kind{tp.Local, tp.Ring, tp.Loops} {
		for range 5 {
			p, ctx := tp.New(t, kind), tp.Context(t)
			ln := p.Listen(t)
			go serveEcho(ln)
			address := ln.Addr().String()
			reading, closing := p.Dial(t, "tcp", address), p.Dial(t, "tcp", address)
			calls := []<-chan error{
				tp.Go(func() error { return readByte(reading) }),
				tp.Go(func() error { return cmp.Or(closing.Close(), closing.Close()) }),
			}
			for range 3 {
				calls = append(calls, tp.Go(func() error {
					for {
						c, err := p.Client.DialContext(ctx, "tcp", address)
						if err == nil {
							err = cmp.Or(echo(c, []byte("a")), c.Close())
						}
						if err != nil {
							return err
						}
					}
				}))
			}
			time.Sleep(rand.N(3 * time.Millisecond))
			second := tp.Go(func() error { return p.Client.Shutdown(ctx) })
			require.NoError(t, p.Client.Shutdown(ctx), kind)
			require.NoError(t, tp.Await(t, second), kind)
			for _, call := range calls {
				require.ErrorIs(t, tp.Await(t, call), net.ErrClosed, kind)
			}
		}
	}
}

func TestShutdownEndsDialsAndLookups(t *testing.T) {
	tp.On(t, []tp.Kind{tp.Ring}, func(t *testing.T, p tp.Pair) {
		listenUDP(t, p.Server, p.Host+":53") // never answers
		var dials []<-chan error
		for _, address := range []string{absentHost + ":80", "db.test.:80"} {
			dials = append(dials, tp.Go(func() error {
				_, err := p.Client.DialContext(t.Context(), "tcp", address)
				return err
			}))
		}
		letBlock()
		require.NoError(t, p.Client.Shutdown(tp.Context(t)))
		for _, dial := range dials {
			requireOpError(t, tp.Await(t, dial), "dial", net.ErrClosed)
		}
	})
}

func countDescriptors(t require.TestingT) int {
	dir, err := os.Open("/dev/fd")
	require.NoError(t, err)
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	require.NoError(t, err)
	return len(names)
}

func TestShutdownLeavesNothingBehind(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // finalizers would hide a leak
	settle := func(descriptors int) {
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			stacks := make([]byte, 1<<20)
			assert.NotContains(t, string(stacks[:runtime.Stack(stacks, true)]), "libos/internal/engine")
			assert.LessOrEqual(t, countDescriptors(t), descriptors)
		}, tp.Patience, tp.Tick)
	}
	settle(math.MaxInt)
	before := countDescriptors(t)
	for _, kind := range tp.Duet {
		for _, ctx := range []context.Context{tp.Context(t), tp.Expired()} {
			p := tp.New(t, kind)
			p.Connect(t)
			halfClosed, _ := p.Connect(t)
			require.NoError(t, halfClosed.CloseWrite())
			unaccepted := p.Listen(t)
			for range 3 {
				p.Dial(t, "tcp", unaccepted.Addr().String())
			}
			if kind != tp.Local {
				listenUDP(t, p.Server, ":0")
				_, err := p.Server.Listen("tcp", ":0")
				require.NoError(t, err)
			}
			assert.Contains(t, []error{nil, ctx.Err()}, p.Server.Shutdown(ctx))
			_ = p.Client.Shutdown(tp.Expired()) // its peer is gone
			settle(before)
		}
	}
}

func TestLibosLinksNoOptionalLibrary(t *testing.T) {
	t.Parallel()
	testenv.NeedPrograms(t, "go")
	out, err := exec.Command("go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	require.Contains(t, string(out), "duet/tcpip")
	assert.NotRegexp(t, "gnet|fasthttp|cobra|testify|duet/ext4|duet/nvme", string(out))
}

func TestTheContextOfNewContextOnlyBoundsTheStart(t *testing.T) {
	t.Parallel()
	link, _ := ring.Pair(tp.MTU, 1)
	_, err := libos.NewContext(tp.Expired(), libos.Config{Device: link, Addr: tp.ServerHost + "/24"})
	assert.ErrorIs(t, err, context.Canceled)
	assert.ErrorIs(t, link.Close(), net.ErrClosed)

	ctx, cancel := context.WithCancel(t.Context())
	link, _ = ring.Pair(tp.MTU, 1)
	st, err := libos.NewContext(ctx, libos.Config{Device: link, Addr: tp.ServerHost + "/24"})
	cancel()
	require.NoError(t, err)
	t.Cleanup(func() { _ = st.Shutdown(tp.Expired()) })
	client, server := tp.Pair{Server: st, Client: st, Host: tp.ServerHost}.Connect(t)
	tp.Send(t, client, "a")
	tp.Expect(t, server, "a")
}
