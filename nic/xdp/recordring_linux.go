package xdp

import (
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic/driver/handover"
)

// A recordRing reads a BPF ring buffer (Documentation/bpf/ringbuf.rst) in place. It needs
// no privilege. Its descriptor polls as readable until every record has been consumed.
type recordRing struct {
	fd                 int
	consumer, producer *atomic.Uintptr
	records            []byte // mapped twice in a row, so that none wraps
	mappings           [2][]byte
	held               uintptr // the size of a record that has been read but not yet consumed; see [recordRing.hold]
}

// mapRecordRing leaves the descriptor to the caller.
func mapRecordRing(ring, size int) (*recordRing, error) {
	fd, err := handover.Duplicate(ring)
	if err != nil {
		return nil, err
	}
	r, page := &recordRing{fd: fd}, os.Getpagesize()
	r.mappings[0], err = unix.Mmap(fd, 0, page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err == nil {
		r.mappings[1], err = unix.Mmap(fd, int64(page), page+2*size, unix.PROT_READ, unix.MAP_SHARED)
	}
	if err != nil {
		r.close()
		return nil, os.NewSyscallError("map a BPF ring buffer", err)
	}
	r.consumer = (*atomic.Uintptr)(unsafe.Pointer(&r.mappings[0][0]))
	r.producer, r.records = (*atomic.Uintptr)(unsafe.Pointer(&r.mappings[1][0])), r.mappings[1][page:]
	return r, nil
}

func (r *recordRing) waiting() bool { return r.producer.Load() != r.consumer.Load()+r.held }

// peek returns the next record, if it is complete and has at least the given length.
// It empties a ring whose consumer an earlier runner has left in a wrong place.
func (r *recordRing) peek(least int) []byte {
	size := uintptr(len(r.records) / 2)
	next, last := r.consumer.Load()+r.held, r.producer.Load()
	if next == last {
		return nil
	}
	if last-next <= size && next%8 == 0 {
		record := r.records[next&(size-1):]
		length := uintptr((*atomic.Uint32)(unsafe.Pointer(&record[0])).Load())
		if length&unix.BPF_RINGBUF_BUSY_BIT != 0 && length&^unix.BPF_RINGBUF_BUSY_BIT < last-next {
			return nil
		}
		if length >= uintptr(least) && length < last-next {
			return record[unix.BPF_RINGBUF_HDR_SZ:][:length]
		}
	}
	r.held = 0
	r.consumer.Store(last)
	return nil
}

// consume passes the record that peek returned.
func (r *recordRing) consume(record []byte) {
	r.hold(record)
	r.release()
}

// hold passes the record that peek returned, but keeps its space until the next hold or release. The
// kernel interrupts a processor to wake the reader whenever a record enters an empty ring, and this
// spares it that. Meanwhile the descriptor stays readable, so a reader must release before it sleeps.
func (r *recordRing) hold(record []byte) {
	r.release()
	r.held = uintptr(unix.BPF_RINGBUF_HDR_SZ+len(record)+7) &^ 7
}

func (r *recordRing) release() {
	if r.held != 0 {
		r.consumer.Add(r.held)
		r.held = 0
	}
}

func (r *recordRing) close() {
	r.release()
	for _, mapping := range r.mappings {
		if mapping != nil {
			_ = unix.Munmap(mapping)
		}
	}
	_ = unix.Close(r.fd)
}
