package xdp

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic/driver"
)

func (l *running) Drops() map[driver.DropReason]uint64 {
	l.counting.Lock()
	defer l.counting.Unlock()
	if l.closed {
		return nil
	}
	device, lost := l.counters.Read(), l.queues[0].copies.lost
	drops := map[driver.DropReason]uint64{
		driver.DropRingFull: lost[lostToFullRing].Load(),
		driver.DropOversize: lost[lostToSize].Load(),
		driver.DropNoBuffer: device.RxMissedErrors + lost[lostToNoSocket].Load(),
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
		drops[driver.DropNoBuffer] += noChunk
		drops[driver.DropOversize] += s.Rx_dropped - noChunk + q.oversize.Load()
		drops[driver.DropRingFull] += s.Rx_ring_full
		drops[driver.DropReceiveError] += s.Rx_invalid_descs
		drops[driver.DropTransmitError] += s.Tx_invalid_descs + q.unsent.Load()
		if r := q.packets; r != nil {
			drops[driver.DropRingFull] += r.countRingFull()
			drops[driver.DropNoBuffer] += r.noBuffer.Load()
			drops[driver.DropOversize] += r.oversize.Load()
		}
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
