package tcp_test

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nvme"
	"github.com/duet/duet/nvme/internal/spec"
)

const (
	nqn      = "nqn.2026-01.test:disk"
	diskSize = 16 << 20
	patience = time.Minute
	tick     = 2 * time.Millisecond
)

// A profile is how a target uses the protocol's freedoms.
type profile struct {
	blockShift uint8 // 9 if zero
	inCapsule  int
	// maxData is MAXH2CDATA, and piece the most in one R2T or C2HData. Zero is no limit.
	maxData, piece int
	cpda           uint8
	// padding goes before the data of C2HData.
	padding     int
	successFlag bool
	noDigests   bool
	// noTransferLimit leaves out the MDTS of 128 KiB.
	noTransferLimit bool
	// entries and queues limit the I/O queues.
	entries, queues int
	// subsystems is the discovery log, as NQN and port. Without it the log has nqn.
	subsystems [][2]string
	// onlyHost, if set, is the one host that is admitted.
	onlyHost string
}

// A target is a strict NVMe/TCP target with a volatile write cache. A host
// that breaks the protocol fails the test. Namespace 3 is a second name of 1's blocks.
type target struct {
	profile
	t        *testing.T
	listener net.Listener

	// intercept sees each I/O command once its data is in, and returns true if it has dealt with it.
	intercept atomic.Pointer[func(*session, *spec.Command, []byte) bool]
	// silent makes every connection swallow what it gets.
	silent                                 atomic.Bool
	keepAlives, shutdowns, probes, flushes atomic.Int64
	associations                           atomic.Int64

	mu            sync.Mutex
	cache, medium []byte
	dirty         [][2]int
	uuid          [16]byte
	hosts         []string
	terminations  []uint16
	sessions      map[*session]bool
	lastID        uint16
}

func newTarget(t *testing.T, p profile) *target {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return serveTarget(t, p, listener)
}

func serveTarget(t *testing.T, p profile, listener net.Listener) *target {
	p.blockShift, p.entries, p.queues = cmp.Or(p.blockShift, 9), cmp.Or(p.entries, 256), cmp.Or(p.queues, 8)
	p.maxData, p.piece = cmp.Or(p.maxData, 1<<20), cmp.Or(p.piece, 1<<20)
	g := &target{
		profile: p, t: t, listener: listener, sessions: map[*session]bool{},
		cache: make([]byte, diskSize), medium: make([]byte, diskSize),
	}
	if p.subsystems == nil {
		g.subsystems = [][2]string{{nqn, g.port()}}
	}
	_, _ = rand.Read(g.uuid[:]) // so that no other test has claimed it
	var sessions sync.WaitGroup
	accepting := make(chan struct{})
	go func() {
		defer close(accepting)
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			s := &session{target: g, conn: conn}
			g.locked(func() { g.sessions[s] = true })
			sessions.Go(s.serve)
		}
	}()
	t.Cleanup(func() {
		_ = listener.Close()
		<-accepting
		g.restart()
		sessions.Wait()
	})
	return g
}

func (g *target) port() string {
	_, port, _ := net.SplitHostPort(g.listener.Addr().String())
	return port
}

func (g *target) root() string { return fmt.Sprintf("tcp://%s/", g.listener.Addr()) }
func (g *target) url() string  { return g.root() + nqn }

func (g *target) open(options string) *nvme.Device {
	g.t.Helper()
	dev, err := nvme.Config{Timeout: patience, Queues: 2}.Open(g.url() + "?" + options)
	require.NoError(g.t, err)
	g.t.Cleanup(func() { _ = dev.Close() })
	return dev
}

func (g *target) locked(f func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	f()
}

// restart is a crash: the connections, the controllers and the cache are gone.
func (g *target) restart() {
	g.locked(func() {
		for s := range g.sessions {
			_ = s.conn.Close()
		}
		clear(g.sessions)
		for _, d := range g.dirty {
			copy(g.cache[d[0]:d[1]], g.medium[d[0]:])
		}
		g.dirty, g.lastID = nil, 0
	})
}

func (g *target) durable(offset, n int) (b []byte) {
	g.locked(func() { b = slices.Clone(g.medium[offset:][:n]) })
	return b
}

// on intercepts the first n commands with an opcode, or all if n is negative.
func (g *target) on(op spec.Opcode, n int64, f func(*session, *spec.Command, []byte)) {
	var seen atomic.Int64
	hook := func(s *session, c *spec.Command, data []byte) bool {
		if c.Opcode != op || n >= 0 && seen.Add(1) > n {
			return false
		}
		f(s, c, data)
		return true
	}
	g.intercept.Store(&hook)
}

func (g *target) await(what string, done func() bool) {
	g.t.Helper()
	require.Eventually(g.t, done, patience, tick, what)
}

func filled(b byte, n int) []byte { return bytes.Repeat([]byte{b}, n) }

func write(t *testing.T, dev *nvme.Device, data []byte, offset int64) {
	t.Helper()
	_, err := dev.WriteAt(data, offset)
	require.NoError(t, err)
}

func expect(t *testing.T, dev *nvme.Device, want []byte, offset int64) {
	t.Helper()
	got := make([]byte, len(want))
	_, err := dev.ReadAt(got, offset)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(want, got), "the %d bytes at %d differ", len(want), offset)
}

// run takes commands through q together, and returns the first error.
func run(q *nvme.Queue, done []nvme.Completion, commands ...nvme.Command) error {
	left, err := q.Submit(commands)
	for left > 0 {
		n := q.Poll(done)
		for _, c := range done[:n] {
			err = cmp.Or(err, c.Err)
		}
		if left -= n; n == 0 && q.Arm() {
			_ = q.Wait()
		}
	}
	return err
}
