package connmem

import "math/bits"

// slabs cuts blocks of a space into slots of one size, at most 64 to a block.
type slabs struct {
	space              *space
	slotSize, slabSize int
	all                uint64         // a bit for each slot of a slab
	used               map[int]uint64 // by the slab's offset
	open               offsetSet      // the slabs with a free slot
	empty, maxEmpty    int
}

// newSlabs keeps up to maxEmpty slabs that have no slot in use, and gives the others back.
func newSlabs(s *space, slotSize, slabSize, maxEmpty int) slabs {
	all := ^uint64(0) >> (64 - slabSize/slotSize)
	return slabs{space: s, slotSize: slotSize, slabSize: slabSize, all: all, used: map[int]uint64{}, maxEmpty: maxEmpty}
}

func (s *slabs) get() (offset int, ok bool) {
	if len(s.open.list) == 0 {
		slab, ok := s.space.get(s.slabSize)
		if !ok {
			return 0, false
		}
		s.open.add(slab)
		s.empty++
	}
	slab := s.open.last()
	used := s.used[slab]
	if used == 0 {
		s.empty--
	}
	slot := bits.TrailingZeros64(^used)
	used |= 1 << slot
	s.used[slab] = used
	if used == s.all {
		s.open.remove(slab)
	}
	return slab + slot*s.slotSize, true
}

func (s *slabs) put(offset int) {
	slab := offset &^ (s.slabSize - 1)
	used := s.used[slab]
	if used == s.all {
		s.open.add(slab)
	}
	used &^= 1 << ((offset - slab) / s.slotSize)
	s.used[slab] = used
	switch {
	case used != 0:
	case s.empty < s.maxEmpty:
		s.empty++
	default:
		s.open.remove(slab)
		delete(s.used, slab)
		s.space.put(slab, s.slabSize)
	}
}
