//go:build dpdk && linux && cgo

package dpdk

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/driver/netdev"
)

// maxQueues bounds the queues of one link.
const maxQueues = 16

// A wakeSource is what tells a sleeping queue of a frame.
type wakeSource uint8

const (
	wakeByTimer      wakeSource = iota
	wakeByInterrupt             // an eventfd, where the device offers one
	wakeByDescriptor            // the descriptor that the frames are read from
)

// A profile is what we know of a kind of device beyond what it states itself.
type profile struct {
	queues       int  // wanted; the device may have fewer
	spreadsFlows bool // several queues work without RSS
	wake         wakeSource

	mac  nic.MAC // the stack's, if not the port's
	mtu  int     // the wire's, if the port does not know it
	vlan uint16

	rxRing, rxRoom int  // mbufs that the driver holds, and bytes in each, if not the usual
	noOffloads     bool // on transmit
	promiscuous    bool
	// synchronous says that a frame has left by the time the driver takes it.
	synchronous bool
	// refusalIsLoss says that offering a frame again would not help.
	refusalIsLoss bool
	// hostMAC is set where the port also sees the traffic of the host's kernel.
	hostMAC   nic.MAC
	unchecked nic.ChecksumState // of a frame that the device did not vouch for

	closeOnInterruptThread bool
	// kernel follows the interface behind a virtual device, whose driver follows neither its carrier nor its MTU.
	kernel *netdev.Probe

	// The hooks may be nil.
	started func(*port) error // has the last word on Open
	gone    func(*port) bool  // finds a loss for which DPDK has no event
	release func()            // runs once the port is closed, or failed to open
}

// quirks are what a driver's source shows and its stated abilities do not.
type quirks struct {
	maxMTU           int
	segmentsOnlyIPv4 bool // A link offers segmentation for both families or for none.
	needsTimers      bool
	// started may add to the profile, or fail Open.
	started func(*port) error
	// groupsListed, if not zero, is the longest list of groups. Such a device uses either its
	// list or all multicast, so it is asked for the second only when the list is too short.
	groupsListed int
	// filtersVLANs asks for the VLAN filter even without a VLAN.
	filtersVLANs bool
}

var driverQuirks = map[string]quirks{
	// Its watchdog, which alone reports a reset, is an rte_timer.
	"net_ena":          {segmentsOnlyIPv4: true, needsTimers: true},
	"net_e1000_igb_vf": {started: watchIGBFunction, filtersVLANs: true, groupsListed: 30},
	// It rounds a buffer down to 2 KiB, starts it with two bytes of padding, and does not join buffers.
	"net_gve": {maxMTU: 2048 - 2 - nic.HeaderLen},
}

// prepare checks what it can before DPDK sees the device, because DPDK's own
// errors seldom name a cause. It may add to the device's arguments.
func prepare(d *device, o driver.Options) (*profile, error) {
	p := &profile{queues: min(max(o.Queues, 1), maxQueues), wake: wakeByInterrupt, vlan: o.VLAN}
	switch {
	case d.bus == pciBus:
		return p, preparePCI(d, o, p)
	case d.is("net_af_packet"):
		return p, prepareAFPacket(d, o, p)
	case d.is("net_tap"):
		return p, prepareTAP(d, o, p)
	case d.is("net_memif"):
		return p, prepareMemif(d, o, p)
	}
	return p, nil
}

func hasCapability(capability int) bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[capability/32].Effective&(1<<(capability%32)) != 0
}

func missingCapability(names string) error {
	return fmt.Errorf("%w; run as root or grant %s", unix.EPERM, names)
}
