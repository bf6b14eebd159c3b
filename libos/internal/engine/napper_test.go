package engine

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/duet/duet/internal/tcpip"
)

// converse has peers take turns for a while, each asking once in a cycle, and then idles for two turns.
func (n *napper) converse(peers int, cycle, idleTurn time.Duration) (naps bool) {
	last, now := make([]tcpip.Instant, peers), tcpip.Instant(0)
	for i := range 1000 {
		now += tcpip.Instant(cycle / time.Duration(peers))
		n.sawEvent(&last[i%peers], now)
	}
	n.pays(now)
	return n.pays(now + tcpip.Instant(idleTurn))
}

func TestALoopNapsOnlyIfNobodyWouldNotice(t *testing.T) {
	var n napper
	assert.True(t, n.converse(50, time.Millisecond, time.Microsecond), "a crowd")
	assert.False(t, n.converse(1, 30*time.Microsecond, time.Microsecond), "one peer that waits for each answer")
	assert.False(t, n.converse(8, 100*time.Microsecond, time.Microsecond), "a few of them")
	assert.False(t, n.converse(50, time.Millisecond, 50*time.Microsecond), "other goroutines have work")
	assert.True(t, n.converse(50, time.Millisecond, time.Microsecond), "the crowd again")
}
