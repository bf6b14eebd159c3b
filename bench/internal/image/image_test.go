package image

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type memory []byte

func (m memory) WriteAt(p []byte, offset int64) (int, error) { return copy(m[offset:], p), nil }

func TestChecksFindWhatDiffers(t *testing.T) {
	const size = 2 * Chunk
	disk, buffer := make(memory, size), make([]byte, Chunk)
	Noise(buffer)
	require.NoError(t, Write(disk, size, buffer))

	assert.NoError(t, CheckStamps(disk[BlockSize:], BlockSize))
	assert.ErrorContains(t, CheckStamps(disk[Chunk:], 0), "the block at 0 holds the stamp 1048576")

	assert.NoError(t, Compare(bytes.NewReader(disk), size))
	assert.ErrorContains(t, Compare(bytes.NewReader(disk), Chunk), "more than was written")
	assert.ErrorContains(t, Compare(bytes.NewReader(disk[:size-1]), size), "unexpected EOF")
	disk[size-1]++
	assert.ErrorContains(t, Compare(bytes.NewReader(disk), size), "the chunk at 1048576 differs")
}
