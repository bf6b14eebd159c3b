package wire

import (
	"net/netip"

	"github.com/duet/duet/nic"
)

// An EtherType names the protocol in a frame.
type EtherType uint16

// The protocols that Duet speaks.
const (
	TypeIPv4 EtherType = 0x0800
	TypeIPv6 EtherType = 0x86dd
	TypeARP  EtherType = 0x0806
)

// Broadcast is the hardware address of every station.
var Broadcast = nic.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}

// HandBack addresses a frame that an application returns to the network server
// because it has no socket for it. It never appears on a wire.
var HandBack = nic.MAC{0x02, 'b', 'a', 'c', 'k'}

// Unadmitted is the source of a TCP segment whose flow the link cannot remember the
// host's firewall admitting. The segment may continue a connection, but must not
// open one by a SYN cookie. This address never appears on a wire.
var Unadmitted = nic.MAC{0x02, 'u', 'n', 'a', 'd', 'm'}

// IsGroup reports whether mac is a multicast or broadcast address.
func IsGroup(mac nic.MAC) bool { return mac[0]&1 != 0 }

// Ethernet is an Ethernet II frame.
type Ethernet []byte

// ViewEthernet checks that b holds a header.
func ViewEthernet(b []byte) (Ethernet, bool) { return b, len(b) >= nic.HeaderLen }

func (e Ethernet) Dst() nic.MAC    { return nic.MAC(e) }
func (e Ethernet) Src() nic.MAC    { return nic.MAC(e[6:]) }
func (e Ethernet) Type() EtherType { return EtherType(be.Uint16(e[12:])) }
func (e Ethernet) Payload() []byte { return e[nic.HeaderLen:] }

// Put writes the header.
func (e Ethernet) Put(dst, src nic.MAC, t EtherType) {
	be.PutUint16(e[12:], uint16(t))
	*(*nic.MAC)(e) = dst
	*(*nic.MAC)(e[6:]) = src
}

// ARPLen is the length of an ARP message for IPv4 over Ethernet.
const ARPLen = 28

// ARP is a decoded request or reply (RFC 826).
type ARP struct {
	Reply                bool
	SenderMAC, TargetMAC nic.MAC
	Sender, Target       netip.Addr
}

// arpPrefix is the hardware and protocol types and their lengths, and the high byte of the opcode.
const arpPrefix = "\x00\x01\x08\x00\x06\x04\x00"

const (
	arpRequest = 1
	arpReply   = 2
)

// ParseARP decodes a message for IPv4 over Ethernet.
func ParseARP(b []byte) (ARP, bool) {
	if len(b) < ARPLen || string(b[:7]) != arpPrefix || b[7] != arpRequest && b[7] != arpReply {
		return ARP{}, false
	}
	return ARP{
		Reply:     b[7] == arpReply,
		SenderMAC: nic.MAC(b[8:]), Sender: netip.AddrFrom4([4]byte(b[14:])),
		TargetMAC: nic.MAC(b[18:]), Target: netip.AddrFrom4([4]byte(b[24:])),
	}, true
}

// Put writes the message to b.
func (a ARP) Put(b []byte) {
	copy(b, arpPrefix)
	b[7] = arpRequest
	if a.Reply {
		b[7] = arpReply
	}
	*(*nic.MAC)(b[8:]), *(*[4]byte)(b[14:]) = a.SenderMAC, a.Sender.As4()
	*(*nic.MAC)(b[18:]), *(*[4]byte)(b[24:]) = a.TargetMAC, a.Target.As4()
}
