package buffer

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/tcpip/internal/clock"
)

func newPool() *Pool {
	p := new(Pool)
	p.Init(new(clock.Clock), nil, 0)
	return p
}

// wait runs the pool's timers for some time.
func wait(p *Pool, d time.Duration) {
	for end := p.clock.Now().Add(d); p.clock.Now() < end; p.clock.RunTimers() {
		p.clock.Set(min(p.clock.Next(), end))
	}
}

var noise = func() []byte {
	b := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // never fails
	return b
}()

// streamAt returns up to n bytes of an endless stream.
func streamAt(offset, n int) []byte {
	rest := noise[offset%len(noise):]
	return rest[:min(n, len(rest))]
}

func TestPoolKeepsOnlyWhatIsInUse(t *testing.T) {
	p := newPool()
	busy, idle := p.get(1), p.get(1024)
	p.put(idle)
	p.put(busy)
	for range 3 * TrimInterval / time.Second {
		p.put(p.get(1))
		wait(p, time.Second)
	}
	require.Len(t, p.classes[0].free, 1)
	assert.Same(t, &busy[0], &p.classes[0].free[0][0])
	wait(p, 3*TrimInterval)
	assert.Empty(t, p.classes[0].free)
	assert.Zero(t, p.spare)
	assert.Zero(t, p.InUse())
	assert.Equal(t, clock.Never, p.clock.Next())
}

func TestSpareBuffersMakeWayForOtherSizes(t *testing.T) {
	p := newPool()
	p.budget = 64 << 10
	for size := 1 << 10; size <= p.budget; size *= 2 {
		var taken [][]byte
		for p.InUse() < p.budget {
			taken = append(taken, p.get(size))
		}
		for _, b := range taken {
			p.put(b)
		}
		assert.Equal(t, p.budget, p.spare)
	}
}
