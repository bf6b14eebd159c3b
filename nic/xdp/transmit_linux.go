package xdp

import (
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver/virtio"
	"github.com/duet/duet/nic/wire"
)

// A transmitter is a queue's outbound half. A chunk goes from free to the
// user, to the tx ring, to the kernel, to the completion ring, and back to free.
type transmitter struct {
	tx         ring[unix.XDPDesc]
	completion ring[uint64]
	inFlight   inFlightTable
	free       []uint64        // a stack, so that the chunks still in the cache go first
	scratch    []byte          // as long as the longest frame
	unsplit    int             // the length of a staged frame that is still in scratch
	bulk       *bulkSender     // nil if the link has no offloads
	bulkOnly   bool            // no frame goes on the tx ring
	outbound   *outboundFilter // nil unless ports alone are taken
	unsummed   []byte          // the staged frame's transport packet, if its checksum is yet to be finished
	sumAt      int
	run        datagramRun
	down       bool // as of the last kick
	unsent     atomic.Uint64
}

func (q *queue) initTransmitter(longestFrame int) {
	layout := q.socket.layout
	q.scratch = make([]byte, longestFrame)
	q.inFlight = inFlightIn(q.frames[layout.size():])
	q.free = make([]uint64, 0, layout.transmitChunks())
}

// collectFree lists the transmit chunks that the kernel does not have, which on
// a new socket is all of them. It takes back those that a dead runner only staged.
func (q *queue) collectFree() {
	layout := q.socket.layout
	q.tx.next, q.free = q.tx.producer.Load(), q.free[:0]
	for i := range layout.transmitChunks() {
		if chunk := uint64((layout.firstTransmitChunk() + i) * layout.chunkSize); !q.inFlight.isPublished(chunk, q.tx.next) {
			q.inFlight.release(chunk)
			q.free = append(q.free, chunk)
		}
	}
}

func (q *queue) Stage(size int, offload nic.Offload) []byte {
	q.finishStaged()
	// Frames that follow a super-frame take its way, so that they stay behind it.
	if q.bulk != nil && (offload.SegmentSize != 0 || q.bulk.waiting() || q.bulkOnly) {
		if offload.SegmentSize == 0 && size > len(q.scratch) {
			return nil
		}
		return q.toFilter(q.bulk.stage(size, nil, offload), nil, offload)
	}
	frame := q.stageOnRing(size)
	if frame != nil && q.bulk != nil && !q.down {
		q.run.stagedOnRing(frame, offload)
	}
	if frame != nil && offload.ChecksumStart != 0 {
		q.unsummed, q.sumAt = frame[offload.ChecksumStart:], int(offload.ChecksumOffset)
	}
	return q.toFilter(frame, nil, offload)
}

func (q *queue) StageHead(size int, tail []byte, offload nic.Offload) []byte {
	if q.finishStaged(); q.bulk == nil {
		return nil
	}
	return q.toFilter(q.bulk.stage(size, tail, offload), tail, offload)
}

// toFilter returns the head of a frame just staged, and notes it for the outbound filter, if there is one.
func (q *queue) toFilter(head, tail []byte, offload nic.Offload) []byte {
	if o := q.outbound; o != nil {
		o.head, o.tail, o.offload = head, tail, offload
	}
	return head
}

// unstage takes back the last frame staged. Its memory stays as it is until the next Stage.
func (q *queue) unstage(head []byte) {
	q.unsummed, q.run = nil, datagramRun{}
	switch {
	case q.bulk != nil && q.bulk.waiting():
		q.bulk.staged--
		q.bulk.records[q.bulk.staged] = virtio.Record{}
	case &head[0] == &q.scratch[0]:
		q.unsplit = 0
	default:
		q.tx.next--
		chunk := q.tx.at(q.tx.next).Addr
		q.inFlight.release(chunk)
		q.free = append(q.free, chunk)
	}
}

// finishStaged does what had to wait until the user had filled the last frame.
func (q *queue) finishStaged() {
	if q.outbound != nil && q.outbound.head != nil {
		q.filterStaged()
	}
	if q.unsummed != nil && !q.moveRunToBulk() {
		wire.Finish(q.unsummed, q.sumAt)
		q.unsummed = nil
	}
	if q.unsplit != 0 {
		q.split()
	}
}

func (q *queue) stageOnRing(size int) []byte {
	if size < nic.HeaderLen || size > len(q.scratch) {
		return nil
	}
	chunkSize := q.socket.layout.chunkSize
	if size > len(q.free)*chunkSize {
		if q.reclaim(); size > len(q.free)*chunkSize {
			if q.down {
				q.unsent.Add(1)
				return q.scratch[:size:size] // to be lost: no Flush could make room
			}
			return nil
		}
	}
	if size > chunkSize {
		q.unsplit = size
		return q.scratch[:size:size]
	}
	return q.stageChunk(size, 0)
}

func (q *queue) stageChunk(size int, options uint32) []byte {
	chunk := q.free[len(q.free)-1]
	q.free = q.free[:len(q.free)-1]
	q.inFlight.mark(chunk, q.tx.next)
	q.tx.put(unix.XDPDesc{Addr: chunk, Len: uint32(size), Options: options})
	return q.bytes(chunk, size)
}

// split moves the frame in scratch to the chunks that Stage found free.
func (q *queue) split() {
	rest, chunkSize := q.scratch[:q.unsplit], q.socket.layout.chunkSize
	for len(rest) > chunkSize {
		rest = rest[copy(q.stageChunk(chunkSize, unix.XDP_PKT_CONTD), rest):]
	}
	copy(q.stageChunk(len(rest), 0), rest)
	q.unsplit = 0
}

// reclaim frees the chunks that have been sent, and reports whether there were any.
func (q *queue) reclaim() bool {
	end := q.completion.producer.Load()
	if end == q.completion.next {
		return false
	}
	for ; q.completion.next != end; q.completion.next++ {
		chunk := *q.completion.at(q.completion.next)
		q.inFlight.release(chunk)
		q.free = append(q.free, chunk)
	}
	q.completion.consumer.Store(end)
	return true
}

func (q *queue) Flush() (pending bool, err error) {
	q.finishStaged()
	if pending, err = q.flushRing(); pending || err != nil || q.bulk == nil {
		return pending, err
	}
	return q.bulk.flush(&q.unsent), nil
}

func (q *queue) flushRing() (pending bool, err error) {
	q.tx.publish()
	q.run = datagramRun{}
	// In copy mode one kick sends at most 32 descriptors, so kick for as long
	// as that helps. Every round takes or completes one, which bounds the loop.
	for taken := q.tx.consumer.Load(); taken != q.tx.next; {
		if q.zeroCopy && !q.tx.needsWakeUp() {
			return true, nil // the driver is at work
		}
		errno := q.socket.kick()
		q.down = errno == unix.ENETDOWN
		switch errno {
		case 0, unix.EAGAIN, unix.ENOBUFS, unix.ENOMEM, unix.EINTR:
		case unix.EBUSY:
			if !q.zeroCopy { // the device dropped a frame
				q.unsent.Add(1)
			}
		case unix.ENETDOWN:
			return false, nil // the frames go with the first Flush after it is up
		case unix.ENXIO:
			return false, errRemoved
		default:
			return false, os.NewSyscallError("xdp: sendto", errno)
		}
		// Older kernels advance the consumer only once the ring is empty.
		before := taken
		if taken = q.tx.consumer.Load(); !q.reclaim() && taken == before {
			return true, nil
		}
	}
	return false, nil
}

// drain waits until the kernel is done with every frame flushed so far. It
// writes to no ring, so a holder may call it while a runner is at work.
func (q *queue) drain(deadline time.Time) {
	for end := q.tx.producer.Load(); time.Now().Before(deadline); {
		done := q.completion.producer.Load()
		if int32(end-done) <= 0 {
			return
		}
		switch q.socket.kick() {
		case unix.ENETDOWN, unix.ENXIO:
			return
		}
		if q.completion.producer.Load() == done {
			time.Sleep(time.Millisecond)
		}
	}
}
