package wire

const (
	// UDPLen is the length of a UDP header.
	UDPLen = 8
	// UDPChecksumOffset locates the checksum in it.
	UDPChecksumOffset = 6
)

// UDP is a datagram (RFC 768).
type UDP []byte

// ViewUDP checks the length field and cuts b to it.
func ViewUDP(b []byte) (UDP, bool) {
	if len(b) < UDPLen {
		return nil, false
	}
	length := UDP(b).Length()
	if length < UDPLen || length > len(b) {
		return nil, false
	}
	return b[:length], true
}

func (u UDP) SrcPort() uint16  { return be.Uint16(u) }
func (u UDP) DstPort() uint16  { return be.Uint16(u[2:]) }
func (u UDP) Length() int      { return int(be.Uint16(u[4:])) }
func (u UDP) Checksum() uint16 { return be.Uint16(u[UDPChecksumOffset:]) }
func (u UDP) Payload() []byte  { return u[UDPLen:] }

// Put writes the header of a datagram that fills u.
func (u UDP) Put(srcPort, dstPort, checksum uint16) {
	be.PutUint64(u, uint64(srcPort)<<48|uint64(dstPort)<<32|uint64(len(u))<<16|uint64(checksum))
}
