package wire

import "net/netip"

// IsUnicast reports whether addr can be a host's on a link, as far as that shows without its subnet.
func IsUnicast(addr netip.Addr) bool { return addr.IsGlobalUnicast() || addr.IsLinkLocalUnicast() }

// IsBroadcastOf reports whether addr is the subnet's last. A /31 or /32 has no broadcast address (RFC 3021).
func IsBroadcastOf(subnet netip.Prefix, addr netip.Addr) bool {
	return subnet.Bits() < 31 && subnet.Contains(addr) && !subnet.Contains(addr.Next())
}
