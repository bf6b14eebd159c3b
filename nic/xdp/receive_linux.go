package xdp

import (
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
)

// joinSpace bounds the bytes of multi-chunk frames in one batch.
const joinSpace = 4 * nic.MaxSuperFrame

// A receiver is a queue's inbound half. A chunk goes from the fill ring to the
// kernel, to the rx ring, to the user, and back to the fill ring.
//
// With n chunks, fill entry k+n is the chunk of rx entry k. So the fill
// producer alone says which frames the user has finished with, and the kernel
// has no chunk with which to overwrite the rx entries of the others.
type receiver struct {
	fill     ring[uint64]
	rx       ring[unix.XDPDesc]
	checksum nic.ChecksumState
	joined   []byte          // the batch's frames that came in several chunks
	copies   *copyReader     // on the first queue only
	captured *capturedReader // nil unless ports alone are taken
	oversize atomic.Uint64
}

func (q *queue) initReceiver(checksum nic.ChecksumState) {
	q.checksum = checksum
	if q.socket.layout.multiBuffer {
		q.joined = make([]byte, 0, joinSpace)
	}
}

// supplyFillRing gives a new socket its receive chunks.
func (q *queue) supplyFillRing() {
	layout := q.socket.layout
	for i := range layout.receiveChunks {
		q.fill.put(uint64(i * layout.chunkSize))
	}
	q.fill.publish()
}

func (q *queue) Receive(batch []nic.Frame) (n int, err error) {
	q.fill.publish() // the last batch's chunks
	if q.hasRefusals() {
		return q.outbound.refusals.receive(batch), nil
	}
	if q.copies.waiting() {
		n = q.copies.receive(batch, q.checksum)
	}
	if q.captured.waiting() {
		return n + q.receiveInOrder(batch[n:]), nil
	}
	end := q.rx.producer.Load()
	if end == q.rx.next {
		if n > 0 {
			return n, nil
		}
		if q.captured != nil && q.polled.Load() {
			q.captured.beforeSleep()
		}
		if err := q.sleeper.Err(); err != nil {
			return 0, err
		}
		if q.fill.needsWakeUp() {
			q.wakeDriver()
		}
		return 0, nil
	}
	return n + q.receiveUpTo(end, batch[n:]), nil
}

// receiveUpTo takes frames from the rx ring, as far as that counter.
func (q *queue) receiveUpTo(end uint32, batch []nic.Frame) (n int) {
	q.joined = q.joined[:0]
	for n < len(batch) && q.rx.next != end {
		var data []byte
		if q.rx.at(q.rx.next).Options&unix.XDP_PKT_CONTD == 0 {
			data, _ = q.takeChunk()
		} else if cap(q.joined)-len(q.joined) < nic.MaxSuperFrame {
			break
		} else if data = q.join(end); data == nil {
			continue
		}
		batch[n] = nic.Frame{Data: data, Checksum: q.checksum}
		n++
	}
	q.rx.consumer.Store(q.rx.next)
	return n
}

// takeChunk consumes one descriptor. The chunk's bytes last until the next
// Receive, which publishes it on the fill ring.
func (q *queue) takeChunk() (data []byte, continued bool) {
	desc := *q.rx.at(q.rx.next)
	q.rx.next++
	q.fill.put(desc.Addr &^ uint64(q.socket.layout.chunkSize-1))
	return q.bytes(desc.Addr, int(desc.Len)), desc.Options&unix.XDP_PKT_CONTD != 0
}

// join copies a frame's chunks together; the kernel publishes only whole
// frames. It returns nil for one that is longer than a super-frame.
func (q *queue) join(end uint32) []byte {
	start, size := len(q.joined), 0
	for continued := true; continued && q.rx.next != end; {
		var data []byte
		data, continued = q.takeChunk()
		if size += len(data); size <= nic.MaxSuperFrame {
			q.joined = append(q.joined, data...)
		}
	}
	if size > nic.MaxSuperFrame {
		q.joined = q.joined[:start]
		q.oversize.Add(1)
		return nil
	}
	return q.joined[start : start+size : start+size]
}

// wakeDriver restarts a zero-copy driver that ran out of chunks. It polls,
// because recvmsg does this only from Linux 5.11.
func (q *queue) wakeDriver() {
	fd, noWait := unix.PollFd{Fd: int32(q.socket.fd), Events: unix.POLLIN}, unix.Timespec{}
	_, _, _ = unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&fd)), 1, uintptr(unsafe.Pointer(&noWait)), 0, 0, 0)
}
