//go:build !nofetchcache

package fetchcache

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestProfileCounts(t *testing.T) {
	c, m := New(Options{Profile: true, MaxBytes: 32}), Wrap(make([]byte, 256))
	fetchString(t, c, m, 0, 4)
	fetchString(t, c, m, 0, 8)
	require.NoError(t, c.FetchZeroCopy(make([]byte, 100), m, 100))
	c.End()
	c.End()
	require.ErrorIs(t, c.Fetch(make([]byte, 33), m, 0), ErrLimit)
	c.End()
	require.Equal(t, Profile{
		Calls: 2, Fetches: 4, DoubleFetches: 1, Refusals: 1,
		RangesPerCall: Histogram{0: 1, 2: 1},
		BytesPerCall:  Histogram{6: 1, 7: 1},
		BytesPerFetch: Histogram{3: 1, 4: 1, 6: 1, 7: 1},
	}, c.Profile())
	require.Zero(t, New(Options{}).Profile())
}

func TestCheckingModeNamesTheCallSite(t *testing.T) {
	var got []string
	c := New(Options{OnChange: func(change Change) { got = append(got, change.String()) }})
	shared := make([]byte, 64)
	vector := [][]byte{shared}
	fetchAll := func() (file string, line int) {
		_, file, line, _ = runtime.Caller(0)
		fetchErr := c.Fetch(make([]byte, 8), Wrap(shared), 2)
		zeroCopyErr := c.FetchZeroCopy(make([]byte, 8), Wrap(shared), 2)
		_, loadErr := c.LoadUint32(Wrap(shared), 4)
		_, elementErr := c.Element(WrapVector(vector), 0)
		require.Equal(t, make([]error, 4), []error{fetchErr, zeroCopyErr, loadErr, elementErr})
		return file, line
	}
	fetchAll()
	fetchAll()
	require.Empty(t, got)

	shared[5], shared[9], shared[20], vector[0] = 1, 1, 1, nil
	file, line := fetchAll()
	const format = "%s:%d: %d bytes changed between two fetches, the first at offset %d"
	require.Equal(t, []string{
		fmt.Sprintf(format, file, line+1, 2, 5),
		fmt.Sprintf(format, file, line+2, 2, 5),
		fmt.Sprintf(format, file, line+3, 1, 5),
		fmt.Sprintf(format, file, line+4, sliceHeaderSize, 0),
	}, got)
}
