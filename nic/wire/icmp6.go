package wire

import "net/netip"

// The kinds of ICMPv6 message that Duet acts on (RFC 4443, RFC 4861, RFC 3810).
const (
	ICMPv6Unreachable      ICMPType = 1
	ICMPv6TooBig           ICMPType = 2
	ICMPv6TimeExceeded     ICMPType = 3
	ICMPv6ParameterProblem ICMPType = 4
	ICMPv6Echo             ICMPType = 128
	ICMPv6EchoReply        ICMPType = 129
	MLDQuery               ICMPType = 130
	RouterSolicitation     ICMPType = 133
	RouterAdvertisement    ICMPType = 134
	NeighbourSolicitation  ICMPType = 135
	NeighbourAdvertisement ICMPType = 136
)

// Codes of ICMPv6Unreachable.
const (
	Code6NoRoute         = 0
	Code6Prohibited      = 1
	Code6PortUnreachable = 4
	Code6FailedPolicy    = 5
	Code6RejectRoute     = 6
)

// IsError6 reports whether an ICMPv6 message quotes a packet that met trouble.
func (m ICMP) IsError6() bool { return m.Type() < ICMPv6Echo }

// ChecksumOK6 checks an ICMPv6 message.
func (m ICMP) ChecksumOK6(src, dst netip.Addr) bool {
	return Sum(m, PseudoSum(src, dst, ProtoICMPv6, len(m))) == 0xffff
}

// SetChecksum6 finishes an ICMPv6 message.
func (m ICMP) SetChecksum6(src, dst netip.Addr) {
	be.PutUint16(m[2:], PseudoSum(src, dst, ProtoICMPv6, len(m)))
	be.PutUint16(m[2:], ^Sum(m, 0))
}

// ViewQuote6 checks that the transport header of a quoted packet is there.
func ViewQuote6(p IPv6) (Quote, Protocol, bool) {
	chain, ok := p.Walk()
	quote := p.Payload()[chain.Start-IPv6Len:]
	return quote, chain.Protocol, ok && len(quote) >= 8 && chain.Fragment.Offset == 0
}
