package engine

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/tcpip"
)

func TestCachedOwnerFollowsAFlowToItsNextLoop(t *testing.T) {
	flows, cache, flow := new(directory), new(ownerCache), tcpip.Flow{}
	for loop := range 3 {
		_, found := flows.owner(flow, cache)
		assert.False(t, found)
		assert.Equal(t, loop, flows.claim(flow, loop))
		assert.Equal(t, loop, flows.claim(flow, loop+1))
		first, _ := flows.owner(flow, cache)

		shard := hashFlow(flow).shard(flows)
		shard.mu.Lock() // which a hit does not need
		second, _ := flows.owner(flow, cache)
		shard.mu.Unlock()
		assert.Equal(t, []int{loop, loop}, []int{first, second})
		flows.release(flow)
	}
}

func TestFullMailboxLosesFramesAndRecovers(t *testing.T) {
	var m mailbox
	half := nic.Frame{Data: make([]byte, maxPassedBytes/2)}
	for range 3 {
		lost, first := m.put([]nic.Frame{half, half, half})
		assert.Equal(t, 1, lost)
		assert.True(t, first)
		assert.Len(t, m.take(), 2)
	}
}
