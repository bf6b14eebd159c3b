//go:build dpdk && linux && cgo

package dpdk

// #include "glue.h"
import "C"

import (
	"sync/atomic"

	"github.com/duet/duet/nic/driver"
)

func (l *link) Drops() map[driver.DropReason]uint64 {
	l.asking.Lock()
	defer l.asking.Unlock()
	if l.closing.Load() {
		return nil
	}
	if l.err() == nil {
		counts := l.counts // a copy, as C may not be shown l's pointers
		C.duet_port_drops(l.port.id, &counts)
		l.counts = counts
	}
	drops := map[driver.DropReason]uint64{
		driver.DropRingFull:     uint64(l.counts.missed),
		driver.DropNoBuffer:     uint64(l.counts.no_mbuf),
		driver.DropReceiveError: uint64(l.counts.rx_errors),
		driver.DropOtherVLAN:    l.network.Foreign.Load(),
	}
	// Such a driver counts each refusal, which the queue retries or counts itself.
	if !l.port.profile.synchronous {
		drops[driver.DropTransmitError] = uint64(l.counts.tx_errors)
	}
	for _, q := range l.queues {
		drops[driver.DropOversize] += q.oversize.Load()
		drops[driver.DropTransmitError] += atomic.LoadUint64((*uint64)(&q.ring.unsent))
	}
	return drops
}

type portDrops = C.struct_duet_drops
