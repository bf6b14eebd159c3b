package fetchcache

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestUnalignedWordsAreErrors(t *testing.T) {
	c, m := New(Options{}), Wrap(make([]byte, 64)[1:])
	for off := range 3 {
		_, err := c.LoadUint32(m, off)
		require.ErrorIs(t, err, ErrUnaligned)
		require.ErrorIs(t, c.StoreUint32(m, off, 1), ErrUnaligned)
	}
	require.NoError(t, c.StoreUint32(m, 3, 1))
}

// Only the turn word orders the two sides, so the race detector checks the
// ordering too.
func TestWordsPublishEarlierWrites(t *testing.T) {
	const turns, turnAt, messageAt = 2000, 0, 8
	m := Wrap(make([]byte, 64))
	play := func(first uint32) {
		c := New(Options{})
		for turn := first; turn < turns; c.End() {
			if now, err := c.LoadUint32(m, turnAt); assert.NoError(t, err) && now != turn {
				runtime.Gosched()
				continue
			}
			var message [1]byte
			assert.NoError(t, c.Fetch(message[:], m, messageAt))
			assert.Equal(t, byte(turn), message[0])
			assert.NoError(t, c.Write(m, messageAt, []byte{byte(turn + 1)}))
			assert.NoError(t, c.StoreUint32(m, turnAt, turn+1))
			turn += 2
		}
	}
	done := make(chan struct{})
	go func() { defer close(done); play(1) }()
	play(0)
	<-done
}
