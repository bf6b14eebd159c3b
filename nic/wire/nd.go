package wire

import (
	"net/netip"

	"github.com/duet/duet/nic"
)

// NDHopLimit shows that no router has forwarded a message (RFC 4861 section 3.1).
const NDHopLimit = 255

// ND is a neighbour solicitation or advertisement (RFC 4861 sections 4.3 and
// 4.4). Append also writes a router solicitation, which has no target.
type ND struct {
	Type   ICMPType
	Target netip.Addr
	// MAC is the sender's in a solicitation, the target's in an advertisement, and zero if absent.
	MAC                         nic.MAC
	Router, Solicited, Override bool
}

const (
	ndLen = ICMPLen + 16

	flagRouter    = 0x80
	flagSolicited = 0x40
	flagOverride  = 0x20

	optionSourceMAC = 1
	optionTargetMAC = 2
)

// HasMAC reports whether the message has a link-layer address option.
func (n ND) HasMAC() bool { return n.MAC != nic.MAC{} }

func (n ND) macOption() byte {
	if n.Type == NeighbourAdvertisement {
		return optionTargetMAC
	}
	return optionSourceMAC
}

// ParseND decodes a neighbour solicitation or advertisement, with those checks
// of sections 7.1.1 and 7.1.2 that need no more than the message.
func ParseND(m ICMP) (ND, bool) {
	if len(m) < ndLen || m.Code() != 0 || m.Type() != NeighbourSolicitation && m.Type() != NeighbourAdvertisement {
		return ND{}, false
	}
	n := ND{Type: m.Type(), Target: netip.AddrFrom16([16]byte(m[ICMPLen:]))}
	if n.Type == NeighbourAdvertisement {
		n.Router, n.Solicited, n.Override = m[4]&flagRouter != 0, m[4]&flagSolicited != 0, m[4]&flagOverride != 0
	}
	ok := eachNDOption(m[ndLen:], func(option []byte) {
		if option[0] == n.macOption() && len(option) == 8 {
			n.MAC = nic.MAC(option[2:])
		}
	})
	return n, ok && !n.Target.IsMulticast() && !n.Target.Is4In6() && !IsGroup(n.MAC)
}

// SuitsAddresses makes the checks of those sections that concern the packet's addresses.
func (n ND) SuitsAddresses(src, dst netip.Addr) bool {
	if n.Type == NeighbourAdvertisement {
		return !n.Solicited || !dst.IsMulticast()
	}
	return !src.IsUnspecified() || IsSolicitedNode(dst) && !n.HasMAC()
}

// eachNDOption hands over whole options, each of at least eight bytes, and reports whether all are well formed.
func eachNDOption(b []byte, take func(option []byte)) bool {
	for len(b) > 0 {
		if len(b) < 8 || b[1] == 0 || 8*int(b[1]) > len(b) {
			return false
		}
		length := 8 * int(b[1])
		take(b[:length])
		b = b[length:]
	}
	return true
}

// Append adds the message to b, without its checksum.
func (n ND) Append(b []byte) ICMP {
	var flags byte
	if n.Router {
		flags |= flagRouter
	}
	if n.Solicited {
		flags |= flagSolicited
	}
	if n.Override {
		flags |= flagOverride
	}
	b = append(append(b, byte(n.Type), 0, 0, 0, flags, 0, 0, 0), n.Target.AsSlice()...)
	if n.HasMAC() {
		b = append(append(b, n.macOption(), 1), n.MAC[:]...)
	}
	return b
}
