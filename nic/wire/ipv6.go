package wire

import "net/netip"

// IPv6Len is the length of the fixed header.
const IPv6Len = 40

// IPv6 is the start of a packet, with at least its fixed header (RFC 8200).
type IPv6 []byte

// ViewIPv6 checks the version, but not that the whole packet is there: an ICMP
// error quotes only the start of one.
func ViewIPv6(b []byte) (IPv6, bool) { return b, len(b) >= IPv6Len && b[0]>>4 == 6 }

func (p IPv6) TotalLen() int        { return IPv6Len + int(be.Uint16(p[4:])) }
func (p IPv6) NextHeader() Protocol { return Protocol(p[nextHeaderAt]) }
func (p IPv6) HopLimit() uint8      { return p[7] }
func (p IPv6) Src() netip.Addr      { return netip.AddrFrom16([16]byte(p[8:])) }
func (p IPv6) Dst() netip.Addr      { return netip.AddrFrom16([16]byte(p[24:])) }

const nextHeaderAt = 6

// Payload returns as much as is there of what follows the fixed header, without link padding.
func (p IPv6) Payload() []byte { return p[IPv6Len:min(len(p), p.TotalLen())] }

// Put writes the fixed header of a packet of totalLen bytes, which includes the header.
func (p IPv6) Put(src, dst netip.Addr, next Protocol, totalLen int) {
	*(*[16]byte)(p[24:]) = dst.As16()
	*(*[16]byte)(p[8:]) = src.As16()
	be.PutUint64(p, 6<<60|uint64(totalLen-IPv6Len)<<16|uint64(next)<<8|defaultTTL)
}

// SetTotalLen changes the packet's length, which includes the header.
func (p IPv6) SetTotalLen(length int) { be.PutUint16(p[4:], uint16(length-IPv6Len)) }

// SetHopLimit replaces the 64 that Put writes.
func (p IPv6) SetHopLimit(hops uint8) { p[7] = hops }

// TrafficClass returns the octet that holds the DSCP and ECN fields.
func (p IPv6) TrafficClass() uint8 { return p[0]<<4 | p[1]>>4 }

// SetTrafficClass replaces that octet.
func (p IPv6) SetTrafficClass(class uint8) { p[0], p[1] = p[0]&0xf0|class>>4, class<<4|p[1]&0x0f }

// Congested reports whether a router has marked the packet.
func (p IPv6) Congested() bool { return p[1]>>4&ecnCongested == ecnCongested }

// SetECNCapable lets routers mark a packet that Put has written, instead of dropping it.
func (p IPv6) SetECNCapable() { p[1] |= ecnCapable << 4 }

// SetCongested marks the packet as a router would.
func (p IPv6) SetCongested() { p[1] |= ecnCongested << 4 }
