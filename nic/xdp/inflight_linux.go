package xdp

import "unsafe"

// An inFlightTable records which transmit chunks the kernel is sending, in memory
// that outlives a runner. The rings cannot tell: chunks may complete out of
// order, long after their tx entries were overwritten.
//
// A chunk's stamp is zero if it is free, and otherwise its place on the tx ring.
// That is written before the ring's producer passes it, and cleared before the
// completion ring's consumer does, so a runner may die between any two stores.
type inFlightTable []stamp

// A stamp is a ring counter, shifted up to make room for a bit that is always set.
type stamp uint32

func stampOf(counter uint32) stamp { return stamp(counter<<1 | 1) }

// inFlightSize has a stamp for each small chunk's worth of frame memory, so that
// finding one takes no division.
func inFlightSize(frameMemory int) int {
	return frameMemory / smallChunk * int(unsafe.Sizeof(stamp(0)))
}

func inFlightIn(memory []byte) inFlightTable {
	return unsafe.Slice((*stamp)(unsafe.Pointer(&memory[0])), len(memory)/int(unsafe.Sizeof(stamp(0))))
}

func (l inFlightTable) mark(chunk uint64, counter uint32) { l[chunk/smallChunk] = stampOf(counter) }
func (l inFlightTable) release(chunk uint64)              { l[chunk/smallChunk] = 0 }

// isPublished reports whether chunk is in a tx entry before producer.
// One that was only staged is less than a ring ahead of it.
func (l inFlightTable) isPublished(chunk uint64, producer uint32) bool {
	s := l[chunk/smallChunk]
	return s != 0 && (s-stampOf(producer))>>1 >= maxReceiveChunks
}
