package vlan

import (
	"encoding/binary"
	"fmt"
	"sync/atomic"
	"syscall"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
)

const (
	// TagLen is what a tag adds to a frame.
	TagLen = 4
	// MaxID is the highest number of a network.
	MaxID = 4094

	tagAt    = 12 // after the two addresses
	protocol = 0x8100
	idMask   = 0x0fff // the rest is priority
)

// Check refuses a number that no network has. Zero, for none, passes.
func Check(id uint16) error {
	if id > MaxID {
		return fmt.Errorf("%w: VLAN %d; set DUET_VLAN to a number from 1 to %d", syscall.EINVAL, id, MaxID)
	}
	return nil
}

// Strip removes a frame's tag in place.
func Strip(frame []byte) []byte {
	copy(frame[TagLen:], frame[:tagAt])
	return frame[TagLen:]
}

// A Network is the VLAN of one link.
type Network struct {
	// ID is zero for none.
	ID uint16
	// Stripped says that the driver's queues receive only this network's frames, already without their tags.
	Stripped bool
	// Foreign counts the frames that were dropped for another tag, or for none.
	Foreign atomic.Uint64
}

// Overhead is what the network adds to each frame.
func (n *Network) Overhead() int {
	if n.ID == 0 {
		return 0
	}
	return TagLen
}

// Join returns q as the network sees it. The driver must take frames that are
// TagLen longer than usual, and let the frames that it receives be changed.
func (n *Network) Join(q nic.Queue) nic.Queue {
	if n.ID == 0 {
		return q
	}
	tagged := &queue{Queue: q, network: n}
	if inner, ok := q.(kernelQueue); ok {
		return &fullQueue{queue: tagged, inner: inner}
	}
	return tagged
}

type queue struct {
	nic.Queue
	network  *Network
	untagged []byte // the last frame staged, with room for the tag in front
}

func (q *queue) Receive(batch []nic.Frame) (kept int, err error) {
	n, err := q.Queue.Receive(batch)
	if q.network.Stripped {
		return n, err
	}
	want := protocol<<16 | uint32(q.network.ID)
	for _, f := range batch[:n] {
		if len(f.Data) >= nic.HeaderLen+TagLen && binary.BigEndian.Uint32(f.Data[tagAt:])&(0xffff<<16|idMask) == want {
			batch[kept] = nic.Frame{Data: Strip(f.Data), Checksum: f.Checksum}
			kept++
		}
	}
	if kept < n {
		q.network.Foreign.Add(uint64(n - kept))
	}
	return kept, err
}

func (q *queue) Stage(size int, offload nic.Offload) []byte {
	if q.tagLast(); size < nic.HeaderLen {
		return nil
	}
	return q.withoutTag(q.Queue.Stage(size+TagLen, shifted(offload)))
}

func (q *queue) Flush() (pending bool, err error) {
	q.tagLast()
	return q.Queue.Flush()
}

func (q *queue) withoutTag(memory []byte) []byte {
	q.untagged = memory
	if memory == nil {
		return nil
	}
	return memory[TagLen:]
}

// tagLast inserts the tag into the last frame staged, which is possible only once the user has filled it.
func (q *queue) tagLast() {
	if q.untagged != nil {
		copy(q.untagged[:tagAt], q.untagged[TagLen:])
		binary.BigEndian.PutUint32(q.untagged[tagAt:], protocol<<16|uint32(q.network.ID))
		q.untagged = nil
	}
}

func shifted(o nic.Offload) nic.Offload {
	if o.ChecksumStart != 0 {
		o.ChecksumStart += TagLen
	}
	if o.SegmentSize != 0 {
		o.PayloadStart += TagLen
	}
	return o
}

// A kernelQueue has the extras of the drivers that go through the kernel.
type kernelQueue interface {
	driver.Pollable
	driver.Gatherer
}

type fullQueue struct {
	*queue
	inner kernelQueue
}

func (q *fullQueue) Descriptor() int { return q.inner.Descriptor() }

func (q *fullQueue) StageHead(size int, tail []byte, offload nic.Offload) []byte {
	if q.tagLast(); size < nic.HeaderLen {
		return nil
	}
	return q.withoutTag(q.inner.StageHead(size+TagLen, tail, shifted(offload)))
}
