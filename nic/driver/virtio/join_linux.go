package virtio

import (
	"bytes"
	"encoding/binary"
	"sync"
	"unsafe"

	"github.com/cilium/ebpf/features"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

// cutsDatagrams reports whether the kernel takes VIRTIO_NET_HDR_GSO_UDP_L4, as it has since Linux 6.2.
var cutsDatagrams = sync.OnceValue(func() bool {
	version, err := features.LinuxVersionCode()
	return err == nil && version >= 6<<16|2<<8
})

// Continues reports whether the kernel could make a frame by cutting up a longer form of the one before it. Both must
// leave a UDP checksum at start to the link.
func Continues(before, frame []byte, start int) bool {
	headers := start + wire.UDPLen
	if len(before) < headers+nic.MinSegmentSize || len(frame) <= headers {
		return false
	}
	// These ranges have all of the headers but the lengths and checksums.
	same := func(from, to int) bool { return bytes.Equal(before[from:to], frame[from:to]) }
	switch ip := networkStart(frame); {
	case !same(start, start+4) || start < ip+wire.IPv4Len || !same(0, ip+2):
		return false
	case isIPv6(frame):
		return start == ip+wire.IPv6Len && same(ip+2, ip+4) && same(ip+6, start) && cutsDatagrams()
	default:
		return start == ip+wire.IPv4Len && same(ip+4, ip+10) && same(ip+12, start) && cutsDatagrams()
	}
}

// JoinLast moves the last of the records, which must have been filled, into the one before it if they hold consecutive
// UDP datagrams of one flow that may be joined. The kernel then handles one frame for the whole run, and cuts it up as late as it can
// (virtio 1.2 section 5.1.6.2). JoinLast reports whether it did so, and the caller then forgets the last record.
func JoinLast(space *[]byte, records []Record) bool {
	if len(records) < 2 {
		return false
	}
	run, next := &records[len(records)-2], &records[len(records)-1]
	header, frame := run.first()
	nextHeader, nextFrame := next.first()
	start := nextHeader.datagramStart()
	if start == 0 || start != header.datagramStart() || nextHeader.segmentSize() != 0 || run.Pieces()+next.Pieces() > 2 ||
		!Continues(frame, nextFrame, start) {
		return false
	}
	headers := start + wire.UDPLen
	carried, payload, segment := len(frame)-headers, nextFrame[headers:], header.segmentSize()
	if segment == 0 {
		segment = carried
	}
	// Only the last datagram of a run may be shorter than the others.
	if len(payload) > segment || carried%segment != 0 || carried/segment == nic.MaxSegments || len(frame)+len(payload) > nic.MaxSuperFrame {
		return false
	}
	at := int(uintptr(unsafe.Pointer(&frame[0])) - uintptr(unsafe.Pointer(unsafe.SliceData(*space))))
	*space = append((*space)[:at+len(frame)], payload...)
	frame = (*space)[at:]
	lengthen(frame, start, len(payload))
	header.Set(nic.Offload{
		ChecksumStart: uint16(start), ChecksumOffset: wire.UDPChecksumOffset, SegmentSize: uint16(segment), PayloadStart: uint16(headers),
	}, len(frame))
	header[gsoTypeField] = unix.VIRTIO_NET_HDR_GSO_UDP_L4
	run[0].SetLen(HeaderLen + len(frame))
	*next = Record{}
	return true
}

// lengthen corrects the headers of a UDP frame whose payload has grown by some bytes.
func lengthen(frame []byte, start, added int) {
	if packet := frame[networkStart(frame):]; isIPv6(frame) {
		wire.IPv6(packet).SetTotalLen(len(packet))
	} else {
		wire.IPv4(packet).SetTotalLen(len(packet))
	}
	udp := wire.UDP(frame[start:])
	udp.Put(udp.SrcPort(), udp.DstPort(), wire.Add(udp.Checksum(), uint16(added)))
}

// datagramStart returns the offset of the UDP header, or zero unless the frame has datagrams that may be joined.
func (h *Header) datagramStart() int {
	if binary.NativeEndian.Uint16(h[checksumOffsetField:]) != wire.UDPChecksumOffset || binary.NativeEndian.Uint16(h[linearField:]) == 0 {
		return 0
	}
	return int(binary.NativeEndian.Uint16(h[checksumStartField:]))
}

func (h *Header) segmentSize() int { return int(binary.NativeEndian.Uint16(h[segmentSizeField:])) }
