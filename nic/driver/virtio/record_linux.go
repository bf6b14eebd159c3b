package virtio

import (
	"encoding/binary"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver/vlan"
)

// MaxRecord is the length of the longest header and frame.
const MaxRecord = HeaderLen + vlan.TagLen + nic.MaxSuperFrame

// A Record is a header and a frame as writev takes them. The frame may end in a piece of its own.
type Record [2]unix.Iovec

// Pieces returns how many of the record's vectors are in use.
func (r *Record) Pieces() int { return 1 + min(int(r[1].Len), 1) }

// Append starts a record in the spare capacity of space, and returns the room
// for the size bytes that come before tail. That is nil if the frame does not
// fit, or would be longer than longest.
func Append(space *[]byte, longest, size int, tail []byte, offload nic.Offload) (r Record, head []byte) {
	start := len(*space)
	end := start + HeaderLen + size
	if size < nic.HeaderLen || size > longest-len(tail) || end+len(tail) > cap(*space) {
		return r, nil
	}
	*space = (*space)[:end+len(tail)] // the tail counts, so that a batch takes no longer to send
	first := (*space)[start:end:end]
	(*Header)(first).Set(offload, size+len(tail))
	r[0].Base = &first[0]
	r[0].SetLen(len(first))
	if len(tail) > 0 {
		r[1].Base = &tail[0]
		r[1].SetLen(len(tail))
	}
	return r, first[HeaderLen:]
}

// first returns the header, and the frame without its tail.
func (r *Record) first() (*Header, []byte) {
	piece := unsafe.Slice(r[0].Base, r[0].Len)
	return (*Header)(piece), piece[HeaderLen:]
}

// Finish completes the header, once the frame has been filled.
func (r *Record) Finish() {
	if header, frame := r.first(); header[gsoTypeField] == unix.VIRTIO_NET_HDR_GSO_TCPV4 && isIPv6(frame) {
		header[gsoTypeField] = unix.VIRTIO_NET_HDR_GSO_TCPV6
	}
}

// networkStart returns the offset of a frame's IP header.
func networkStart(frame []byte) int {
	if binary.BigEndian.Uint16(frame[nic.HeaderLen-2:]) == unix.ETH_P_8021Q && len(frame) >= nic.HeaderLen+vlan.TagLen {
		return nic.HeaderLen + vlan.TagLen
	}
	return nic.HeaderLen
}

func isIPv6(frame []byte) bool {
	return binary.BigEndian.Uint16(frame[networkStart(frame)-2:]) == unix.ETH_P_IPV6
}
