package engine

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestABacklogOfReadersIsWokenOneBatchInATurn(t *testing.T) {
	const readers = 2*batchSize + 1
	var woken []int
	l, waiters := &Loop{}, make([]waiter, readers)
	for i := range waiters {
		waiters[i].ready = true
		l.waiters.ready.Push(&waiters[i])
	}
	l.yield = func() { woken = append(woken, readers-l.waiters.ready.Len()) }
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.hasCallers() {
		l.policy.Waited(0, 0) // A slow machine must not earn the loop a slice.
		l.serve(clock())
	}
	assert.Equal(t, []int{batchSize, 2 * batchSize, readers}, woken)
}
