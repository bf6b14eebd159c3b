package connmem

import (
	"time"
	"unsafe"

	"golang.org/x/sys/cpu"
)

// spareRecordSlabs keeps connections that come and go from costing system calls.
const spareRecordSlabs = 8

// An Arena is one loop's part of a [Memory]. It shares no page with another, and
// takes a lock only to get or return whole pages. Its memory stays mapped for as
// long as the Arena can be reached.
type Arena struct {
	_       cpu.CacheLinePad
	bytes   []byte // the whole file
	clock   *Record
	memory  *Memory
	records slabs
	small   [pageShift - minRingShift]slabs // for buffers of less than a page
	_       cpu.CacheLinePad
}

const minRingShift = 10

// A RecordID names a record in half the room of a pointer. Zero names none.
type RecordID uint32

// NewArena returns an arena, or nil if m is nil or full.
func (m *Memory) NewArena() *Arena {
	if m == nil {
		return nil
	}
	a := &Arena{bytes: m.file.bytes, memory: m, records: newSlabs(m.records, RecordSize, pageSize, spareRecordSlabs)}
	for i := range a.small {
		a.small[i] = newSlabs(m.buffers, MinRing<<i, 4*pageSize, 0)
	}
	id := a.NewRecord()
	if id == 0 {
		return nil
	}
	a.clock = a.Record(id)
	a.clock.SetFlags(isClock)
	return a
}

// SetTime records the time that the arena's timestamps come from. A reader goes on
// from there, so they never go backwards, whatever its own clock says.
func (a *Arena) SetTime(now time.Duration) { a.clock.storePlace(place(now)) }

// NewRecord returns a record that is not live, or zero if there is no room.
func (a *Arena) NewRecord() RecordID {
	offset, ok := a.records.get()
	if !ok {
		a.memory.warnFull()
		return 0
	}
	return RecordID(offset / RecordSize)
}

// Record returns the record that id names.
func (a *Arena) Record(id RecordID) *Record {
	return (*Record)(unsafe.Pointer(&a.bytes[int(id)*RecordSize]))
}

// FreeRecord ends a record. The buffers that it refers to may be used again afterwards.
func (a *Arena) FreeRecord(id RecordID) {
	a.Record(id).SetFlags(0)
	a.records.put(int(id) * RecordSize)
}

// NewBuffer returns memory for a ring or a table, or nil if there is no room.
// The size is a power of two, at least [MinRing].
func (a *Arena) NewBuffer(size int) []byte {
	var offset int
	var ok bool
	if size < pageSize {
		offset, ok = a.small[ceilShift(size)-minRingShift].get()
	} else {
		offset, ok = a.memory.buffers.get(size)
	}
	if !ok {
		a.memory.warnFull()
		return nil
	}
	return a.bytes[offset : offset+size : offset+size]
}

// FreeBuffer gives a buffer's pages back to the kernel.
func (a *Arena) FreeBuffer(b []byte) {
	if offset := offsetIn(a.bytes, b); len(b) < pageSize {
		a.small[ceilShift(len(b))-minRingShift].put(offset)
	} else {
		a.memory.buffers.put(offset, len(b))
	}
}

// Holds reports whether b is in the Memory. A nil arena holds nothing.
func (a *Arena) Holds(b []byte) bool { return a != nil && within(a.bytes, b) }

// A Queue is a send queue as its writer has it.
type Queue struct {
	// Ring is a buffer of the arena, or nil. Its first byte of the queue is at Head.
	Ring []byte
	Head int
	// Start and End are sequence numbers.
	Start, End uint32
}

// A BlobRef is a piece of a blob that a queue refers to, in place of a copy.
type BlobRef struct {
	// After is the number of the ring's bytes between the reference before and this one.
	After int
	Blob
}

func (a *Arena) placeOf(q Queue) place {
	if q.Ring == nil {
		return 0
	}
	return ringPlace(offsetIn(a.bytes, q.Ring), len(q.Ring), q.Start-uint32(q.Head))
}

// Extend records that a queue without blob references has grown at its end, or moved to another ring, whose
// first byte is for the sequence number base. The former ring must be left as it was until then.
func (a *Arena) Extend(id RecordID, ring []byte, base, end uint32) {
	r := a.Record(id)
	r.setPlace(ringPlace(offsetIn(a.bytes, ring), len(ring), base))
	r.end = end
}

// SetBlobRefs records a queue with blob references, which must be shared, in one half of a buffer of
// [TableSize] bytes. The caller alternates between the halves.
func (a *Arena) SetBlobRefs(id RecordID, q Queue, refs []BlobRef, buffer []byte, secondHalf bool) {
	if secondHalf {
		buffer = buffer[TableSize/2:]
	}
	t := (*table)(unsafe.Pointer(&buffer[0]))
	t.queue, t.count = queue{a.placeOf(q), q.Start, q.End}, uint64(len(refs))
	for i := range refs {
		l := &refs[i]
		t.refs[i] = tableRef{uint32(l.After), uint32(len(l.Bytes)), uint64(offsetIn(l.Hold.file, l.Bytes))}
	}
	a.Record(id).setPlace(tablePlace(offsetIn(a.bytes, buffer)))
}

// EndBlobRefs records a queue that had blob references and has none now. Its table may be used again afterwards.
func (a *Arena) EndBlobRefs(id RecordID, q Queue) {
	r := a.Record(id)
	r.start, r.end = q.Start, q.End
	r.setPlace(a.placeOf(q))
}

func offsetIn(whole, part []byte) int {
	return int(uintptr(unsafe.Pointer(unsafe.SliceData(part))) - uintptr(unsafe.Pointer(unsafe.SliceData(whole))))
}

func within(whole, part []byte) bool { return uint(offsetIn(whole, part)) < uint(len(whole)) }
