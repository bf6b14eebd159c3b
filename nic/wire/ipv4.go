package wire

import "net/netip"

// A Protocol is an IP protocol number.
type Protocol uint8

// The protocols that Duet speaks.
const (
	ProtoICMP   Protocol = 1
	ProtoIGMP   Protocol = 2
	ProtoTCP    Protocol = 6
	ProtoUDP    Protocol = 17
	ProtoICMPv6 Protocol = 58
)

// IPv4Len is the length of a header without options.
const IPv4Len = 20

const (
	dontFragment  = 0x4000
	moreFragments = 0x2000
	offsetMask    = 0x1fff
	defaultTTL    = 64
)

// IPv4 is the start of a packet, with at least its whole header (RFC 791).
type IPv4 []byte

// ViewIPv4 checks the header's version and lengths, but not its checksum, nor
// that the whole packet is there: an ICMP error quotes only the start of one.
func ViewIPv4(b []byte) (IPv4, bool) {
	p := IPv4(b)
	return p, len(p) >= IPv4Len && p[0]>>4 == 4 &&
		p.HeaderLen() >= IPv4Len && p.HeaderLen() <= min(len(p), p.TotalLen())
}

func (p IPv4) HeaderLen() int      { return 4 * int(p[0]&0xf) }
func (p IPv4) TotalLen() int       { return int(be.Uint16(p[2:])) }
func (p IPv4) ID() uint16          { return be.Uint16(p[4:]) }
func (p IPv4) IsFragment() bool    { return be.Uint16(p[6:])&(moreFragments|offsetMask) != 0 }
func (p IPv4) MoreFragments() bool { return be.Uint16(p[6:])&moreFragments != 0 }
func (p IPv4) FragmentOffset() int { return 8 * int(be.Uint16(p[6:])&offsetMask) }
func (p IPv4) TTL() uint8          { return p[8] }
func (p IPv4) Protocol() Protocol  { return Protocol(p[9]) }
func (p IPv4) Src() netip.Addr     { return netip.AddrFrom4([4]byte(p[12:])) }
func (p IPv4) Dst() netip.Addr     { return netip.AddrFrom4([4]byte(p[16:])) }
func (p IPv4) ChecksumOK() bool    { return Sum(p[:p.HeaderLen()], 0) == 0xffff }

// Payload returns as much of the payload as is there, without link padding.
func (p IPv4) Payload() []byte { return p[p.HeaderLen():min(len(p), p.TotalLen())] }

// OptionsOK reports whether the options are well formed and hold no source
// route, which end systems do not honour (RFC 7126 sections 4.3 and 4.4).
func (p IPv4) OptionsOK() bool {
	ok, _ := p.CheckOptions()
	return ok
}

// CheckOptions is OptionsOK, and locates an option of an impossible length if that was the fault.
func (p IPv4) CheckOptions() (ok bool, malformedAt int) {
	const looseRoute, strictRoute = 131, 137
	for options := []byte(p[IPv4Len:p.HeaderLen()]); len(options) > 0; {
		kind, _, rest, ok := nextOption(options)
		if !ok {
			return false, p.HeaderLen() - len(options)
		}
		if kind == looseRoute || kind == strictRoute {
			return false, 0
		}
		options = rest
	}
	return true, 0
}

// Put writes a header without options for a packet of totalLen bytes. It may
// not be fragmented, so it needs no identifier (RFC 6864 section 4.1).
func (p IPv4) Put(src, dst netip.Addr, proto Protocol, totalLen int) {
	from, to := src.As4(), dst.As4()
	first := 0x4500<<16 | uint32(totalLen)
	third := defaultTTL<<24 | uint32(proto)<<16
	sum := fold(uint64(first) + dontFragment + uint64(third) + uint64(be.Uint32(from[:])) + uint64(be.Uint32(to[:])))
	*(*[4]byte)(p[16:]) = to
	*(*[4]byte)(p[12:]) = from
	be.PutUint32(p[8:], third|uint32(^sum))
	be.PutUint32(p[4:], dontFragment)
	be.PutUint32(p, first)
}

// SetTotalLen changes the packet's length.
func (p IPv4) SetTotalLen(length int) {
	be.PutUint16(p[2:], uint16(length))
	p.setChecksum()
}

// SetTTL replaces the 64 that Put writes.
func (p IPv4) SetTTL(ttl uint8) {
	p[8] = ttl
	p.setChecksum()
}

// TOS returns the octet that holds the DSCP and ECN fields.
func (p IPv4) TOS() uint8 { return p[1] }

// SetTOS replaces that octet.
func (p IPv4) SetTOS(tos uint8) {
	p[1] = tos
	p.setChecksum()
}

// SetFragment makes the packet a fragment, which routers may cut up further.
func (p IPv4) SetFragment(f Fragment) {
	field := f.ID<<16 | uint32(f.Offset/8)
	if f.More {
		field |= moreFragments
	}
	be.PutUint32(p[4:], field)
	p.setChecksum()
}

func (p IPv4) setChecksum() {
	be.PutUint16(p[10:], 0)
	be.PutUint16(p[10:], ^Sum(p[:p.HeaderLen()], 0))
}

// The ECN field (RFC 3168 section 5).
const (
	ecnCapable   = 2
	ecnCongested = 3
)

// Congested reports whether a router has marked the packet.
func (p IPv4) Congested() bool { return p[1]&ecnCongested == ecnCongested }

// SetECNCapable lets routers mark a packet that Put has written, instead of dropping it.
func (p IPv4) SetECNCapable() {
	p[1] = ecnCapable
	be.PutUint16(p[10:], ^fold(uint64(^be.Uint16(p[10:]))+ecnCapable))
}

// SetCongested marks the packet as a router would.
func (p IPv4) SetCongested() {
	p[1] |= ecnCongested
	p.setChecksum()
}

const (
	optionEnd = 0
	optionNOP = 1
)

// nextOption splits off the first of some IPv4 or TCP options, which share a format.
func nextOption(b []byte) (kind byte, value, rest []byte, ok bool) {
	switch {
	case b[0] == optionEnd:
		return optionEnd, nil, nil, true
	case b[0] == optionNOP:
		return optionNOP, nil, b[1:], true
	case len(b) < 2 || b[1] < 2 || int(b[1]) > len(b):
		return 0, nil, nil, false
	}
	return b[0], b[2:b[1]], b[b[1]:], true
}
