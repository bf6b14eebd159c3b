package xdp

import (
	"math"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver/vlan"
)

const (
	// The kernel's two chunk sizes (Documentation/networking/af_xdp.rst, "UMEM").
	smallChunk, largeChunk = 2048, 4096
	// The bounds on a queue's receive chunks. Both are powers of two, as rings must be.
	maxReceiveChunks, minReceiveChunks = 2048, 128
	// maxSingleBufferMTU is what drivers fit in a page, beside XDP's headroom and struct skb_shared_info.
	// Asking for more than one buffer needs Linux 6.6, and costs zero-copy mode on many drivers.
	maxSingleBufferMTU = 3498
)

// A layout divides one queue's frame memory into chunks: those for receiving,
// then those for transmitting. Each ring that the link fills has a slot for
// every chunk that can be on it, so none can overflow.
type layout struct {
	chunkSize     int
	receiveChunks int
	multiBuffer   bool // a frame may span chunks
	// reserve halves the rx ring, so that a user who stops receiving cannot have every chunk.
	// In zero-copy mode the host's frames arrive in the same chunks.
	reserve      bool
	transmitOnly bool // the receive chunks do not exist, and their rings stay empty
}

// transmitLayout is the full layout on the tc hook.
var transmitLayout = layout{chunkSize: smallChunk, receiveChunks: maxReceiveChunks, transmitOnly: true}

func (l layout) transmitChunks() int { return l.receiveChunks / 2 }
func (l layout) size() int           { return (l.firstTransmitChunk() + l.transmitChunks()) * l.chunkSize }

func (l layout) rxSlots() int {
	if l.reserve {
		return l.receiveChunks / 2
	}
	return l.receiveChunks
}

func (l layout) firstTransmitChunk() int {
	if l.transmitOnly {
		return 0
	}
	return l.receiveChunks
}

// fileSize is that of the memfd: the chunks, then the [inFlightTable].
func (l layout) fileSize() int { return l.size() + inFlightSize(l.size()) }

// shrink halves the memory, if it is not yet the least.
func (l *layout) shrink() bool {
	if l.receiveChunks == minReceiveChunks {
		return false
	}
	l.receiveChunks /= 2
	return true
}

// isJumbo reports whether a full frame overflows a small chunk.
func isJumbo(mtu int) bool {
	return unix.XDP_PACKET_HEADROOM+nic.HeaderLen+vlan.TagLen+mtu > smallChunk
}

// fullLayout has the most chunks, of the size that mtu needs.
func fullLayout(mtu int) layout {
	if isJumbo(mtu) {
		return layout{chunkSize: largeChunk, receiveChunks: maxReceiveChunks, multiBuffer: mtu > maxSingleBufferMTU}
	}
	return layout{chunkSize: smallChunk, receiveChunks: maxReceiveChunks}
}

// planLayout returns the full layout that a device needs on a hook.
func planLayout(dev device, h hook, copyMode bool) layout {
	if h == tcHook {
		l := transmitLayout
		if dev.sendsByPacketSocket() {
			l.receiveChunks = minReceiveChunks // the socket only keeps the queue from others
		}
		return l
	}
	l := fullLayout(dev.mtu)
	l.multiBuffer = l.multiBuffer || h == genericHook && dev.passesOffloads(h)
	if !copyMode && dev.roundsBuffersDown() {
		l.chunkSize = largeChunk
	}
	return l
}

// fit shrinks the layout until that many queues fit in budget bytes, if they can.
func (l layout) fit(queues, budget int) layout {
	for l.size()*queues > budget && l.shrink() {
	}
	return l
}

// lockBudget returns how much memory a link should lock. The limit covers all
// of a user's processes, so half is left, not least for this one's successor.
func lockBudget() int {
	var limit unix.Rlimit
	if hasCapability(unix.CAP_IPC_LOCK) || unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) != nil {
		return math.MaxInt
	}
	return int(min(limit.Cur/2, math.MaxInt))
}
