package ringlink

import (
	"errors"
	"fmt"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/cpu"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/ring/ringmem"
)

var errCorrupt = errors.New("ring: the other end wrote a malformed record")

// A Bell joins the two ends of a queue, so that each can wake the other.
type Bell interface {
	// Ring makes the other end's Wait return, now or when it is next called. It never blocks.
	Ring()
	// Wait and Close behave as the methods of [nic.Queue] and [nic.Link].
	Wait() error
	Close() error
}

// A Side tells the two ends apart.
type Side int

// One end is Left and the other Right.
const (
	Left Side = iota
	Right
)

// Size returns the memory for a queue whose rings hold the given bytes each:
// a power of two, from 256 KiB to 1 GiB.
func Size(ringBytes int) int { return ringmem.Size(ringBytes) }

// A half is the ring for one direction.
type half struct {
	head, tail, sleeping *atomic.Uint32
	data                 []byte
}

func halfOf(mem []byte) half {
	word := func(offset int) *atomic.Uint32 { return (*atomic.Uint32)(unsafe.Pointer(&mem[offset])) }
	return half{word(ringmem.Head), word(ringmem.Tail), word(ringmem.Sleeping), mem[ringmem.Data:]}
}

// from returns the data from an index to the end of the ring.
func (h *half) from(index uint32) []byte { return h.data[index&uint32(len(h.data)-1):] }

// A Queue is one end of a pair of rings. It implements [nic.Queue].
type Queue struct {
	rx, tx half
	bell   Bell

	// Private copies of the indices, so that the shared ones are touched once a batch.
	read, released  uint32
	staged, flushed uint32
	freeUntil       uint32

	_ cpu.CacheLinePad // the next in memory may be another core's
}

// NewQueue makes one end in mem, which is [Size] long, aligned to a word, and
// all zero before either end first uses it.
func NewQueue(mem []byte, side Side, bell Bell) (*Queue, error) {
	if _, ok := ringmem.DataLen(len(mem)); !ok || uintptr(unsafe.Pointer(&mem[0]))%4 != 0 {
		return nil, fmt.Errorf("ring: cannot use these %d bytes; give aligned memory of a length from ring.Size", len(mem))
	}
	q := &Queue{tx: halfOf(mem[:len(mem)/2]), rx: halfOf(mem[len(mem)/2:]), bell: bell}
	if side == Right {
		q.tx, q.rx = q.rx, q.tx
	}
	return q, nil
}

// Receive implements [nic.Queue].
func (q *Queue) Receive(batch []nic.Frame) (n int, err error) {
	if q.released != q.read {
		q.rx.tail.Store(q.read)
		q.released = q.read
	}
	for head := q.rx.head.Load(); q.read != head && n < len(batch); {
		record := q.rx.from(q.read)
		d := ringmem.ParseDescriptor((*[ringmem.DescriptorLen]byte)(record))
		size := uint32(len(record))
		if d.Length != ringmem.Skip {
			size = ringmem.RecordLen(int(d.Length))
			if d.Length > nic.MaxSuperFrame || size > uint32(len(record)) {
				return n, errCorrupt
			}
			batch[n] = nic.Frame{Data: record[ringmem.DescriptorLen:][:d.Length], Checksum: d.Checksum}
			n++
		}
		if waiting := head - q.read; size > waiting || waiting > uint32(len(q.rx.data)) {
			return 0, errCorrupt
		}
		q.read += size
	}
	return n, nil
}

// earlyFlush is how much may be staged before the other end is shown it. Were a
// whole window shown at once, the two ends would take turns instead of working together.
const earlyFlush = 32 << 10

// Stage implements [nic.Queue].
func (q *Queue) Stage(size int, offload nic.Offload) []byte {
	if q.staged-q.flushed >= earlyFlush {
		_, _ = q.Flush() // never fails
	}
	// The stack keeps what a full ring refuses, so a longer lap would only add delay.
	record, need, ringSize := q.tx.from(q.staged), ringmem.RecordLen(size), uint32(len(q.tx.data))
	skipped := ringmem.Skipped(q.staged&(ringSize-1), need, ringmem.ShortLap, ringSize)
	if skipped+need > q.freeUntil-q.staged {
		q.freeUntil = q.tx.tail.Load() + ringSize
		if skipped+need > q.freeUntil-q.staged {
			return nil
		}
	}
	if skipped > 0 {
		(&ringmem.Descriptor{Length: ringmem.Skip}).Put((*[ringmem.DescriptorLen]byte)(record))
		record = q.tx.data
	}
	d := ringmem.Descriptor{Length: uint32(size), Offload: offload}
	if offload.ChecksumStart != 0 {
		d.Checksum = nic.ChecksumGood
	}
	d.Put((*[ringmem.DescriptorLen]byte)(record))
	q.staged += skipped + need
	return record[ringmem.DescriptorLen:][:size:size]
}

// Flush implements [nic.Queue].
func (q *Queue) Flush() (pending bool, err error) {
	if q.flushed != q.staged {
		q.tx.head.Store(q.staged)
		q.flushed = q.staged
		if q.tx.sleeping.Load() != 0 && q.tx.sleeping.Swap(0) != 0 {
			q.bell.Ring()
		}
	}
	return false, nil
}

// Arm implements [nic.Queue].
func (q *Queue) Arm() bool {
	q.rx.sleeping.Store(1)
	return q.rx.head.Load() == q.read
}

// Wait implements [nic.Queue].
func (q *Queue) Wait() error { return q.bell.Wait() }

// Drained reports whether the other end is done with every frame that was flushed.
func (q *Queue) Drained() bool { return q.tx.tail.Load() == q.flushed }
