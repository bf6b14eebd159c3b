//go:build !nofetchcache

package fetchcache

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyBytesThatWereNotFetchedAreLent(t *testing.T) {
	for name, fetch := range map[string]func(*Cache, []byte, Memory, int) error{"copied": (*Cache).Fetch, "zero-copy": (*Cache).FetchZeroCopy} {
		shared, c := make([]byte, 4096), New(Options{})
		m := Wrap(shared)
		require.NoError(t, fetch(c, make([]byte, 1024), m, 0))
		overlapping, _ := m.Slice(1023, 100)
		_, err := c.EndAndLend(overlapping)
		assert.ErrorIs(t, err, ErrFetched, name)

		rest, _ := m.Slice(1024, 3072)
		lent, err := c.EndAndLend(rest)
		require.NoError(t, err, name)
		assert.Same(t, &shared[1024], &lent[0])
		assert.Len(t, lent, 3072)
		_, err = c.EndAndLend(m)
		assert.NoError(t, err, "the call has ended")
	}
}
