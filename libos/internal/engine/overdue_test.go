package engine

import (
	"io"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/ring"
)

func TestALateLoopReadsItsLinkBeforeItsTimersFire(t *testing.T) {
	start := func(link nic.Link, addr string) *Engine {
		e, err := Start(Config{Open: func() (nic.Link, error) { return link, nil }, Addressing: fixedAddr(addr)})
		require.NoError(t, err)
		t.Cleanup(func() { _ = e.Shutdown(t.Context()) })
		return e
	}
	near, far := ring.Pair(1500, 1)
	server, client := start(near, "198.18.0.1/24"), start(far, "198.18.0.2/24")
	address := netip.MustParseAddrPort("198.18.0.1:80")
	ln, err := server.Listen("tcp", address)
	require.NoError(t, err)
	dialled, err := client.Dial(t.Context(), "tcp", address)
	require.NoError(t, err)
	accepted, err := ln.Accept()
	require.NoError(t, err)

	// The loop's next yield stands for a long run queue, in which a handler answers.
	l, resumed := server.loops[0], make(chan struct{})
	server.eachLoop(func(*Loop) {
		yield := l.yield
		l.yield = func() {
			l.yield = yield
			_, _ = accepted.Write(make([]byte, 3000))
			server.eachLoop(func(*Loop) { l.flushNow(clock()) })
			time.Sleep(400 * time.Millisecond)
			close(resumed)
		}
	})
	for waiting := true; waiting; { // a loop that is in a slice does not yield
		server.eachLoop(func(*Loop) { l.shouldYield = true })
		l.signal()
		select {
		case <-resumed:
			waiting = false
		case <-time.After(10 * time.Millisecond):
		}
	}
	_, err = io.ReadFull(dialled, make([]byte, 3000))
	require.NoError(t, err)
	require.Eventually(t, func() bool { return server.Stats().BufferBytes == 0 }, 10*time.Second, time.Millisecond)
	assert.Zero(t, server.Stats().Retransmits)
}
