//go:build dpdk && linux && cgo

package dpdk

// #include "glue.h"
import "C"

import (
	"sync/atomic"

	"github.com/duet/duet/nic"
)

func (l *link) Drops() map[nic.DropReason]uint64 {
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
	drops := map[nic.DropReason]uint64{
		nic.DropRingFull:     uint64(l.counts.missed),
		nic.DropNoBuffer:     uint64(l.counts.no_mbuf),
		nic.DropReceiveError: uint64(l.counts.rx_errors),
		nic.DropOtherVLAN:    l.network.Foreign.Load(),
	}
	// Such a driver counts each refusal, which the queue retries or counts itself.
	if !l.port.profile.synchronous {
		drops[nic.DropTransmitError] = uint64(l.counts.tx_errors)
	}
	for _, q := range l.queues {
		drops[nic.DropOversize] += q.oversize.Load()
		drops[nic.DropTransmitError] += atomic.LoadUint64((*uint64)(&q.ring.unsent))
	}
	return drops
}

type portDrops = C.struct_duet_drops
