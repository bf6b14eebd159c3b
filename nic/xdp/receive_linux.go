package xdp

import (
	"errors"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
)

// joinSpace bounds the bytes of multi-chunk frames in one batch.
const joinSpace = 4 * nic.MaxSuperFrame

// A receiver is a queue's inbound half. A chunk goes from the fill ring to the
// kernel, to the rx ring, to the user, and back to the fill ring.
//
// With n chunks, fill entry k+n is the chunk of rx entry k. So the fill
// producer alone says which frames the user has finished with, and the kernel
// has no chunk with which to overwrite the rx entries of the others. With a
// reserve it has, so the rx consumer then stays behind the user's batch.
type receiver struct {
	fill     ring[uint64]
	rx       ring[unix.XDPDesc]
	checksum nic.ChecksumState
	joined   []byte          // the batch's frames that came in several chunks
	copies   *copyReader     // on the first queue only
	packets  *packetReader   // on the tc hook, in place of the two rings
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
	for i := range layout.firstTransmitChunk() {
		q.fill.put(uint64(i * layout.chunkSize))
	}
	q.fill.publish()
}

func (q *queue) Receive(batch []nic.Frame) (n int, err error) {
	q.releaseBatch()
	// A link that must be opened again says so at once, even if this queue is never idle.
	if err := q.sleeper.Err(); err != nil && errors.Is(err, driver.ErrReconfigured) {
		return 0, err
	}
	if q.hasRefusals() {
		return q.outbound.refusals.receive(batch), nil
	}
	if q.copies.waiting() {
		n = q.copies.receive(batch, q.checksum)
	}
	if q.captured.waiting() {
		return n + q.receiveInOrder(batch[n:]), nil
	}
	if q.hasArrivals() {
		end := q.rx.producer.Load()
		if q.packets != nil {
			end = q.packets.next + ringSlots // the reader stops at the first empty slot
		}
		return n + q.receiveUpTo(end, batch[n:]), nil
	}
	if n > 0 {
		return n, nil
	}
	if q.captured != nil && q.polled.Load() {
		q.captured.beforeSleep()
	}
	if err := q.sleeper.Err(); err != nil {
		return 0, err
	}
	if q.packets != nil {
		q.packets.foundNothing()
	} else if q.fill.needsWakeUp() {
		q.wakeDriver()
	}
	return 0, nil
}

// releaseBatch gives the kernel back the memory of the last batch.
func (q *queue) releaseBatch() {
	if q.packets != nil {
		q.packets.release()
		return
	}
	q.fill.publish()
	if q.socket.layout.reserve && q.rx.consumer.Load() != q.rx.next {
		q.rx.consumer.Store(q.rx.next)
	}
}

func (q *queue) hasArrivals() bool {
	if q.packets != nil {
		return q.packets.waiting()
	}
	return q.rx.producer.Load() != q.rx.next
}

// arrived returns the counter of the frames that have arrived, and taken that of those that have been received.
func (q *queue) arrived() uint32 {
	if q.packets != nil {
		return q.packets.arrived()
	}
	return q.rx.producer.Load()
}

func (q *queue) taken() uint32 {
	if q.packets != nil {
		return q.packets.next
	}
	return q.rx.next
}

// receiveUpTo takes the frames that have arrived, as far as that counter.
func (q *queue) receiveUpTo(end uint32, batch []nic.Frame) (n int) {
	if q.packets != nil {
		n = q.packets.receive(end, batch)
		if q.outbound != nil {
			q.outbound.markUnadmitted(batch[:n])
		}
		return n
	}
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
	if !q.socket.layout.reserve {
		q.rx.consumer.Store(q.rx.next)
	}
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
