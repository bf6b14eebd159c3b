package readcache

import (
	"fmt"
	"os"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/system/freemem"
)

const mib = 1 << 20

func fill(c *Cache, size int64) {
	data := make([]byte, mib)
	for off := int64(0); off < size; off += mib {
		c.Fill(12, data, off, 0, 0)
	}
}

func TestAPoolFollowsUseAndPressure(t *testing.T) {
	const capacity, limit = 64 * mib, 256 * mib
	pool, err := NewPool(capacity)
	require.NoError(t, err)
	var others atomic.Int64
	pool.status = func() freemem.Status {
		return freemem.Status{Limit: limit, Available: max(0, limit-others.Load()-pool.Bytes())}
	}
	start := resident(t)
	c := New(pool)
	fill(c, mib)
	assert.Less(t, resident(t)-start, int64(8*mib), "memory follows use")

	fill(c, 2*capacity)
	full := resident(t)
	assert.InDelta(t, capacity*7/8, pool.Bytes(), mib)
	assert.InDelta(t, capacity*7/8, full-start, 12*mib, "the bound holds")

	others.Store(limit - limit/reserveDivisor - 16*mib)
	require.Eventually(t, func() bool { return pool.Bytes() <= 16*mib && resident(t) < full-32*mib }, time.Minute, 10*time.Millisecond)
	fill(c, capacity)
	assert.LessOrEqual(t, pool.Bytes(), int64(16*mib), "it stays small")

	others.Store(0)
	require.Eventually(t, func() bool { return c.Limit() == capacity }, time.Minute, 10*time.Millisecond)
	c.Close()
	assert.Zero(t, pool.Bytes())
	assert.Eventually(t, func() bool { return !pool.watched.Load() }, time.Minute, 10*time.Millisecond)
}

func TestVolumesInOnePoolStayApart(t *testing.T) {
	pool, err := NewPool(mib)
	require.NoError(t, err)
	first, second, p := New(pool), New(pool), make([]byte, 3)
	first.Fill(12, []byte("one"), 0, 0, 0)
	second.Fill(12, []byte("two"), 0, 0, 0)
	first.Close()
	n, _ := first.Read(12, p, 0)
	assert.Zero(t, n)
	n, _ = second.Read(12, p, 0)
	assert.Equal(t, "two", string(p[:n]))
	assert.Eventually(t, func() bool { runtime.GC(); return pool.Bytes() == 0 }, time.Minute, 10*time.Millisecond, "one that was never closed")
}

func resident(t *testing.T) int64 {
	text, err := os.ReadFile("/proc/self/statm")
	assert.NoError(t, err)
	var size, pages int64
	_, err = fmt.Sscan(string(text), &size, &pages)
	assert.NoError(t, err)
	return pages * int64(os.Getpagesize())
}
