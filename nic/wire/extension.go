package wire

// The extension headers that an end system processes (RFC 8200 section 4).
const (
	ProtoHopByHop    Protocol = 0
	ProtoRouting     Protocol = 43
	ProtoFragment    Protocol = 44
	ProtoNone        Protocol = 59
	ProtoDestination Protocol = 60
)

// FragmentLen is the length of a fragment header.
const FragmentLen = 8

// Bounds on the work that one packet can cause (RFC 8504 section 5.3).
const (
	maxExtensions = 8
	maxOptions    = 16 // in each header, padding included
)

// Codes of ICMPv6ParameterProblem.
const (
	CodeBadField      = 0
	CodeUnknownHeader = 1
	CodeUnknownOption = 2
)

// A Chain is what a packet's extension headers come to.
type Chain struct {
	// Protocol names what begins at Start in the packet, and NamedAt locates the field that says so.
	Protocol       Protocol
	Start, NamedAt int
	// RouterAlert is the option that MLD messages carry (RFC 2711).
	RouterAlert bool
	// Fragmented says that there is a fragment header, even if the packet is whole (RFC 6946).
	Fragmented bool
	// Fragment is set if the packet is not whole. Start is then just past the fragment header.
	Fragment Fragment
	// Problem is what to tell the sender of a packet that was refused.
	Problem Problem
}

// A Fragment is the place of a packet's data in a larger one.
type Fragment struct {
	ID     uint32
	Offset int
	More   bool
}

// IsFragment reports whether the packet is part of a larger one.
func (c *Chain) IsFragment() bool { return c.Fragment.More || c.Fragment.Offset != 0 }

// A Problem is the content of an ICMPv6 parameter problem.
type Problem struct {
	Pointer      int // zero if the sender is not to be told
	Code         uint8
	EvenForGroup bool
}

// Walk follows the extension headers, as far as the upper layer or the data of
// a fragment. It reports false if the packet must be discarded.
func (p IPv6) Walk() (c Chain, ok bool) {
	p = p[:min(len(p), p.TotalLen())]
	c = Chain{Protocol: p.NextHeader(), Start: IPv6Len, NamedAt: nextHeaderAt}
	for count := 0; c.Protocol.isExtension() && !c.IsFragment(); count++ {
		header, length := p[c.Start:], FragmentLen
		if len(header) < length || count == maxExtensions {
			return c, false
		}
		if c.Protocol != ProtoFragment {
			length += 8 * int(header[1])
		}
		if len(header) < length || !c.take(header[:length]) {
			return c, false
		}
		c.Protocol, c.NamedAt, c.Start = Protocol(header[0]), c.Start, c.Start+length
	}
	return c, true
}

func (p Protocol) isExtension() bool {
	return p == ProtoHopByHop || p == ProtoRouting || p == ProtoFragment || p == ProtoDestination
}

func (c *Chain) take(header []byte) bool {
	switch {
	case c.Protocol == ProtoFragment:
		field := be.Uint16(header[2:])
		if c.Fragmented {
			return false
		}
		c.Fragmented, c.Fragment = true, Fragment{ID: be.Uint32(header[4:]), Offset: int(field &^ 7), More: field&1 != 0}
	case c.Protocol == ProtoRouting:
		if segmentsLeft := header[3]; segmentsLeft != 0 { // section 4.4; RFC 5095
			c.Problem = Problem{Code: CodeBadField, Pointer: c.Start + 2}
			return false
		}
	case c.Protocol == ProtoHopByHop && c.Start != IPv6Len:
		c.Problem = Problem{Code: CodeUnknownHeader, Pointer: c.NamedAt}
		return false
	default:
		return c.takeOptions(header)
	}
	return true
}

const (
	optionPad1        = 0
	optionRouterAlert = 5
)

// takeOptions follows section 4.2: the top two bits of an unknown option say what to do.
func (c *Chain) takeOptions(header []byte) bool {
	const skip, discard, alwaysTell = 0, 1, 2
	for at, count := 2, 0; at < len(header); count++ {
		kind := header[at]
		switch action := kind >> 6; {
		case count == maxOptions:
			return false
		case kind == optionPad1:
			at++
		case at+2 > len(header) || at+2+int(header[at+1]) > len(header) || action == discard:
			return false
		case action == skip:
			c.RouterAlert = c.RouterAlert || kind == optionRouterAlert && c.Protocol == ProtoHopByHop
			at += 2 + int(header[at+1])
		default:
			c.Problem = Problem{Code: CodeUnknownOption, Pointer: c.Start + at, EvenForGroup: action == alwaysTell}
			return false
		}
	}
	return true
}

// Put writes a fragment header.
func (f Fragment) Put(b []byte, next Protocol) {
	field := uint64(f.Offset)
	if f.More {
		field |= 1
	}
	be.PutUint64(b, uint64(next)<<56|field<<32|uint64(f.ID))
}
