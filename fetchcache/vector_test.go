//go:build !nofetchcache

package fetchcache

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEachHeaderIsReadOnce(t *testing.T) {
	const elements = 200
	vector, c := make([][]byte, elements), New(Options{})
	for i := range vector {
		vector[i] = make([]byte, i)
	}
	original := slices.Clone(vector)
	for i := range elements {
		_, err := c.Element(WrapVector(vector), i*7%elements)
		require.NoError(t, err)
	}
	clear(vector)
	for i := range elements {
		m, err := c.Element(WrapVector(vector[i:]), 0)
		require.NoError(t, err)
		require.Equal(t, Wrap(original[i]), m)
	}
	c.End()
	m, err := c.Element(WrapVector(vector), 1)
	require.NoError(t, err)
	require.Zero(t, m.Len())
}

func TestElementsAreBounded(t *testing.T) {
	c, v := New(Options{MaxRanges: 1}), WrapVector(make([][]byte, 2))
	_, err := c.Element(v, 0)
	require.NoError(t, err)
	_, err = c.Element(v, 1)
	require.ErrorIs(t, err, ErrLimit)
}
