package wire

import (
	"net/netip"

	"github.com/duet/duet/nic"
)

// IsUnicast reports whether addr can be a node's address on a link, as far as that shows without its subnet.
func IsUnicast(addr netip.Addr) bool {
	return (addr.IsGlobalUnicast() || addr.IsLinkLocalUnicast()) && !addr.Is4In6()
}

// IsBroadcastOf reports whether addr is the subnet's last. IPv6, a /31 and a /32 have no broadcast address (RFC 3021).
func IsBroadcastOf(subnet netip.Prefix, addr netip.Addr) bool {
	return addr.Is4() && subnet.Bits() < 31 && subnet.Contains(addr) && !subnet.Contains(addr.Next())
}

// Addresses that mean the same on every link.
var (
	LimitedBroadcast = netip.AddrFrom4([4]byte{255, 255, 255, 255})
	AllHosts         = netip.AddrFrom4([4]byte{224, 0, 0, 1})
	AllNodes         = netip.IPv6LinkLocalAllNodes()
	AllRouters       = netip.IPv6LinkLocalAllRouters()
)

// SolicitedNode returns the group in which an IPv6 address is asked for (RFC 4291 section 2.7.1).
func SolicitedNode(addr netip.Addr) netip.Addr {
	a := addr.As16()
	return netip.AddrFrom16([16]byte{0xff, 2, 11: 1, 0xff, a[13], a[14], a[15]})
}

// IsSolicitedNode reports whether addr is such a group.
func IsSolicitedNode(addr netip.Addr) bool { return addr == SolicitedNode(addr) }

// GroupMAC returns the hardware address of a multicast group (RFC 1112 section
// 6.4; RFC 2464 section 7). Any other address is taken for a broadcast.
func GroupMAC(group netip.Addr) nic.MAC {
	a := group.As16()
	switch {
	case !group.IsMulticast():
		return Broadcast
	case group.Is4():
		return nic.MAC{0x01, 0x00, 0x5e, a[13] & 0x7f, a[14], a[15]}
	}
	return nic.MAC{0x33, 0x33, a[12], a[13], a[14], a[15]}
}
