// Package portmap is the table that says which applications hold each port of
// the shared address. The keeper writes it and the forwarder maps it
// read-only, so it outlives any forwarder. Every entry is one atomic word.
package portmap

import (
	"sync/atomic"
	"unsafe"

	"github.com/duet/duet/nic/wire"
)

// A Slot numbers an application, from 1 to MaxSlot.
type Slot uint16

const (
	slotBits = 10
	// MaxSlot bounds the applications of a server.
	MaxSlot = 1<<slotBits - 1
	// MaxHolders bounds the processes that share a port during deploys.
	MaxHolders = 64 / slotBits
)

// Holders is a list of slots. The first gets the port's frames, and each may
// hand one that it does not know to the next.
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
	// generations count each slot's occupants. A forwarder may hear late that
	// one has left, and must not take the next one's ports for its.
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

// Retire ends a generation.
func (m *Map) Retire(slot Slot) { m.generations[slot].Add(1) }
