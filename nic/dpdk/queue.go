//go:build dpdk && linux && cgo

package dpdk

/*
#cgo noescape duet_queue_receive
#cgo nocallback duet_queue_receive
#cgo noescape duet_queue_transmit
#cgo nocallback duet_queue_transmit
#include "glue.h"
*/
import "C"

import (
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/duet/duet/nic"
)

// stallLimit is how long a device may refuse every frame before we take its
// link for down, and drop what it refuses until it takes one again.
const stallLimit = 500 * time.Millisecond

// A queue is the Go end of a duet_queue. It calls C once a burst.
type queue struct {
	link    *link
	profile *profile
	info    nic.Info
	ring    *C.struct_duet_queue
	sleeper *sleeper

	delivered    C.uint16_t // frames of the burst that Receive has dealt with
	supers       int        // rows of ring.supers that are staged
	stalledSince time.Time  // zero while the device takes frames
	oversize     atomic.Uint64
}

func newQueue(l *link, ring *C.struct_duet_queue, s *sleeper) *queue {
	q := &queue{link: l, profile: l.port.profile, info: l.port.info, ring: ring, sleeper: s}
	q.fetch(false) // a memif client offers its peer no buffers until it first polls
	return q
}

func (q *queue) Receive(batch []nic.Frame) (int, error) {
	if err := q.link.err(); err != nil {
		return 0, err
	}
	if q.delivered == q.ring.received_count {
		q.fetch(q.sleeper.wantsInterrupt())
	}
	n := 0
	for ; n < len(batch) && q.delivered < q.ring.received_count; q.delivered++ {
		received := &q.ring.received[q.delivered]
		data := unsafe.Slice((*byte)(received.data), received.len)
		if !q.isOurs(data) {
			if len(data) == 0 {
				q.oversize.Add(1)
			}
			continue
		}
		batch[n] = nic.Frame{Data: data, Checksum: q.profile.unchecked}
		if received.checksum_good {
			batch[n].Checksum = nic.ChecksumGood
		}
		n++
	}
	return n, nil
}

func (q *queue) fetch(interrupt bool) {
	C.duet_queue_receive(q.ring, C.bool(interrupt))
	q.delivered = 0
	q.sleeper.noteBurst(int(q.ring.received_count))
}

// isOurs does a NIC's address filtering for a port that sees all that passes
// the host's interface, in both directions.
func (q *queue) isOurs(frame []byte) bool {
	if len(frame) < nic.HeaderLen {
		return false
	}
	if q.profile.hostMAC == (nic.MAC{}) {
		return true
	}
	to, from := nic.MAC(frame), nic.MAC(frame[6:])
	group := to[0]&1 != 0
	return (to == q.info.MAC || group) && from != q.profile.hostMAC && from != q.info.MAC
}

func (q *queue) Stage(size int, offload nic.Offload) []byte {
	r := q.ring
	if r.staged_count >= r.spare_count || r.staged_count+r.backlog_count >= C.DUET_TX_BATCH || !q.fits(size, offload) {
		return nil
	}
	data := r.spare_data[r.spare_count-1-r.staged_count]
	if size > int(r.tx_room) {
		// Waiting for an empty backlog bounds the mbufs that chains can hold.
		if q.supers == C.DUET_SUPER_BATCH || r.backlog_count > 0 {
			return nil
		}
		data = &r.supers[q.supers][0]
		q.supers++
	}
	r.staged[r.staged_count] = C.struct_duet_staged{
		len:             C.uint32_t(size),
		checksum_start:  C.uint16_t(offload.ChecksumStart),
		checksum_offset: C.uint16_t(offload.ChecksumOffset),
		segment_size:    C.uint16_t(offload.SegmentSize),
		payload_start:   C.uint16_t(offload.PayloadStart),
	}
	r.staged_count++
	return unsafe.Slice((*byte)(data), size)
}

// fits keeps a caller's mistake from sending C outside a buffer.
func (q *queue) fits(size int, offload nic.Offload) bool {
	limit := q.info.MTU + nic.HeaderLen
	if q.info.Segmentation && offload.SegmentSize != 0 {
		limit = nic.MaxSuperFrame
	}
	const tcpHeaderLen = 20
	return size > 0 && size <= limit+q.link.network.Overhead() && int(offload.ChecksumStart)+tcpHeaderLen <= int(q.ring.tx_room)
}

func (q *queue) Flush() (bool, error) {
	if err := q.link.err(); err != nil {
		return false, err
	}
	if q.ring.staged_count == 0 && q.ring.backlog_count == 0 {
		return false, nil
	}
	stalled := !q.stalledSince.IsZero()
	drop := q.profile.refusalIsLoss || stalled && time.Since(q.stalledSince) > stallLimit
	q.supers = 0
	if taken := C.duet_queue_transmit(q.ring, C.bool(drop)); taken > 0 {
		q.stalledSince = time.Time{}
		q.sleeper.expectAnswer()
	} else if !stalled && q.ring.backlog_count > 0 {
		q.stalledSince = time.Now()
	}
	return q.ring.backlog_count > 0, nil
}

// offerBacklog is Flush for the frames that have been flushed before.
func (q *queue) offerBacklog() (pending bool) {
	q.ring.staged_count = 0
	pending, _ = q.Flush()
	return pending
}

func (q *queue) Arm() bool {
	if q.ring.received_count > 0 || q.link.err() != nil {
		return false
	}
	if q.sleeper.source == wakeByInterrupt {
		// A frame that came before the interrupt was on will not raise it.
		q.sleeper.clearInterrupt()
		if q.fetch(true); q.ring.received_count > 0 {
			return false
		}
	}
	return q.sleeper.arm()
}

func (q *queue) Wait() error { return q.sleeper.wait() }
