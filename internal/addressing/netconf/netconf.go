package netconf

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"unicode"

	"github.com/duet/duet/nic/wire"
)

const dnsPort = 53

func splitList(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

// isUnicast reports whether addr can be a host's, and is written as the stack keeps it.
func isUnicast(addr netip.Addr) bool {
	return wire.IsUnicast(addr) && !addr.Is4In6() && addr.Zone() == ""
}

// isReservedIn reports whether no host of the subnet may have addr: its first
// (RFC 4291 section 2.6.1) or, in IPv4, its last. See also RFC 3021 and RFC 6164.
func isReservedIn(subnet netip.Prefix, addr netip.Addr) bool {
	return subnet.Bits() < addr.BitLen()-1 && addr == subnet.Masked().Addr() || addr.Is4() && wire.IsBroadcastOf(subnet, addr)
}

// Servers reads name servers, with or without ports.
func Servers(setting, text string) (servers []netip.AddrPort, err error) {
	for _, item := range splitList(text) {
		server, err := netip.ParseAddrPort(item)
		if addr, addrErr := netip.ParseAddr(strings.Trim(item, "[]")); addrErr == nil {
			server = netip.AddrPortFrom(addr, dnsPort)
		} else if err != nil || server.Port() == 0 {
			return nil, fmt.Errorf("%s: %q is not a server's IP address; give one such as 198.18.0.1 or 198.18.0.1:53", setting, item)
		}
		servers = append(servers, server)
	}
	return servers, nil
}

// MaxVLAN is the highest identifier of IEEE 802.1Q.
const MaxVLAN = 4094

// VLAN reads an identifier, or nothing, which is zero.
func VLAN(setting, text string) (uint16, error) {
	if text = strings.TrimSpace(text); text == "" {
		return 0, nil
	}
	id, err := strconv.ParseUint(text, 10, 16)
	if err != nil || id < 1 || id > MaxVLAN {
		return 0, fmt.Errorf("%s=%q is not a VLAN; give 1 to %d, or leave it unset", setting, text, MaxVLAN)
	}
	return uint16(id), nil
}
