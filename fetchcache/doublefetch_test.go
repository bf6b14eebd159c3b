package fetchcache_test

import (
	"encoding/binary"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/fetchcache"
)

const overrun = "the count outgrew the array"

// TestCountThenArray has the shape of CVE-2016-6516 (§9.1): a handler fetches a
// count, sizes a buffer by it, fetches the whole request, and then believes the
// count in that second copy. It is meant to fail under the tag nofetchcache.
func TestCountThenArray(t *testing.T) {
	const countSize, entrySize = 2, 8
	request := make([]byte, 4096)
	binary.LittleEndian.PutUint16(request, 3)
	c, m := fetchcache.New(fetchcache.Options{}), fetchcache.Wrap(request)

	var count [countSize]byte
	require.NoError(t, c.Fetch(count[:], m, 0))
	private := make([]byte, countSize+entrySize*int(binary.LittleEndian.Uint16(count[:])))

	binary.LittleEndian.PutUint16(request, 500) // the sender wins the race

	require.NoError(t, c.FetchZeroCopy(private, m, 0))
	entries := int(binary.LittleEndian.Uint16(private))
	require.Equal(t, len(private), countSize+entrySize*entries, overrun)
}

func TestCountThenArrayFailsWithoutTheCache(t *testing.T) {
	out, err := exec.CommandContext(t.Context(),
		"go", "test", "-vet=off", "-tags=nofetchcache", "-run=^TestCountThenArray$", ".").CombinedOutput()
	var exit *exec.ExitError
	require.ErrorAs(t, err, &exit, "%s", out)
	require.Contains(t, string(out), "--- FAIL: TestCountThenArray ")
	require.Contains(t, string(out), overrun)
}
