package connmem

import (
	"bytes"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func newStore(t *testing.T, size int) *blobStore {
	s := newBlobStore(size)
	require.NotNil(t, s)
	t.Cleanup(func() { _ = s.file.close() })
	return s
}

func (s *blobStore) filled(size int, mark byte) Blob {
	b := s.newBlob(size)
	copy(b.Bytes, bytes.Repeat([]byte{mark}, min(size, 1024)))
	for done := 1024; done < size; done *= 2 {
		copy(b.Bytes[done:], b.Bytes[:done])
	}
	return b
}

func requireEmptied(t *testing.T, s *blobStore) {
	require.Eventually(t, func() bool {
		runtime.GC()
		return s.file.resident() == 0
	}, time.Minute, time.Millisecond)
}

func TestBlobsThatComeAndGoBesideAQuietHeapStayBounded(t *testing.T) {
	s := newStore(t, 1<<30)
	kept, most := s.filled(100_000, 0xee), 0
	for i := range 2000 { // about 260 MB
		require.NotNil(t, s.filled(2048+i%8*37_000, byte(i)).Hold)
		most = max(most, s.file.resident())
	}
	t.Logf("at most %d MiB", most>>20)
	assert.Less(t, most, 6*minGrowth)
	assert.Equal(t, len(kept.Bytes), bytes.Count(kept.Bytes, []byte{0xee}))
	runtime.KeepAlive(kept)
	requireEmptied(t, s)
}

func TestSmallBlobsWasteLittle(t *testing.T) {
	s := newStore(t, 1<<30)
	for _, size := range []int{2048, 2049, 3000, 4097, 9000, 17_000, maxSlotted, maxSlotted + 1} {
		blobs := make([]Blob, 200)
		for i := range blobs {
			blobs[i] = s.filled(size, byte(i))
		}
		assert.Less(t, float64(s.file.resident()), 1.2*float64(size*len(blobs)), "%d bytes each", size)
		for i, b := range blobs {
			require.Equal(t, size, bytes.Count(b.Bytes, []byte{byte(i)}))
		}
		clear(blobs)
		requireEmptied(t, s)
	}
}

func TestABlobThatFindsNoRoomIsOnTheHeap(t *testing.T) {
	for _, s := range []*blobStore{newStore(t, minFileSize), nil} {
		b := s.newBlob(2 * minFileSize)
		assert.Len(t, b.Bytes, 2*minFileSize)
		assert.Nil(t, b.Hold)
	}
}
