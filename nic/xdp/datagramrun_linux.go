package xdp

import (
	"encoding/binary"
	"slices"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver/virtio"
	"github.com/duet/duet/nic/wire"
)

// A ringDatagram is a UDP frame that has been staged on the tx ring, and may be joined.
type ringDatagram struct {
	frame     []byte // nil if there is none
	offload   nic.Offload
	pseudoSum uint16 // what the checksum field held before it was finished
}

// A datagramRun watches the end of the tx ring for two consecutive datagrams of one flow. They, and those that
// follow, are cheaper on the packet socket, where they are joined. A lone datagram is cheaper on the ring.
type datagramRun struct{ previous, last ringDatagram }

// stagedOnRing notes the frame that the user is about to fill.
func (r *datagramRun) stagedOnRing(frame []byte, offload nic.Offload) {
	r.previous, r.last = r.last, ringDatagram{}
	if offload.MayJoin {
		r.last = ringDatagram{frame: frame, offload: offload}
	}
}

// moveRunToBulk moves the last two frames from the ring to the packet socket if they begin a run, and reports whether it did.
func (q *queue) moveRunToBulk() bool {
	previous, last := &q.run.previous, &q.run.last
	if last.frame == nil || q.unsplit != 0 {
		*last = ringDatagram{}
		return false
	}
	start := int(last.offload.ChecksumStart)
	last.pseudoSum = wire.UDP(last.frame[start:]).Checksum()
	if previous.offload != last.offload || len(last.frame) > len(previous.frame) || !virtio.Continues(previous.frame, last.frame, start) {
		return false
	}
	binary.BigEndian.PutUint16(previous.frame[start+wire.UDPChecksumOffset:], previous.pseudoSum)
	pair := [...]ringDatagram{*previous, *last}
	for _, d := range slices.Backward(pair[:]) {
		q.unstage(d.frame)
	}
	for _, d := range pair {
		copy(q.bulk.stage(len(d.frame), nil, d.offload), d.frame)
	}
	return true
}
