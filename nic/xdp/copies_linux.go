package xdp

import (
	"encoding/binary"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver/handover"
	"github.com/duet/duet/nic/driver/vlan"
)

const (
	// copyLengthLen is the size of the length that precedes the frame in a record.
	copyLengthLen = 4
	// copiesPerBatch bounds the copies in one batch, so that a storm of them leaves room for the rest.
	copiesPerBatch = 8
)

// The counters of copies that the program could not make.
const (
	lostToFullRing = iota
	lostToSize
	lossCounters
)

type lostCopies [lossCounters]atomic.Uint64

// copyRoom is the room for a frame in each record: the program can reserve only a constant size.
func copyRoom(mtu int) int { return nic.HeaderLen + vlan.TagLen + mtu }

// copyRingSize has room for at least 230 records.
func copyRingSize(mtu int) int {
	if isJumbo(mtu) {
		return 2 << 20
	}
	return 512 << 10
}

// A copyReader receives the frames that the host gets too. XDP cannot send a
// frame two ways, so the program copies these to a BPF ring buffer
// (Documentation/bpf/ringbuf.rst). Unlike a packet socket, which can send on any
// interface, that is harmless in the hands of a runner without privilege.
type copyReader struct {
	fd                 int
	consumer, producer *atomic.Uintptr
	records            []byte // mapped twice in a row, so that none wraps
	lost               *lostCopies
	mappings           [][]byte
	tagged             bool
	room               int
	batch              []byte
}

// mapCopies leaves the two descriptors to the caller.
func mapCopies(ring, lost, mtu int, tagged bool) (*copyReader, error) {
	fd, err := handover.Duplicate(ring)
	if err != nil {
		return nil, err
	}
	r := &copyReader{fd: fd, tagged: tagged, room: copyRoom(mtu), batch: make([]byte, copiesPerBatch*copyRoom(mtu))}
	page := os.Getpagesize()
	for _, part := range []struct{ fd, offset, size, access int }{
		{ring, 0, page, unix.PROT_READ | unix.PROT_WRITE},
		{ring, page, page + 2*copyRingSize(mtu), unix.PROT_READ},
		{lost, 0, page, unix.PROT_READ},
	} {
		mapping, err := unix.Mmap(part.fd, int64(part.offset), part.size, part.access, unix.MAP_SHARED)
		if err != nil {
			r.close()
			return nil, os.NewSyscallError("map the ring of shared frames", err)
		}
		r.mappings = append(r.mappings, mapping)
	}
	r.consumer = (*atomic.Uintptr)(unsafe.Pointer(&r.mappings[0][0]))
	r.producer, r.records = (*atomic.Uintptr)(unsafe.Pointer(&r.mappings[1][0])), r.mappings[1][page:]
	r.lost = (*lostCopies)(unsafe.Pointer(&r.mappings[2][0]))
	return r, nil
}

func (r *copyReader) waiting() bool { return r != nil && r.producer.Load() != r.consumer.Load() }

// receive moves frames out of the ring, which polls as readable until they are consumed.
func (r *copyReader) receive(batch []nic.Frame, checksum nic.ChecksumState) (n int) {
	size := uintptr(len(r.records) / 2)
	stride := uintptr(unix.BPF_RINGBUF_HDR_SZ+copyLengthLen+r.room+7) &^ 7
	next, last := r.consumer.Load(), r.producer.Load()
	if waiting := last - next; waiting > size || waiting%stride != 0 {
		next = last // an earlier runner wrote nonsense
	}
	for space := r.batch; n < min(len(batch), copiesPerBatch) && next != last; next += stride {
		record := r.records[next&(size-1):]
		if (*atomic.Uint32)(unsafe.Pointer(&record[0])).Load()&unix.BPF_RINGBUF_BUSY_BIT != 0 {
			break
		}
		record = record[unix.BPF_RINGBUF_HDR_SZ:]
		length := int(min(binary.NativeEndian.Uint32(record), uint32(r.room)))
		if length < nic.HeaderLen+vlan.TagLen {
			continue
		}
		frame := space[:length:length]
		space = space[copy(frame, record[copyLengthLen:]):]
		if r.tagged {
			frame = vlan.Strip(frame)
		}
		batch[n] = nic.Frame{Data: frame, Checksum: checksum}
		n++
	}
	r.consumer.Store(next)
	return n
}

func (r *copyReader) close() {
	for _, mapping := range r.mappings {
		_ = unix.Munmap(mapping)
	}
	_ = unix.Close(r.fd)
}
