package xdp

import (
	"encoding/binary"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver/vlan"
)

const (
	// copyLengthLen is the size of the length that precedes the frame in a record.
	copyLengthLen = 4
	// copiesPerBatch bounds the copies in one batch, so that a storm of them leaves room for the rest.
	copiesPerBatch = 8
)

// The counters of frames that the program could not deliver.
const (
	lostToFullRing = iota
	lostToSize
	lostToNoSocket
	lossCounters
)

type lostCopies [lossCounters]atomic.Uint64

// copySize is the space for a frame in each record. The program can reserve only a constant size.
func copySize(mtu int) int { return nic.HeaderLen + vlan.TagLen + mtu }

// copyRingSize has room for at least 230 records.
func copyRingSize(mtu int) int {
	if isJumbo(mtu) {
		return 2 << 20
	}
	return 512 << 10
}

// A copyReader receives the frames that the host gets too. XDP cannot send a frame two ways, so
// the program copies these to a ring buffer. A packet socket could do the same, but it
// would let a runner without privilege send on any interface.
type copyReader struct {
	ring     *recordRing
	lost     *lostCopies
	lostPage []byte
	tagged   bool
	maxLen   int
	batch    []byte
	unserved func(queue uint32) // hears of the frames that arrived on a queue without a socket
}

// mapCopies leaves the two descriptors to the caller.
func mapCopies(ring, lost, mtu int, tagged bool, unserved func(queue uint32)) (*copyReader, error) {
	records, err := mapRecordRing(ring, copyRingSize(mtu))
	if err != nil {
		return nil, err
	}
	page, err := unix.Mmap(lost, 0, os.Getpagesize(), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		records.close()
		return nil, os.NewSyscallError("map the counters of lost frames", err)
	}
	return &copyReader{
		ring: records, lost: (*lostCopies)(unsafe.Pointer(&page[0])), lostPage: page, unserved: unserved,
		tagged: tagged, maxLen: copySize(mtu), batch: make([]byte, copiesPerBatch*copySize(mtu)),
	}, nil
}

func (r *copyReader) waiting() bool { return r != nil && r.ring.waiting() }

// receive moves frames out of the ring.
func (r *copyReader) receive(batch []nic.Frame, checksum nic.ChecksumState) (n int) {
	for space := r.batch; n < min(len(batch), copiesPerBatch); {
		record := r.ring.peek(copyLengthLen + r.maxLen)
		if record == nil {
			break
		}
		if length := int(min(binary.NativeEndian.Uint32(record), uint32(r.maxLen))); length >= nic.HeaderLen+vlan.TagLen {
			frame := space[:length:length]
			space = space[copy(frame, record[copyLengthLen:]):]
			if r.tagged {
				frame = vlan.Strip(frame)
			}
			batch[n] = nic.Frame{Data: frame, Checksum: checksum}
			n++
		} else if length == 0 {
			r.unserved(binary.NativeEndian.Uint32(record[copyLengthLen:]))
		}
		r.ring.consume(record)
	}
	return n
}

func (r *copyReader) close() {
	r.ring.close()
	_ = unix.Munmap(r.lostPage)
}
