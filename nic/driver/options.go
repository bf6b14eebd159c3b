package driver

import (
	"crypto/sha256"
	"net/netip"

	"github.com/duet/duet/nic"
)

// Options is what a driver is told when it opens a link.
type Options struct {
	// Addrs are the stack's addresses, of either family, if it has any yet. A driver
	// that shares its device with the host takes only their traffic.
	Addrs []netip.Addr
	// Queues is how many queues to set up, where the driver has the choice; it
	// may set up fewer. Zero leaves it to the driver.
	Queues int
	// VLAN, if not zero, is the 802.1Q network to join. The link adds and strips the tag, and passes no other frames.
	VLAN uint16
	// PortsOnly says that the addresses are the host's. The link is a [PortFilterer], and
	// takes no ARP or neighbour discovery. A driver that cannot share its device with the host refuses this.
	PortsOnly bool
	// Claim, if it has descriptors, is what [Claimer.Claim] returned for the last link on
	// the device, which has been closed. The new link takes its place without a gap: a TAP
	// device stays, and the host sees none of the diverted flows. The caller keeps the descriptors.
	Claim Handover
	// Lent says that the link is held for a program that is trusted with this device
	// alone, so its descriptors must give no access to any other.
	Lent bool
	// EchoToken, unless zero, has a link that shares its device with the host also take the ICMP echo replies whose
	// identifier and sequence number are this value, whatever address they are for. It is for trying a link out.
	EchoToken uint32
	// NoWait says that whoever has the device is known to be alive, so a busy device is an error at once.
	NoWait bool
}

// StableMAC returns a locally administered address for a link that has none of
// its own. It follows from the first of Addrs, so that neighbours' caches stay
// right when a program restarts. Without Addrs it is one fixed address, so the
// drivers then derive theirs from the machine and the name of the device.
func (o Options) StableMAC() nic.MAC {
	var first netip.Addr
	if len(o.Addrs) > 0 {
		first = o.Addrs[0]
	}
	sum := sha256.Sum256(first.AsSlice())
	sum[0] = 0x02
	return nic.MAC(sum[:6])
}
