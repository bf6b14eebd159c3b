//go:build dpdk && linux && cgo

package dpdk

// #include "glue.h"
import "C"

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// igbTransmitControl is the place of the first queue's TXDCTL in the dump that DPDK's igb_regs.h lays out for a virtual function.
const igbTransmitControl = 68

// watchIGBFunction makes up for the driver of igb's virtual functions, which ignores a NIC that does not answer, and
// mostly misses a reset: the NIC's notice comes just before the reset that wipes it. Either way, the port keeps its carrier and moves no frame.
func watchIGBFunction(p *port) error {
	// Every reset disables the function's queues, which changes this register.
	started := C.duet_port_register(p.id, igbTransmitControl)
	p.profile.gone = func(p *port) bool { return C.duet_port_register(p.id, igbTransmitControl) != started }

	// Leaving VLAN 0 does nothing, and is the only message whose fate the driver reports. EINVAL is a refusal, and so an answer.
	if code := C.duet_port_leave_vlan(p.id, 0); code < 0 && unix.Errno(-code) != unix.EINVAL {
		return fmt.Errorf("the virtual function's NIC does not answer: %w; bring up the NIC's own interface on the host", unix.ENETDOWN)
	}
	return nil
}
