package portmap

import (
	"sync/atomic"
	"unsafe"

	"github.com/duet/duet/nic/wire"
)

// A Slot numbers a program or a finisher, from 1 to MaxSlot.
type Slot uint16

const (
	slotBits = 10
	// MaxSlot bounds the programs and finishers of one netd.
	MaxSlot = 1<<slotBits - 1
	// MaxHolders bounds the processes that share a port during deploys.
	MaxHolders = 64 / slotBits
)

// Holders is a list of slots. The first gets the port's frames. If a frame belongs to none of its connections, it
// hands the frame back, and the next gets it.
type Holders uint64

// Join returns a list of up to MaxHolders slots.
func Join(slots ...Slot) (h Holders) {
	for i, slot := range slots {
		h |= Holders(slot) << (i * slotBits)
	}
	return h
}

// First returns zero for an empty list.
func (h Holders) First() Slot { return Slot(h & MaxSlot) }

// Rest returns the list without its first.
func (h Holders) Rest() Holders { return h >> slotBits }

// From returns the list from slot on, which is empty if slot is not in it.
func (h Holders) From(slot Slot) Holders {
	for h != 0 && h.First() != slot {
		h = h.Rest()
	}
	return h
}

// A Map is the table.
type Map struct {
	ports [2][1 << 16]atomic.Uint64
	// generations counts each slot's occupants. A forwarder may learn late that a program has left, and must not let it
	// use the ports of the slot's next occupant.
	generations [MaxSlot + 1]atomic.Uint32
}

// Size is the memory that a Map takes.
const Size = int(unsafe.Sizeof(Map{}))

// In returns the Map in a mapping of Size bytes.
func In(memory []byte) *Map { return (*Map)(unsafe.Pointer(unsafe.SliceData(memory[:Size]))) }

func (m *Map) entry(proto wire.Protocol, port uint16) *atomic.Uint64 {
	if proto == wire.ProtoUDP {
		return &m.ports[1][port]
	}
	return &m.ports[0][port]
}

// Holders looks up a TCP or UDP port.
func (m *Map) Holders(proto wire.Protocol, port uint16) Holders {
	return Holders(m.entry(proto, port).Load())
}

// Set changes a port's holders.
func (m *Map) Set(proto wire.Protocol, port uint16, h Holders) { m.entry(proto, port).Store(uint64(h)) }

// Generation identifies a slot's present occupant. Read it after Holders.
func (m *Map) Generation(slot Slot) uint32 { return m.generations[slot].Load() }

// Retire ends a slot's present generation, so that forwarders no longer serve its rings.
func (m *Map) Retire(slot Slot) { m.generations[slot].Add(1) }
