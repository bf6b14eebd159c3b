package shm

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/libos/internal/shm/ring"
)

func TestOnlyFrequentReadsAreAHeavyLoad(t *testing.T) {
	for gap, want := range map[time.Duration]bool{30 * time.Microsecond: true, 200 * time.Microsecond: false} {
		var load carrierLoad
		now, heavy := time.Hour, false
		for range 4 * loadWindowReads {
			now += gap
			heavy = load.count(now)
		}
		assert.Equal(t, want, heavy, gap)
		assert.False(t, load.count(now+heavyTime))
	}
}

// The first goroutine of a batch to wait again is the poller's only watch, while the others are still to run.
func TestNobodySpinsWhileABatchIsServed(t *testing.T) {
	p, now := poller{watcher: ring.NewWatcher(), running: true}, time.Hour
	roundWith := func(watches int) {
		for range watches {
			reader, _ := ring.Ends(make([]byte, ring.MemorySize), ring.Left)
			p.running = true
			require.True(t, p.add(&watch{giveUp: func() {}}, reader.Mark(), func() {}))
		}
		p.kernelPolled.Store(int64(now))
		_, left := p.round(now, true)
		require.Zero(t, left)
	}
	roundWith(2)
	roundWith(1)
	assert.False(t, p.allowsSpinning(now))
	now += crowdedTime
	roundWith(1)
	assert.True(t, p.allowsSpinning(now))
}
