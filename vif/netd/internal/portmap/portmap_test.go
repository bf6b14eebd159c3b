package portmap

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/duet/duet/nic/wire"
)

func TestAFullListKeepsEverySlot(t *testing.T) {
	h := Join(MaxSlot, 1, 2, 3, 4, MaxSlot-1)
	assert.Equal(t, Slot(MaxSlot), h.First())
	assert.Equal(t, Join(4, MaxSlot-1), h.From(3).Rest())
	assert.Zero(t, h.From(5))
}

func TestTheMapLivesInItsMemory(t *testing.T) {
	memory := make([]byte, Size)
	In(memory).Set(wire.ProtoUDP, 65535, Join(7))
	In(memory).Retire(MaxSlot)
	assert.Equal(t, Join(7), In(memory).Holders(wire.ProtoUDP, 65535))
	assert.Zero(t, In(memory).Holders(wire.ProtoTCP, 65535))
	assert.Equal(t, uint32(1), In(memory).Generation(MaxSlot))
}
