package xdp

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestInFlightTableAcrossTheCountersWrap(t *testing.T) {
	const chunk, ring = smallChunk, maxReceiveChunks / 2
	l := make(inFlightTable, 2)
	for _, counter := range []uint32{0, 1, math.MaxInt32, math.MaxInt32 + 1, math.MaxUint32} {
		l.mark(chunk, counter)
		assert.False(t, l.isPublished(chunk, counter), "the first staged, at %d", counter)
		assert.False(t, l.isPublished(chunk, counter-ring+1), "the last staged, at %d", counter)
		assert.True(t, l.isPublished(chunk, counter+1), "just published, at %d", counter)
		assert.True(t, l.isPublished(chunk, counter+1000*ring), "long overtaken, at %d", counter)
		l.release(chunk)
		assert.False(t, l.isPublished(chunk, counter+1), "completed, at %d", counter)
	}
}
