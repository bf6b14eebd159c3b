package engine

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestConnSetYieldsEachOnceWhileSomeLeave(t *testing.T) {
	const count = 5
	for leaving := range int32(1 << count) {
		var set connSet
		var seen, kept []int32
		for i := range int32(count) {
			set.add(&Conn{linger: i})
		}
		for c := range set.each {
			if seen = append(seen, c.linger); leaving>>c.linger&1 == 0 {
				kept = append(kept, c.linger)
				continue
			}
			set.remove(c)
			set.remove(c)
		}
		slices.Sort(seen)
		assert.Equal(t, []int32{0, 1, 2, 3, 4}, seen)
		assert.Len(t, set, len(kept))
		for index, c := range set {
			assert.EqualValues(t, index, c.index)
			assert.Contains(t, kept, c.linger)
		}
	}
}
