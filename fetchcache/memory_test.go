package fetchcache

import (
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestHostileOffsetsAreErrors(t *testing.T) {
	backing, c := make([]byte, 64), New(Options{})
	m, err := Wrap(backing).Slice(16, 16)
	require.NoError(t, err)
	four := []byte("four")
	for _, bad := range []int{math.MinInt, -4, -1, 13, 16, 17, math.MaxInt - 3, math.MaxInt} {
		_, offsetErr := m.Slice(bad, 4)
		_, lengthErr := m.Slice(4, bad)
		_, loadErr := c.LoadUint32(m, bad)
		_, elementErr := c.Element(WrapVector(make([][]byte, 13)), bad)
		for i, err := range []error{
			offsetErr, lengthErr, loadErr, elementErr,
			c.Fetch(four, m, bad), c.FetchZeroCopy(four, m, bad), c.Write(m, bad, four), c.StoreUint32(m, bad, 1),
		} {
			require.ErrorIs(t, err, ErrOutOfRange, "operation %d at %d", i, bad)
		}
	}
	require.Equal(t, make([]byte, 64), backing)
}

func TestEmptyRangesAreFine(t *testing.T) {
	c := New(Options{})
	for _, m := range []Memory{{}, Wrap(nil), Wrap(make([]byte, 8))} {
		empty, err := m.Slice(m.Len(), 0)
		require.NoError(t, err)
		require.Zero(t, empty.Len())
		require.NoError(t, c.Fetch(nil, m, m.Len()))
		require.NoError(t, c.FetchZeroCopy(nil, m, m.Len()))
		require.NoError(t, c.Write(m, m.Len(), nil))
	}
}

func TestFormattingCannotReadTheBytes(t *testing.T) {
	shared, c := []byte("before"), New(Options{})
	m, v := Wrap(shared), WrapVector([][]byte{shared})
	require.NoError(t, c.Fetch(make([]byte, 6), m, 0))
	_, err := c.Element(v, 0)
	require.NoError(t, err)

	// fmt calls no methods on unexported fields, so String alone would not do.
	hidden := struct {
		m                Memory
		v                Vector
		ranges, elements []span
	}{m, v, c.ranges.list, c.elements.list}
	render := func() (s string) {
		for _, verb := range []string{"v", "+v", "#v", "s", "q", "x", "d", "c"} {
			s += fmt.Sprintf(fmt.Sprintf("%%%[1]s %%%[1]s %%%[1]s %%%[1]s", verb), m, &m, v, &hidden)
		}
		return s
	}
	before := render()
	copy(shared, "after!")
	require.Equal(t, before, render())
}
