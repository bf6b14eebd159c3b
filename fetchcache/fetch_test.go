//go:build !nofetchcache

package fetchcache

import (
	"runtime"
	"testing"
	"weak"

	"github.com/stretchr/testify/require"
)

func fetchString(t *testing.T, c *Cache, m Memory, off, n int) string {
	t.Helper()
	dst := make([]byte, n)
	require.NoError(t, c.Fetch(dst, m, off))
	return string(dst)
}

func TestPartialHitFetchesGapsAndMerges(t *testing.T) {
	shared, c := []byte("abcdefgh"), New(Options{})
	fetchString(t, c, Wrap(shared), 1, 2)
	fetchString(t, c, Wrap(shared), 5, 1)
	copy(shared, "ABCDEFGH")
	require.Equal(t, "AbcDEfGH", fetchString(t, c, Wrap(shared), 0, 8))
	require.Equal(t, 1, c.ranges.len())
}

func TestLoneRangeIsReplayedAndKeptCoherent(t *testing.T) {
	shared, kept, c := []byte("abcd"), make([]byte, 4), New(Options{})
	m := Wrap(shared)
	require.NoError(t, c.FetchZeroCopy(kept, m, 0))
	copy(shared, "ABCD")
	require.Equal(t, "abcd", fetchString(t, c, m, 0, 4))
	c.End()

	require.NoError(t, c.FetchZeroCopy(kept, m, 0))
	require.NoError(t, c.Write(m, 1, []byte("--")))
	require.Equal(t, "A--D", fetchString(t, c, m, 0, 4))
	require.Equal(t, "ABCD", string(kept))
}

func TestChainedOverlapsCopyOnlyWhatIsAskedFor(t *testing.T) {
	c, m := New(Options{}), Wrap(make([]byte, 1001))
	for off := range 1000 {
		fetchString(t, c, m, off, 2)
	}
	require.Equal(t, 2000, c.data.used)
}

func TestZeroCopyStartsAtItsThreshold(t *testing.T) {
	c, m := New(Options{MinZeroCopy: 64}), Wrap(make([]byte, 256))
	require.NoError(t, c.FetchZeroCopy(make([]byte, 64), m, 0))
	require.Zero(t, c.data.used)
	require.NoError(t, c.FetchZeroCopy(make([]byte, 63), m, 64))
	require.Equal(t, 63, c.data.used)
}

func TestLimitsRefuseAndKeepWhatIsCached(t *testing.T) {
	for option, o := range map[string]Options{"MaxBytes": {MaxBytes: 4}, "MaxRanges": {MaxRanges: 2}} {
		shared, c := []byte("abcdefgh"), New(o)
		m := Wrap(shared)
		fetchString(t, c, m, 0, 2)
		fetchString(t, c, m, 4, 2)
		copy(shared, "ABCDEFGH")

		err := c.Fetch(make([]byte, 1), m, 7)
		require.ErrorIs(t, err, ErrLimit)
		require.ErrorContains(t, err, option)
		require.Equal(t, "ab", fetchString(t, c, m, 0, 2))
		c.End()
		require.Equal(t, "H", fetchString(t, c, m, 7, 1))
	}
}

func TestCommonCallsAllocateNothing(t *testing.T) {
	src, dst := make([]byte, 1<<17), make([]byte, 1<<16)
	vector := [][]byte{src[:100], src[200:300]}
	for name, call := range map[string]func(*Cache) error{
		"one range":       func(c *Cache) error { return c.FetchZeroCopy(dst, Wrap(src), 0) },
		"onto the stack":  func(c *Cache) error { var b [128]byte; return c.Fetch(b[:], Wrap(src), 0) },
		"a vector":        func(c *Cache) error { return gather(c, dst, WrapVector(vector)) },
		"a batch of ring": func(c *Cache) error { return drain(c, dst, Wrap(src), 16) },
		"a write":         func(c *Cache) error { var b [16]byte; return c.Write(Wrap(src), 0, b[:]) },
		"a store":         func(c *Cache) error { return c.StoreUint32(Wrap(src), 0, 1) },
	} {
		c := New(Options{})
		require.Zero(t, testing.AllocsPerRun(100, func() {
			check(t, call(c))
			c.End()
		}), name)
	}
}

func TestOnlyTheFirstBuffersOutliveACall(t *testing.T) {
	c, m := New(Options{BufferSize: 256, TreeThreshold: 1}), Wrap(make([]byte, 8000))
	require.Nil(t, c.data.first)
	for i := range 1000 {
		fetchString(t, c, m, 8*i, 8)
	}
	data, nodes := &c.data, &c.ranges.tree.nodes
	require.NotNil(t, data.extra)
	require.NotNil(t, nodes.extra)
	c.End()
	require.Nil(t, data.extra)
	require.Nil(t, nodes.extra)
	require.Same(t, &data.first[0], &data.alloc(1)[0])
	require.Same(t, &nodes.first[0], &nodes.alloc(1)[0])
}

func TestLocalBufferSurvivesStackGrowth(t *testing.T) {
	local, c := [4]byte{'o', 'l', 'd', '!'}, New(Options{})
	fetchString(t, c, Wrap(local[:]), 0, 4)
	growStack(1000)
	copy(local[:], "new!")
	require.Equal(t, "old!", fetchString(t, c, Wrap(local[:]), 0, 4))
}

//go:noinline
func growStack(levels int) byte {
	var frame [1024]byte
	if levels > 0 {
		frame[levels] = growStack(levels - 1)
	}
	return frame[levels/2]
}

// Were a fetched buffer collected mid-call, a new one at its address would be
// served its bytes.
func TestBuffersLiveExactlyUntilEnd(t *testing.T) {
	const rounds = 100
	for _, threshold := range []int{1, rounds} {
		c := New(Options{TreeThreshold: threshold})
		var buffers []weak.Pointer[[64]byte]
		for range rounds {
			src, dst, element := new([64]byte), new([64]byte), new([64]byte)
			buffers = append(buffers, weak.Make(src), weak.Make(dst), weak.Make(element))
			require.NoError(t, c.FetchZeroCopy(dst[:], Wrap(src[:]), 0))
			vector := [][]byte{element[:]}
			_, err := c.Element(WrapVector(vector), 0)
			require.NoError(t, err)
			vector[0] = nil
		}
		alive := func() (n int) {
			runtime.GC()
			for _, b := range buffers {
				if b.Value() != nil {
					n++
				}
			}
			return n
		}
		require.Equal(t, len(buffers), alive())
		c.End()
		require.Zero(t, alive())
		runtime.KeepAlive(c)
	}
}
