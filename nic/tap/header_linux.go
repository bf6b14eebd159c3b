package tap

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
)

// headerLen is the length of struct virtio_net_hdr without num_buffers.
const headerLen = 10

// A header precedes each frame, in the host's byte order (virtio 1.2 section 5.1.6).
type header [headerLen]byte

const (
	flagsField          = 0
	gsoTypeField        = 1
	payloadStartField   = 2
	segmentSizeField    = 4
	checksumStartField  = 6
	checksumOffsetField = 8
)

func (h *header) set(o nic.Offload) {
	*h = header{}
	if o.ChecksumStart != 0 {
		h[flagsField] = unix.VIRTIO_NET_HDR_F_NEEDS_CSUM
		binary.NativeEndian.PutUint16(h[checksumStartField:], o.ChecksumStart)
		binary.NativeEndian.PutUint16(h[checksumOffsetField:], o.ChecksumOffset)
	}
	if o.SegmentSize != 0 {
		h[gsoTypeField] = unix.VIRTIO_NET_HDR_GSO_TCPV4
		binary.NativeEndian.PutUint16(h[payloadStartField:], o.PayloadStart)
		binary.NativeEndian.PutUint16(h[segmentSizeField:], o.SegmentSize)
	}
}

func (h *header) checksumState() nic.ChecksumState {
	if h[flagsField]&(unix.VIRTIO_NET_HDR_F_NEEDS_CSUM|unix.VIRTIO_NET_HDR_F_DATA_VALID) != 0 {
		return nic.ChecksumGood
	}
	return nic.ChecksumUnknown
}
