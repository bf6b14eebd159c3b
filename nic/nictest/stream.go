package nictest

import (
	"bytes"
	"encoding/binary"
	"net/netip"

	"github.com/duet/duet/nic"
)

// streamMAC tells a stream's frames from whatever a kernel sends unasked.
var streamMAC = nic.MAC{0x02, 's', 't', 'r', 'e', 'a'}

// StreamFrame returns a numbered frame of at least 60 bytes, which is IPv4
// enough to be steered to addr and too broken for any stack to answer.
func StreamFrame(addr netip.Addr, number, size int) []byte {
	const etherType, destination = 12, nic.HeaderLen + 16
	frame := append(make([]byte, udpPayload, size), numbered(number, size-udpPayload)...)
	copy(frame, streamMAC[:])
	copy(frame[len(streamMAC):], streamMAC[:])
	binary.BigEndian.PutUint16(frame[etherType:], 0x0800)
	copy(frame[destination:], addr.AsSlice())
	return frame
}

// StreamNumber returns the number of a whole and unharmed [StreamFrame].
func StreamNumber(frame []byte) (number int, ok bool) {
	if len(frame) < minFrame || nic.MAC(frame) != streamMAC {
		return 0, false
	}
	number = numberOf(frame)
	return number, bytes.Equal(frame[udpPayload:], numbered(number, len(frame)-udpPayload))
}
