package xdp

import (
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver/handover"
	"github.com/duet/duet/nic/driver/virtio"
)

// errorCheckPeriod is the number of calls that find no frame after which the reader takes the socket's pending error.
// An interface that goes down leaves one, and until it is taken the socket polls as ready.
const errorCheckPeriod = 1024

// A packetReader receives one queue's frames on the tc hook. A short frame is read in place from the socket's ring.
// A long one costs a system call, which is its only copy, and which the reader's processor makes and not the sender's.
type packetReader struct {
	fd       int
	ring     []byte
	next     uint32         // counts the slots that have been read
	released *atomic.Uint32 // counts those that the user has finished with, in memory that outlives a runner
	held     bool           // the two counts differ
	checksum nic.ChecksumState
	space    []byte // the batch's frames that are not in the ring
	splitter datagramSplitter
	idle     uint32

	noBuffer, oversize atomic.Uint64
	ringFull           uint64 // guarded by [running.counting]
}

// mapPacketReader leaves the descriptor to the caller.
func mapPacketReader(socket int, released *atomic.Uint32, checksum nic.ChecksumState) (*packetReader, error) {
	fd, err := handover.Duplicate(socket)
	if err != nil {
		return nil, err
	}
	ring, err := mapShared(fd, 0, ringSlots*slotSize, 0)
	if err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	r := &packetReader{fd: fd, ring: ring, next: released.Load(), released: released, checksum: checksum, space: make([]byte, 0, joinSpace)}
	// A runner may have died in the last step of release.
	for at := r.next - 1; r.isReady(at) && r.header(at).Len == 0; at-- {
		r.status(at).Store(unix.TP_STATUS_KERNEL)
	}
	return r, nil
}

func (r *packetReader) slot(at uint32) []byte {
	return r.ring[at%ringSlots*slotSize:][:slotSize:slotSize]
}

func (r *packetReader) header(at uint32) *unix.Tpacket2Hdr {
	return (*unix.Tpacket2Hdr)(unsafe.Pointer(&r.slot(at)[0]))
}

func (r *packetReader) status(at uint32) *atomic.Uint32 {
	return (*atomic.Uint32)(unsafe.Pointer(&r.header(at).Status))
}

func (r *packetReader) isReady(at uint32) bool { return r.status(at).Load()&unix.TP_STATUS_USER != 0 }
func (r *packetReader) waiting() bool          { return r.isReady(r.next) }

// arrived returns the count of the slots that the kernel has filled. It must follow release.
func (r *packetReader) arrived() uint32 {
	end := r.next
	for end-r.next < ringSlots && r.isReady(end) {
		end++
	}
	return end
}

// release gives the last batch's slots back. The kernel does not say which slot it will fill next, so the
// steps are ordered to let a later runner tell, wherever this one dies: a length of zero marks a slot as done with.
func (r *packetReader) release() {
	r.space = r.space[:0]
	if !r.held {
		return
	}
	first := r.released.Load()
	for at := first; at != r.next; at++ {
		r.header(at).Len = 0
	}
	r.released.Store(r.next)
	for at := first; at != r.next; at++ {
		r.status(at).Store(unix.TP_STATUS_KERNEL)
	}
	r.held = false
}

// receive takes frames from the ring, as far as the count end, which is at most a ring ahead.
func (r *packetReader) receive(end uint32, batch []nic.Frame) (n int) {
	for n < len(batch) && r.next != end {
		if !r.splitter.hasMore() {
			if !r.waiting() {
				break
			}
			frame, hasRoom := r.read()
			if !hasRoom {
				break
			}
			if frame.Data != nil {
				batch[n] = frame
				n++
			}
		}
		// The slot of a super-frame stays unread until its last datagram has gone, which keeps the socket readable.
		if r.splitter.hasMore() {
			n += r.splitter.fill(batch[n:], &r.space)
			if r.splitter.hasMore() {
				break
			}
		}
		r.next, r.held = r.next+1, true
	}
	return n
}

// read returns the frame of the next slot. That has no data if it is lost, or if the splitter has it.
func (r *packetReader) read() (frame nic.Frame, hasRoom bool) {
	slot, h := r.slot(r.next), *r.header(r.next)
	start, length := int(h.Mac), int(h.Len)
	if length == 0 || start < virtio.HeaderLen || start+int(h.Snaplen) > slotSize {
		return frame, true
	}
	offload := (*virtio.Header)(slot[start-virtio.HeaderLen:])
	switch {
	case h.Status&unix.TP_STATUS_COPY != 0:
		room := virtio.HeaderLen + min(length, nic.MaxSuperFrame)
		if cap(r.space)-len(r.space) < room {
			return frame, false
		}
		offload, frame.Data = r.readQueued()
	case h.Snaplen < h.Len: // the socket's queue was full
		r.noBuffer.Add(1)
	default:
		frame.Data = slot[start:][:h.Snaplen:h.Snaplen]
	}
	if frame.Data == nil {
		return frame, true
	}
	if size := offload.DatagramSize(); size != 0 {
		if !r.splitter.start(frame.Data, size) {
			r.oversize.Add(1)
		}
		return nic.Frame{}, true
	}
	frame.Checksum = offload.ChecksumState()
	if frame.Checksum == nic.ChecksumUnknown {
		frame.Checksum = r.checksum
	}
	return frame, true
}

// readQueued takes the first frame of the socket's queue. That is a later one than its slot
// describes, or none, if a runner has died between reading a frame and releasing its slot.
func (r *packetReader) readQueued() (*virtio.Header, []byte) {
	room := r.space[len(r.space):cap(r.space)]
	for range 2 { // the first call may only report that the interface has been down
		n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(r.fd), uintptr(unsafe.Pointer(&room[0])), uintptr(len(room)), unix.MSG_DONTWAIT|unix.MSG_TRUNC, 0, 0)
		switch size := int(n); {
		case errno != 0:
		case size > min(len(room), virtio.HeaderLen+nic.MaxSuperFrame):
			r.oversize.Add(1)
			return nil, nil
		default:
			r.space = r.space[:len(r.space)+size]
			return (*virtio.Header)(room), room[virtio.HeaderLen:size:size]
		}
	}
	return nil, nil
}

// foundNothing must be called for each Receive that returns no frame.
func (r *packetReader) foundNothing() {
	r.idle++
	if r.idle%errorCheckPeriod == 0 {
		_, _ = unix.GetsockoptInt(r.fd, unix.SOL_SOCKET, unix.SO_ERROR)
	}
}

// countRingFull adds up the kernel's count, which starts again whenever it is read.
func (r *packetReader) countRingFull() uint64 {
	if counts, err := unix.GetsockoptTpacketStats(r.fd, unix.SOL_PACKET, unix.PACKET_STATISTICS); err == nil {
		r.ringFull += uint64(counts.Drops)
	}
	return r.ringFull
}

func (r *packetReader) close() {
	_ = unix.Munmap(r.ring)
	_ = unix.Close(r.fd)
}
