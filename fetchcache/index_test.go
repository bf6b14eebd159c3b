//go:build !nofetchcache

package fetchcache

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestListTurnsIntoTreeAndBack(t *testing.T) {
	c, m, dst := New(Options{TreeThreshold: 5}), Wrap(make([]byte, 16)), make([]byte, 1)
	for i := range 8 {
		require.NoError(t, c.Fetch(dst, m, 2*i))
		require.Equal(t, i >= 5, c.ranges.isTree(), "with %d ranges", i+1)
	}
	c.End()
	require.NoError(t, c.Fetch(dst, m, 0))
	require.False(t, c.ranges.isTree())
}

// A search, insertion or removal makes one comparison or two on each level of
// one path, so the depth bounds its cost.
func TestDepthIsLogarithmic(t *testing.T) {
	const ranges = 40_000
	shuffled := rand.New(rand.NewPCG(1, 2)).Perm(ranges)
	for name, slot := range map[string]func(int) int{
		"ascending":  func(i int) int { return i },
		"descending": func(i int) int { return ranges - 1 - i },
		"outside in": func(i int) int { return i/2 + i%2*(ranges-i) },
		"shuffled":   func(i int) int { return shuffled[i] },
	} {
		t.Run(name, func(t *testing.T) {
			c, m := New(Options{}), Wrap(make([]byte, 2*ranges))
			requireShallow := func(wantRanges int) {
				require.Equal(t, wantRanges, c.ranges.len())
				checkIndex(t, &c.ranges)
				require.LessOrEqual(t, float64(depth(c.ranges.tree.root)), 1.45*math.Log2(float64(wantRanges+2)))
			}
			for i := range ranges {
				require.NoError(t, c.Fetch(make([]byte, 1), m, 2*slot(i)))
				if n := i + 1; n == 100 || n == 1000 || n%10_000 == 0 {
					requireShallow(n)
				}
			}
			// Merging removes 99 spans of every 100.
			for _, i := range shuffled {
				if i%100 == 0 {
					require.NoError(t, c.Fetch(make([]byte, 200), m, 2*i))
				}
			}
			requireShallow(ranges / 100)
		})
	}
}

// checkIndex checks order and balance, and returns how many bytes x covers.
func checkIndex(t require.TestingT, x *index) (covered int) {
	spans, sound := x.list, true
	if x.isTree() {
		spans = nil
		var walk func(*node)
		walk = func(n *node) {
			if n == nil {
				return
			}
			walk(n.left)
			spans = append(spans, n.span)
			walk(n.right)
			left, right := heightOf(n.left), heightOf(n.right)
			sound = sound && n.height == 1+max(left, right) && max(left, right)-min(left, right) <= 1
		}
		walk(x.tree.root)
	}
	require.True(t, sound, "the tree is out of balance")
	require.Equal(t, x.len(), len(spans))

	var end uintptr
	for _, s := range spans {
		sound = sound && s.origin.start() >= end && s.origin.size > 0 && s.origin.size == s.cached.size
		end = s.origin.end()
		covered += s.origin.size
	}
	require.True(t, sound && end <= x.top, "spans are empty, out of order or past the top")
	return covered
}

func depth(n *node) int {
	if n == nil {
		return 0
	}
	return 1 + max(depth(n.left), depth(n.right))
}
