package xdp

import (
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A slot is what a ring holds: a frame's descriptor, or a chunk's offset.
type slot interface{ unix.XDPDesc | uint64 }

// A ring is shared with the kernel; one side produces and the other consumes
// (Documentation/networking/af_xdp.rst, "Rings"). Its counters wrap.
type ring[T slot] struct {
	producer, consumer, flags *atomic.Uint32

	slots   []T
	next    uint32 // our side's counter, which may be ahead of the shared one
	mapping []byte
}

func (r *ring[T]) mapFrom(fd int, page int64, at unix.XDPRingOffset, slots int) (err error) {
	r.mapping, err = mapShared(fd, page, int(at.Desc)+slots*int(unsafe.Sizeof(r.slots[0])), 0)
	if err != nil {
		return err
	}
	word := func(offset uint64) *atomic.Uint32 { return (*atomic.Uint32)(unsafe.Pointer(&r.mapping[offset])) }
	r.producer, r.consumer, r.flags = word(at.Producer), word(at.Consumer), word(at.Flags)
	r.slots = unsafe.Slice((*T)(unsafe.Pointer(&r.mapping[at.Desc])), slots)
	return nil
}

func (r *ring[T]) at(counter uint32) *T { return &r.slots[counter&uint32(len(r.slots)-1)] }

// put writes a slot, which the kernel sees after publish. The layout ensures room.
func (r *ring[T]) put(v T) {
	*r.at(r.next) = v
	r.next++
}

func (r *ring[T]) publish() {
	if r.producer.Load() != r.next {
		r.producer.Store(r.next)
	}
}

func (r *ring[T]) needsWakeUp() bool { return r.flags.Load()&unix.XDP_RING_NEED_WAKEUP != 0 }

// ringOffsets asks where the fields of a socket's rings lie.
func ringOffsets(fd int) (at unix.XDPMmapOffsets, err error) {
	size := uint32(unsafe.Sizeof(at))
	_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_XDP, unix.XDP_MMAP_OFFSETS,
		uintptr(unsafe.Pointer(&at)), uintptr(unsafe.Pointer(&size)), 0)
	if errno != 0 {
		return at, os.NewSyscallError("read the rings' offsets", errno)
	}
	return at, nil
}

func mapShared(fd int, offset int64, size, flags int) ([]byte, error) {
	memory, err := unix.Mmap(fd, offset, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|flags)
	return memory, os.NewSyscallError("mmap", err)
}
