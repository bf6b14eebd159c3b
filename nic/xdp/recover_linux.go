package xdp

import (
	"fmt"

	"golang.org/x/sys/unix"
)

var errCorrupt = fmt.Errorf("%w: an earlier runner has corrupted the rings; close the holder and hold the link again", unix.EBADMSG)

// recoverReceiver goes back to the first frame whose chunk was not recycled.
// Like recoverTransmitter, it may itself be cut short and repeated.
func (q *queue) recoverReceiver() error {
	layout := q.socket.layout
	if layout.transmitOnly {
		return nil
	}
	q.fill.next = q.fill.producer.Load()
	q.rx.next = q.fill.next - uint32(layout.receiveChunks)
	end := q.rx.producer.Load()
	if end-q.rx.next > uint32(layout.rxSlots()) {
		return errCorrupt
	}
	for i := q.rx.next; i != end; i++ {
		desc := q.rx.at(i)
		if desc.Addr >= uint64(layout.receiveChunks*layout.chunkSize) || desc.Len > uint32(layout.chunkSize) {
			return errCorrupt
		}
	}
	q.rx.consumer.Store(q.rx.next) // so that the socket polls as readable again
	return nil
}

// recoverTransmitter finds the free chunks without waiting for the others,
// which an interface that is down would not give back.
func (q *queue) recoverTransmitter() error {
	layout := q.socket.layout
	chunks := uint32(layout.transmitChunks())
	start, end := q.completion.consumer.Load(), q.completion.producer.Load()
	if end-start > chunks {
		return errCorrupt
	}
	for i := start; i != end; i++ {
		chunk := *q.completion.at(i)
		if chunk >= uint64(layout.size()) {
			return errCorrupt
		}
		q.inFlight.release(chunk)
	}
	q.completion.next = end
	q.completion.consumer.Store(end)
	q.collectFree()
	if lent := q.tx.next - end; lent != chunks-uint32(len(q.free)) {
		return errCorrupt
	}
	return nil
}
