package volume

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// A database that reuses its log files overwrites them in pieces that are not whole blocks.
func TestOverwriteOfACachedFileReadsNothing(t *testing.T) {
	const size, piece = 4 * mib, 1000
	f := mount(t, small4K.disk(t), Options{CacheBytes: 16 * mib})
	n, want := f.create("log", nil), noise(1, size)
	for off := 0; off < size; off += 32 * kib {
		f.put(n, want[off:][:32*kib], int64(off))
	}
	require.NoError(t, f.Sync())
	reads := f.dev.Counts().Reads
	for off := 0; off < 100*piece; off += piece {
		copy(want[off:], noise(uint64(off), piece))
		f.put(n, want[off:][:piece], int64(off))
		require.NoError(t, f.SyncData(n))
	}
	require.Equal(t, reads, f.dev.Counts().Reads)
	require.NoError(t, f.Close())
	mount(t, f.dev, Options{}).holds(n, want)
}

func TestSmallWriteAllocatesNothing(t *testing.T) {
	f := mountWithLog(t, small4K, false)
	n, p := f.create("log", []byte("x")), []byte("a record")
	require.NoError(t, f.Hold(n))
	require.Zero(t, testing.AllocsPerRun(100, func() { _, _, _ = f.Append(n, p) }))
}
