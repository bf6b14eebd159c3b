package blockset

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/duet/duet/ext4/internal/layout"
)

func TestAgreesWithASlice(t *testing.T) {
	const blocks = 3 * pageBlocks
	edge := rapid.OneOf(rapid.Uint64Range(0, blocks), rapid.SampledFrom([]uint64{0, pageBlocks - 1, pageBlocks, 2 * pageBlocks, blocks}))
	rapid.Check(t, func(t *rapid.T) {
		var set Set
		want, got := make([]bool, blocks), make([]bool, blocks)
		mark := func(model []bool, r layout.Run, in bool) {
			for i := range r.Count {
				model[r.Start+i] = in
			}
		}
		for range 8 {
			a, b, in := edge.Draw(t, "a"), edge.Draw(t, "b"), rapid.Bool().Draw(t, "in")
			r := layout.Run{Start: min(a, b), Count: max(a, b) - min(a, b)}
			set.fill(r, in)
			mark(want, r, in)
		}
		for _, region := range set.Regions() {
			for r := range set.Present(region) {
				mark(got, r, true)
			}
		}
		require.True(t, slices.Equal(want, got))
		require.Equal(t, !slices.Contains(want, true), set.Empty())
		for r := range set.Absent(layout.Run{Count: blocks}) {
			require.False(t, slices.Contains(want[r.Start:r.End()], true))
			mark(got, r, true)
		}
		require.False(t, slices.Contains(got, false))
	})
}
