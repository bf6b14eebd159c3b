package virtio

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

// HeaderLen is the length of struct virtio_net_hdr without num_buffers.
const HeaderLen = 10

// A Header precedes each frame, in the machine's byte order (virtio 1.2 section 5.1.6).
type Header [HeaderLen]byte

const (
	flagsField          = 0
	gsoTypeField        = 1
	linearField         = 2
	segmentSizeField    = 4
	checksumStartField  = 6
	checksumOffsetField = 8
)

// Set asks for an offload of a frame of the given size.
func (h *Header) Set(o nic.Offload, size int) {
	*h = Header{}
	if o.ChecksumStart != 0 {
		h[flagsField] = unix.VIRTIO_NET_HDR_F_NEEDS_CSUM
		binary.NativeEndian.PutUint16(h[checksumStartField:], o.ChecksumStart)
		binary.NativeEndian.PutUint16(h[checksumOffsetField:], o.ChecksumOffset)
	}
	if o.MayJoin { // to the kernel this is only a hint, and [JoinLast] looks for it
		binary.NativeEndian.PutUint16(h[linearField:], o.ChecksumStart+wire.UDPLen)
	}
	if o.SegmentSize != 0 {
		h[gsoTypeField] = unix.VIRTIO_NET_HDR_GSO_TCPV4 // until [Record.Finish] has seen the frame
		binary.NativeEndian.PutUint16(h[linearField:], linearPart(size, o.PayloadStart))
		binary.NativeEndian.PutUint16(h[segmentSizeField:], o.SegmentSize)
	}
}

// linearPart is hdr_len, which must cover the headers. Linux puts that much in
// the skb itself and the rest in whole pages, which it may have to zero, so a
// short remainder goes with the headers and saves a page.
func linearPart(size int, headers uint16) uint16 {
	const page = 4096
	if remainder := uint16(size % page); remainder <= page/2 {
		return max(remainder, headers)
	}
	return headers
}

// DatagramSize returns the length of each payload in a received UDP super-frame, or zero for any other frame.
func (h *Header) DatagramSize() int {
	if h[gsoTypeField] != unix.VIRTIO_NET_HDR_GSO_UDP_L4 {
		return 0
	}
	return int(binary.NativeEndian.Uint16(h[segmentSizeField:]))
}

// ChecksumState returns what the kernel says of a received frame.
func (h *Header) ChecksumState() nic.ChecksumState {
	if h[flagsField]&(unix.VIRTIO_NET_HDR_F_NEEDS_CSUM|unix.VIRTIO_NET_HDR_F_DATA_VALID) != 0 {
		return nic.ChecksumGood
	}
	return nic.ChecksumUnknown
}
