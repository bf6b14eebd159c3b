package wire

const (
	// TCPLen is the length of a TCP header without options.
	TCPLen = 20
	// TCPChecksumOffset locates the checksum in it.
	TCPChecksumOffset = 16
	// TimestampLen is the room that the timestamp option takes, with padding.
	TimestampLen = 12
	// SACKOverhead is the room that the SACK option takes beside its blocks, with padding.
	SACKOverhead = 4
	// SACKBlockLen is the length of one block.
	SACKBlockLen = 8
	// MaxSACKBlocks is how many fit a header without timestamps.
	MaxSACKBlocks = 4
)

// Flags are TCP's control bits.
type Flags uint8

// The control bits (RFC 9293 section 3.1).
const (
	FIN Flags = 1 << iota
	SYN
	RST
	PSH
	ACK
	_
	ECE
	CWR
)

// Has reports whether any of the given bits is set.
func (f Flags) Has(bits Flags) bool { return f&bits != 0 }

// TCP is the start of a segment, with at least its whole header.
type TCP []byte

// ViewTCP checks the header's length.
func ViewTCP(b []byte) (TCP, bool) {
	t := TCP(b)
	return t, len(t) >= TCPLen && t.HeaderLen() >= TCPLen && t.HeaderLen() <= len(t)
}

func (t TCP) SrcPort() uint16  { return be.Uint16(t) }
func (t TCP) DstPort() uint16  { return be.Uint16(t[2:]) }
func (t TCP) Seq() uint32      { return be.Uint32(t[4:]) }
func (t TCP) Ack() uint32      { return be.Uint32(t[8:]) }
func (t TCP) HeaderLen() int   { return 4 * int(t[12]>>4) }
func (t TCP) Flags() Flags     { return Flags(t[13]) }
func (t TCP) Window() uint16   { return be.Uint16(t[14:]) }
func (t TCP) Checksum() uint16 { return be.Uint16(t[TCPChecksumOffset:]) }
func (t TCP) Payload() []byte  { return t[t.HeaderLen():] }

// SACK is the blocks of a SACK option (RFC 2018 section 3).
type SACK []byte

// Len returns the number of blocks.
func (s SACK) Len() int { return len(s) / SACKBlockLen }

// Block returns the first number of a block, and the one after its last.
func (s SACK) Block(i int) (start, end uint32) {
	return be.Uint32(s[i*SACKBlockLen:]), be.Uint32(s[i*SACKBlockLen+4:])
}

// Append adds a block.
func (s SACK) Append(start, end uint32) SACK { return be.AppendUint32(be.AppendUint32(s, start), end) }

// TCPOptions are the options that Duet knows.
type TCPOptions struct {
	TSVal, TSEcr  uint32
	MSS           uint16 // zero if absent
	Scale         uint8
	HasScale      bool
	HasTimestamp  bool
	SACKPermitted bool
	SACK          SACK
}

const (
	optionMSS           = 2
	optionScale         = 3
	optionSACKPermitted = 4
	optionSACK          = 5
	optionTimestamp     = 8

	// paddedTimestamp starts the layout that nearly all segments use (RFC 7323 appendix A).
	paddedTimestamp = optionNOP<<24 | optionNOP<<16 | optionTimestamp<<8 | 10
)

// Options decodes the options. Like Linux, it skips one of the wrong length,
// and keeps those before a malformed one.
func (t TCP) Options() (o TCPOptions) {
	b := []byte(t[TCPLen:t.HeaderLen()])
	if len(b) == TimestampLen && be.Uint32(b) == paddedTimestamp {
		return TCPOptions{HasTimestamp: true, TSVal: be.Uint32(b[4:]), TSEcr: be.Uint32(b[8:])}
	}
	for len(b) > 0 {
		kind, value, rest, _ := nextOption(b)
		switch {
		case kind == optionMSS && len(value) == 2:
			o.MSS = be.Uint16(value)
		case kind == optionScale && len(value) == 1:
			o.HasScale, o.Scale = true, value[0]
		case kind == optionSACKPermitted && len(value) == 0:
			o.SACKPermitted = true
		case kind == optionSACK && len(value) > 0 && len(value)%SACKBlockLen == 0:
			o.SACK = value
		case kind == optionTimestamp && len(value) == 8:
			o.HasTimestamp, o.TSVal, o.TSEcr = true, be.Uint32(value), be.Uint32(value[4:])
		}
		b = rest
	}
	return o
}

// A TCPHeader is a header to be written.
type TCPHeader struct {
	SrcPort, DstPort uint16
	Seq, Ack         uint32
	Flags            Flags
	Window           uint16
	TCPOptions
}

// Len returns the length of the header with its options.
func (h *TCPHeader) Len() int {
	n := TCPLen
	if h.HasTimestamp {
		n += TimestampLen
	}
	if h.MSS != 0 {
		n += 4
	}
	if h.HasScale {
		n += 4
	}
	if h.SACKPermitted {
		n += 4
	}
	if len(h.SACK) > 0 {
		n += SACKOverhead + len(h.SACK)
	}
	return n
}

// Put writes the header to b.
func (h *TCPHeader) Put(b []byte, checksum uint16) {
	be.PutUint32(b[16:], uint32(checksum)<<16)
	be.PutUint32(b, uint32(h.SrcPort)<<16|uint32(h.DstPort))
	be.PutUint32(b[4:], h.Seq)
	be.PutUint32(b[8:], h.Ack)
	be.PutUint32(b[12:], uint32(h.Len()/4)<<28|uint32(h.Flags)<<16|uint32(h.Window))
	b = b[TCPLen:]
	if h.HasTimestamp {
		be.PutUint32(b, paddedTimestamp)
		be.PutUint64(b[4:], uint64(h.TSVal)<<32|uint64(h.TSEcr))
		b = b[TimestampLen:]
	}
	if h.MSS != 0 {
		be.PutUint32(b, optionMSS<<24|4<<16|uint32(h.MSS))
		b = b[4:]
	}
	if h.HasScale {
		be.PutUint32(b, optionNOP<<24|optionScale<<16|3<<8|uint32(h.Scale))
		b = b[4:]
	}
	if h.SACKPermitted {
		be.PutUint32(b, optionNOP<<24|optionNOP<<16|optionSACKPermitted<<8|2)
		b = b[4:]
	}
	if len(h.SACK) > 0 {
		be.PutUint32(b, optionNOP<<24|optionNOP<<16|optionSACK<<8|uint32(2+len(h.SACK)))
		copy(b[SACKOverhead:], h.SACK)
	}
}
