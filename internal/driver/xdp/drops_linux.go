package xdp

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
)

func (l *running) Drops() map[nic.DropReason]uint64 {
	l.counting.Lock()
	defer l.counting.Unlock()
	if l.closed {
		return nil
	}
	device, lost := l.counters.Read(), l.queues[0].copies.lost
	drops := map[nic.DropReason]uint64{
		nic.DropRingFull: lost[lostToFullRing].Load(),
		nic.DropOversize: lost[lostToSize].Load(),
		nic.DropNoBuffer: device.RxMissedErrors,
	}
	for _, q := range l.queues {
		s := q.socket.statistics()
		// In copy mode a frame that finds no chunk is in both counts. In zero-copy
		// mode the second counts the driver's attempts, and the device the frames.
		var noChunk uint64
		if q.socket.layout.multiBuffer { // for which no frame is too long
			noChunk = s.Rx_dropped
		} else if !q.zeroCopy {
			noChunk = min(s.Rx_dropped, s.Rx_fill_ring_empty_descs)
		}
		drops[nic.DropNoBuffer] += noChunk
		drops[nic.DropOversize] += s.Rx_dropped - noChunk + q.oversize.Load()
		drops[nic.DropRingFull] += s.Rx_ring_full
		drops[nic.DropReceiveError] += s.Rx_invalid_descs
		drops[nic.DropTransmitError] += s.Tx_invalid_descs + q.unsent.Load()
	}
	return drops
}

// stopCounting must come before the queues are unmapped.
func (l *running) stopCounting() {
	l.counting.Lock()
	defer l.counting.Unlock()
	l.closed = true
	l.counters.Close()
}

func (s socket) statistics() (counts unix.XDPStatistics) {
	size := uint32(unsafe.Sizeof(counts))
	_, _, _ = unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(s.fd), unix.SOL_XDP, unix.XDP_STATISTICS,
		uintptr(unsafe.Pointer(&counts)), uintptr(unsafe.Pointer(&size)), 0)
	return counts
}
