package fetchcache

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
)

// BenchmarkOneRange sets a whole call beside the bare copy that it replaces.
func BenchmarkOneRange(b *testing.B) {
	for _, size := range []int{128, 8 << 10} {
		src, dst, c := make([]byte, size), make([]byte, size), New(Options{})
		b.Run(fmt.Sprintf("copy/%d", size), func(b *testing.B) {
			for range b.N {
				copy(dst, src)
			}
		})
		b.Run(fmt.Sprintf("FetchZeroCopy/%d", size), func(b *testing.B) {
			for range b.N {
				check(b, c.FetchZeroCopy(dst, Wrap(src), 0))
				c.End()
			}
		})
		b.Run(fmt.Sprintf("Fetch/%d", size), func(b *testing.B) {
			for range b.N {
				check(b, c.Fetch(dst, Wrap(src), 0))
				c.End()
			}
		})
	}
}

func BenchmarkVectorOfTwo(b *testing.B) {
	v, dst, c := [][]byte{make([]byte, 128), make([]byte, 128)}, make([]byte, 256), New(Options{})
	for range b.N {
		check(b, gather(c, dst, WrapVector(v)))
	}
}

// BenchmarkRing reports the cost of a 256-byte frame taken from a ring.
func BenchmarkRing(b *testing.B) {
	for _, batch := range []int{1, 16, 64} {
		b.Run(fmt.Sprintf("batch=%d", batch), func(b *testing.B) {
			ring, out, c := Wrap(make([]byte, 1<<18)), make([]byte, batch*256), New(Options{})
			for i := 0; i < b.N; i += batch {
				check(b, drain(c, out, ring, batch))
			}
		})
	}
}

// BenchmarkRanges reports the cost of a fetch in calls of many scattered ranges.
func BenchmarkRanges(b *testing.B) {
	for _, ranges := range []int{1, 10, 100, 1000, 10_000, 40_000} {
		m, c := Wrap(make([]byte, 16*ranges)), New(Options{})
		order := rand.New(rand.NewPCG(1, 2)).Perm(ranges)
		fetchAll := func(b *testing.B) {
			var dst [8]byte
			for _, slot := range order {
				check(b, c.Fetch(dst[:], m, 16*slot))
			}
		}
		perFetch := func(b *testing.B) {
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*ranges), "ns/fetch")
		}
		b.Run(fmt.Sprintf("miss/%d", ranges), func(b *testing.B) {
			for range b.N {
				fetchAll(b)
				c.End()
			}
			perFetch(b)
		})
		b.Run(fmt.Sprintf("hit/%d", ranges), func(b *testing.B) {
			fetchAll(b)
			b.ResetTimer()
			for range b.N {
				fetchAll(b)
			}
			perFetch(b)
		})
	}
}

// check costs less than require.NoError, which would swamp what is measured.
func check(tb testing.TB, err error) {
	if err != nil {
		tb.Fatal(err)
	}
}

// gather is one writev-shaped call.
func gather(c *Cache, dst []byte, v Vector) error {
	defer c.End()
	for i := range v.Len() {
		m, err := c.Element(v, i)
		if err != nil {
			return err
		}
		if err := c.FetchZeroCopy(dst[:m.Len()], m, 0); err != nil {
			return err
		}
		dst = dst[m.Len():]
	}
	return nil
}

// drain is one ring-shaped call: an index, and then for each frame its
// descriptor, its headers and the whole of it.
func drain(c *Cache, out []byte, ring Memory, frames int) error {
	defer c.End()
	if _, err := c.LoadUint32(ring, 0); err != nil {
		return err
	}
	size := len(out) / frames
	for i := range frames {
		var descriptor [16]byte
		var headers [54]byte
		at := 4096 + 2048*i
		descriptorErr := c.Fetch(descriptor[:], ring, 64+16*i)
		headersErr := c.Fetch(headers[:], ring, at)
		frameErr := c.FetchZeroCopy(out[i*size:][:size], ring, at)
		if descriptorErr != nil || headersErr != nil || frameErr != nil {
			return errors.Join(descriptorErr, headersErr, frameErr)
		}
	}
	return nil
}
