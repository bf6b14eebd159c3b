package fetchcache_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/fetchcache"
)

func TestCompareAndSwapLooksAtTheMemoryAndKeepsTheCacheCoherent(t *testing.T) {
	c, other, m := fetchcache.New(fetchcache.Options{}), fetchcache.New(fetchcache.Options{}), fetchcache.Wrap(make([]byte, 64))
	_, err := c.LoadUint32(m, 4)
	require.NoError(t, err)
	require.NoError(t, other.StoreUint32(m, 4, 7))

	swapped, err := c.CompareAndSwapUint32(m, 4, 0, 1)
	require.NoError(t, err)
	assert.False(t, swapped, "the value that was fetched is no longer there")
	swapped, err = c.CompareAndSwapUint32(m, 4, 7, 8)
	require.NoError(t, err)
	assert.True(t, swapped)
	v, err := c.LoadUint32(m, 4)
	require.NoError(t, err)
	assert.EqualValues(t, 8, v)

	_, err = c.CompareAndSwapUint32(m, 2, 0, 1)
	require.ErrorIs(t, err, fetchcache.ErrUnaligned)
	_, err = c.CompareAndSwapUint32(m, 64, 0, 1)
	require.ErrorIs(t, err, fetchcache.ErrOutOfRange)
}
