//go:build dpdk && linux && cgo

package dpdk

// #include "glue.h"
import "C"

import (
	"fmt"
	"net"
	"unsafe"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver/multicast"
)

// SetFilter lists the groups. The port is the stack's alone and has usually asked
// for all multicast, but a NIC denies that to a VF that it does not trust, often
// silently. A device that has no list has no filter either.
func (l *link) SetFilter(f nic.Filter) error {
	l.asking.Lock()
	defer l.asking.Unlock()
	if l.closing.Load() {
		return fmt.Errorf("dpdk: set the filter: %w", net.ErrClosed)
	}
	if l.err() != nil {
		return l.err()
	}
	macs := multicast.MACs(append(multicast.Implied(f), f.Groups...)...)
	if limit := l.port.quirks.groupsListed; limit != 0 {
		C.duet_port_take_all_groups(l.port.id, len(macs) > limit)
	}
	if len(macs) > multicast.MaxListed {
		// The groups of neighbour discovery take priority.
		if macs = multicast.MACs(multicast.Implied(f)...); len(macs) > multicast.MaxListed {
			return nil
		}
	}
	C.duet_port_list_groups(l.port.id, unsafe.Pointer(unsafe.SliceData(macs)), C.uint32_t(len(macs)))
	return nil
}
