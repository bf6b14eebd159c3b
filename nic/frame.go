package nic

const (
	// HeaderLen is the length of an Ethernet header.
	HeaderLen = 14
	// MaxSuperFrame is the longest frame that a link cuts up or has joined.
	MaxSuperFrame = HeaderLen + 65535
	// MinSegmentSize and MaxSegments bound the cutting that a link may be asked for.
	MinSegmentSize = 256
	MaxSegments    = 64
)

// A Frame is a received Ethernet frame, without its frame check sequence. It
// exceeds the MTU where the device joined TCP segments, or never cut them.
type Frame struct {
	Data     []byte
	Checksum ChecksumState
}

// ChecksumState is what a link knows of a received TCP or UDP checksum.
type ChecksumState uint8

const (
	// ChecksumUnknown leaves the check to the stack.
	ChecksumUnknown ChecksumState = iota
	// ChecksumGood means that the device checked the frame, or that the frame
	// came through memory from a sender that left its checksum to offload.
	ChecksumGood
	// ChecksumMaybeUnfinished is for devices such as veth, whose frames may
	// have been left to offload with nothing to say so. The stack takes a frame
	// whose checksum is right, or is exactly the sum of its pseudo-header.
	ChecksumMaybeUnfinished
)

// Offload is the work that a staged frame leaves to the link, in the terms of
// virtio 1.2 section 5.1.6.2. The zero value leaves none. The IP header is
// always complete, and describes the whole frame.
type Offload struct {
	// ChecksumStart, if not zero, is the offset of the TCP or UDP header. The
	// link sums from there to the end of the frame.
	ChecksumStart uint16
	// ChecksumOffset locates the checksum field within that header: 16 for
	// TCP, 6 for UDP. The field holds the sum of the pseudo-header, with the
	// whole frame's length, not inverted.
	ChecksumOffset uint16
	// SegmentSize, if not zero, is the most TCP payload for one frame on the wire.
	SegmentSize uint16
	// PayloadStart is the offset of the TCP payload, if SegmentSize is set.
	PayloadStart uint16
	// MayJoin lets the link pass a UDP datagram on in one frame with its neighbours of the same flow. It is only for
	// a sender that has asked for UDP_SEGMENT, since some receivers on the same machine would not cut that frame up.
	MayJoin bool
}
