package wire

// ICMPLen is the length of an ICMP header.
const ICMPLen = 8

// An ICMPType is the kind of a message (RFC 792).
type ICMPType uint8

// The kinds that Duet acts on.
const (
	ICMPEchoReply        ICMPType = 0
	ICMPUnreachable      ICMPType = 3
	ICMPEcho             ICMPType = 8
	ICMPTimeExceeded     ICMPType = 11
	ICMPParameterProblem ICMPType = 12
)

// Codes of ICMPUnreachable.
const (
	CodeNetUnreachable      = 0
	CodeProtocolUnreachable = 2
	CodePortUnreachable     = 3
	CodeFragmentationNeeded = 4
)

// ICMP is a message.
type ICMP []byte

// ViewICMP checks that b holds a header.
func ViewICMP(b []byte) (ICMP, bool) { return b, len(b) >= ICMPLen }

func (m ICMP) Type() ICMPType  { return ICMPType(m[0]) }
func (m ICMP) Code() uint8     { return m[1] }
func (m ICMP) Rest() uint32    { return be.Uint32(m[4:]) }
func (m ICMP) NextHopMTU() int { return int(be.Uint16(m[6:])) }
func (m ICMP) Payload() []byte { return m[ICMPLen:] }

// IsError reports whether the message quotes a packet that met trouble.
func (m ICMP) IsError() bool {
	return m.Type() == ICMPUnreachable || m.Type() == ICMPTimeExceeded || m.Type() == ICMPParameterProblem
}

// Put writes a whole message, which must fill m.
func (m ICMP) Put(t ICMPType, code uint8, rest uint32, payload []byte) {
	be.PutUint32(m, uint32(t)<<24|uint32(code)<<16)
	be.PutUint32(m[4:], rest)
	copy(m[ICMPLen:], payload)
	be.PutUint16(m[2:], ^Sum(m, 0))
}

// A Quote is the first eight bytes of a TCP or UDP header, which is all that
// an error is sure to hold.
type Quote []byte

// ViewQuote checks that the transport header of a quoted packet is there.
func ViewQuote(p IPv4) (Quote, bool) {
	return p.Payload(), len(p.Payload()) >= 8 && p.FragmentOffset() == 0
}

func (q Quote) SrcPort() uint16 { return be.Uint16(q) }
func (q Quote) DstPort() uint16 { return be.Uint16(q[2:]) }
func (q Quote) Seq() uint32     { return be.Uint32(q[4:]) }
