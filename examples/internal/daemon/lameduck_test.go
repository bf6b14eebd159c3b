package daemon

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestLameDuckWaitsForClientsUpToItsLimit(t *testing.T) {
	for _, stay := range []time.Duration{300 * time.Millisecond, time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			start, accepting := time.Now(), true
			duck := LameDuck{Leaving: new(atomic.Bool), stopAccepting: func() { accepting = false }, Open: func() int {
				if time.Since(start) < stay {
					return 1
				}
				return 0
			}}
			duck.run()
			assert.InDelta(t, min(stay, lameDuckLimit), time.Since(start), float64(lameDuckPoll))
			assert.True(t, duck.Leaving.Load())
			assert.False(t, accepting)
		})
	}
}
