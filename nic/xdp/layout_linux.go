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
)

// A layout divides one queue's frame memory into chunks: those for receiving,
// then those for transmitting. Each ring has a slot for every chunk that can
// be on it, so no ring can overflow.
type layout struct {
	chunkSize     int
	receiveChunks int
	multiBuffer   bool // a frame may span chunks
}

func (l layout) transmitChunks() int { return l.receiveChunks / 2 }
func (l layout) size() int           { return (l.receiveChunks + l.transmitChunks()) * l.chunkSize }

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
		return layout{chunkSize: largeChunk, receiveChunks: maxReceiveChunks, multiBuffer: true}
	}
	return layout{chunkSize: smallChunk, receiveChunks: maxReceiveChunks}
}

// planLayout fits all of the device's queues in budget bytes, if it can.
func planLayout(dev device, generic bool, budget int) layout {
	l := fullLayout(dev.mtu)
	l.multiBuffer = l.multiBuffer || generic && dev.passesOffloads(generic)
	for l.size()*dev.queues > budget && l.shrink() {
	}
	return l
}

// lockBudget returns how much memory a link should lock. The limit covers all
// of a user's processes, so half is left, not least for this one's successor.
func lockBudget() int {
	var capabilities [2]unix.CapUserData
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	if unix.Capget(&header, &capabilities[0]) == nil && capabilities[0].Effective&(1<<unix.CAP_IPC_LOCK) != 0 {
		return math.MaxInt
	}
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) != nil {
		return math.MaxInt
	}
	return int(min(limit.Cur/2, math.MaxInt))
}
