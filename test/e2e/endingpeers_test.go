//go:build linux

package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/test/e2e/streamer/ledger"
)

// A streamerRun is one life of ./streamer, and the kernel's sockets that are its peers.
type streamerRun struct {
	*process
	rig      *rig
	how      ending
	lossy    bool
	book     *ledger.Ledger
	unmap    func()
	listener *net.TCPListener
	peers    [len(ledger.Plans)]*streamPeer
	catchUp  chan struct{} // closed when the slow peers may hurry
	endedAt  time.Time
}

func startStreamer(t *testing.T, r *rig, cmd *exec.Cmd, how ending, lossy bool) *streamerRun {
	t.Helper()
	run := &streamerRun{rig: r, how: how, lossy: lossy, catchUp: make(chan struct{})}
	file, err := os.CreateTemp(binDir, "ledger")
	require.NoError(t, err)
	defer file.Close()
	require.NoError(t, os.Remove(file.Name()))
	run.book, run.unmap, err = ledger.Map(file)
	require.NoError(t, err)
	run.listener = testrig.In(t, r.client.Namespace, func() (*net.TCPListener, error) { return net.ListenTCP("tcp4", nil) })
	t.Cleanup(func() { _ = run.listener.Close() })
	run.book.Seed, run.book.PeerPort = rand.Uint32(), uint16(run.listener.Addr().(*net.TCPAddr).Port)
	cmd.ExtraFiles = []*os.File{file}
	run.process = spawn(t, r.server.Namespace, cmd)
	run.awaitReady(t)
	return run
}

// connect opens every stream, and returns once the program has started on them all.
func (r *streamerRun) connect(t *testing.T, program netip.AddrPort) {
	t.Helper()
	for index, plan := range ledger.Plans {
		if !plan.Dialled {
			c := r.rig.dial(t, "tcp", program)
			_, err := c.Write([]byte{byte(index)})
			require.NoError(t, err)
			r.startPeer(t, c, index)
		}
	}
	require.NoError(t, r.listener.SetDeadline(time.Now().Add(patience)))
	for _, plan := range ledger.Plans {
		if plan.Dialled {
			c, err := r.listener.Accept()
			require.NoError(t, err)
			t.Cleanup(func() { _ = c.Close() })
			var index [1]byte
			_, err = io.ReadFull(moving{c}, index[:])
			require.NoError(t, err)
			r.startPeer(t, c, int(index[0]))
		}
	}
	require.NoError(t, r.listener.Close())
	require.Eventually(t, func() bool {
		for index := range r.book.Streams {
			if !r.book.Streams[index].Started.Load() {
				return false
			}
		}
		return true
	}, patience, time.Millisecond, "the program has not started every stream")
}

func (r *streamerRun) startPeer(t *testing.T, c net.Conn, index int) {
	t.Helper()
	p := &streamPeer{Plan: ledger.Plans[index], conn: c, book: r.book, index: index, catchUp: r.catchUp, done: make(chan struct{})}
	require.NoError(t, c.SetDeadline(time.Time{}))
	require.NoError(t, c.(*net.TCPConn).SetKeepAlive(false)) // a probe would draw the reset that the program owes
	if p.Unread {
		_, err := c.Write([]byte("ab"))
		require.NoError(t, err)
	}
	r.peers[index] = p
	go p.run()
}

// end returns once the program has gone, and nothing holds its standard output.
func (r *streamerRun) end(t *testing.T, container bool) {
	t.Helper()
	require.True(t, r.running(), "the program ended by itself")
	r.endedAt = time.Now()
	require.NoError(t, r.cmd.Process.Signal(r.how.signal))
	select {
	case <-r.exited:
	case <-time.After(patience):
		require.FailNow(t, "the program goes on running, or something holds its output")
	}
	if !container || r.how.signal != syscall.SIGTERM { // the first process of a namespace cannot die of its own signal
		require.Equal(t, r.how.status, r.cmd.ProcessState.String())
	}
}

// streamTotals adds up the runs of a test.
type streamTotals struct {
	bytes, lateBytes   int64
	resets, lostResets int
	idleDelays         []time.Duration
}

const (
	// drainPatience bounds the wait for all the streams of a run to end.
	drainPatience = 30 * time.Second
	// lostResetPatience is the wait for a reset on a link that loses packets. Nobody sends one twice.
	lostResetPatience = 300 * time.Millisecond
)

// check lets the slow peers catch up, and judges every stream of a program that has gone.
func (r *streamerRun) check(t *testing.T, total *streamTotals) {
	t.Helper()
	close(r.catchUp)
	for _, p := range r.peers {
		wait := drainPatience
		if r.lossy && p.mayBeReset() {
			wait = lostResetPatience
		}
		_ = p.conn.SetDeadline(time.Now().Add(wait)) // a peer that is done has closed it
	}
	for _, p := range r.peers {
		<-p.done
		lost := r.lossy && p.mayBeReset() && errors.Is(p.err, os.ErrDeadlineExceeded)
		if !lost {
			assert.NoError(t, p.verdict(), "after %s, on %v to %v, %+v", r.how.name, p.conn.LocalAddr(), p.conn.RemoteAddr(), p.Plan)
		}
		total.bytes, total.lateBytes = total.bytes+p.received, total.lateBytes+p.late
		if p.expectsReset() {
			total.resets++
			if lost {
				total.lostResets++
			}
		}
		if !lost && (p.Work == ledger.Idle || p.Work == ledger.Nothing || p.Work == ledger.Abortive) {
			assert.True(t, p.endedAt.After(r.endedAt), "%+v ended before the program did", p.Plan)
			total.idleDelays = append(total.idleDelays, p.endedAt.Sub(r.endedAt))
		}
	}
	if t.Failed() {
		t.FailNow()
	}
	r.cleared = true
	r.unmap()
}

// A streamPeer is the kernel's end of one stream.
type streamPeer struct {
	ledger.Plan
	conn    net.Conn
	book    *ledger.Ledger
	index   int
	catchUp <-chan struct{}
	sent    atomic.Int64

	done     chan struct{} // the rest may be read once this is closed
	received int64
	late     int64 // what a slow peer read after the program had gone
	err      error
	endedAt  time.Time
}

var peerBuffers = sync.Pool{New: func() any { return new([ledger.MaxPiece]byte) }}

func (p *streamPeer) run() {
	defer close(p.done)
	defer p.conn.Close()
	buffer := peerBuffers.Get().(*[ledger.MaxPiece]byte)
	defer peerBuffers.Put(buffer)
	for p.err == nil {
		p.err = p.step(buffer[:])
	}
	p.endedAt = time.Now()
}

func (p *streamPeer) step(buffer []byte) error {
	if p.Work == ledger.Requests && p.received == p.sent.Load()/ledger.RequestBytes*ledger.ResponseBytes {
		p.sent.Add(ledger.RequestBytes)
		if _, err := p.conn.Write(buffer[:ledger.RequestBytes]); err != nil {
			return err
		}
	}
	late := false
	if p.Slow {
		select {
		case <-p.catchUp:
			late = true
		case <-time.After(10 * time.Millisecond):
			buffer = buffer[:2000]
		}
	}
	n, err := p.conn.Read(buffer)
	if !bytes.Equal(buffer[:n], p.book.Bytes(p.index, p.received, n)) {
		return fmt.Errorf("wrong bytes among the %d from offset %d", n, p.received)
	}
	p.received += int64(n)
	if late {
		p.late += int64(n)
	}
	return err
}

func (p *streamPeer) expectsReset() bool { return p.Unread || p.Work == ledger.Abortive }

// mayBeReset is also true if the last request was unread, or came too late. The response before it has then arrived whole.
func (p *streamPeer) mayBeReset() bool {
	return p.expectsReset() || p.book.Streams[p.index].Read.Load() < p.sent.Load()
}

// verdict says how the stream differs from what Linux would have delivered.
func (p *streamPeer) verdict() error {
	counts := &p.book.Streams[p.index]
	accepted, offered := counts.Accepted.Load(), counts.Offered.Load()
	clean := errors.Is(p.err, io.EOF)
	reset := errors.Is(p.err, syscall.ECONNRESET) || errors.Is(p.err, syscall.EPIPE)
	var fault string
	switch {
	case p.received > offered:
		fault = "bytes arrived that Write did not count"
	case p.expectsReset() && !reset:
		fault = "the stream must end with a reset"
	case p.expectsReset():
	case p.received < accepted:
		fault = "accepted bytes are missing"
	case reset && p.mayBeReset():
	case !clean:
		fault = "the stream must end with an end of file"
	}
	if fault == "" {
		return nil
	}
	return fmt.Errorf("%s: Write accepted %d bytes, and the peer got %d and then: %w", fault, accepted, p.received, p.err)
}
