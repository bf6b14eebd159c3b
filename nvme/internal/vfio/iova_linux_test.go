package vfio

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// iommuInfo has another capability before the ranges, as Linux's has.
func iommuInfo(spans ...span) []byte {
	info := make([]byte, 56)
	native.PutUint32(info[4:], 3)
	native.PutUint32(info[16:], 24)
	native.PutUint16(info[24:], 3)
	native.PutUint32(info[28:], 40)
	native.PutUint16(info[40:], 1)
	native.PutUint32(info[48:], uint32(len(spans)))
	for _, s := range spans {
		info = native.AppendUint64(native.AppendUint64(info, s.first), s.last)
	}
	return info
}

var aroundInterrupts = []span{{0, 0xfedfffff}, {0xfef00000, math.MaxUint64}}

func TestAddressesAvoidZeroAndHoles(t *testing.T) {
	space := parseAddressSpace(iommuInfo(aroundInterrupts...))
	require.EqualValues(t, aroundInterrupts, space)
	for _, c := range []struct{ size, want uint64 }{{4096, 2 << 20}, {4 << 30, 0xff000000}, {4096, 4 << 20}} {
		got, ok := space.take(c.size)
		require.True(t, ok)
		require.Equal(t, c.want, got)
	}
	_, ok := addressSpace{{0, 3 << 20}}.take(2 << 20)
	require.False(t, ok)
	require.Equal(t, addressSpace{{1 << 32, 1<<39 - 1}}, parseAddressSpace(make([]byte, iommuInfoSize)), "an old kernel")
}

func FuzzAddressSpace(f *testing.F) {
	f.Add(iommuInfo(aroundInterrupts...), uint64(4096))
	f.Add(iommuInfo(span{math.MaxUint64 - 5, math.MaxUint64}), uint64(4096))
	f.Fuzz(func(t *testing.T, info []byte, size uint64) {
		space := parseAddressSpace(info)
		if start, ok := slices.Clone(space).take(size); ok {
			require.NotZero(t, start)
			require.True(t, slices.ContainsFunc(space, func(s span) bool { return s.first <= start && start <= s.last && size <= s.last-start }))
		}
	})
}
