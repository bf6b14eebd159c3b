package tcp

import (
	"github.com/duet/duet/internal/system/fifo"
	"github.com/duet/duet/nvme/internal/spec"
)

const (
	// maxTransfer bounds a command's data, and so a PDU, the send buffer, and
	// the time for which a stream's lock is held.
	maxTransfer = 256 << 10
	// writeSize is the length after which no PDU joins a write.
	writeSize = 256 << 10

	// A command ID is a slot and, above it, a count of the slot's uses, so that
	// a repeated answer does not end the slot's next command.
	slotBits = 10
	// maxSlots keeps the reserved ID 0xffff out of use.
	maxSlots = 1<<slotBits - 1
)

// The last byte of an SGL descriptor.
const (
	sglInCapsule = 0x01
	sglTransport = 0x5a
)

// A request is a command on its way. A stream has it from start until done is called.
type request struct {
	entry spec.Command
	// One of these may be set.
	send, receive []byte
	// done is called with answer set.
	done   func()
	answer spec.Completion

	// sent says that the target may have seen the command.
	sent bool
	// moved counts the bytes of data sent or received.
	moved int
	// granted is where the data that the target has asked for ends, and tag is that R2T's.
	granted int
	tag     uint16

	// breaks counts the connections that the request may have broken, and fault is the last such break.
	breaks int
	fault  error
}

type slot struct {
	request *request
	id      uint16
}

// A stream is the protocol of one connection after ICResp. It does no I/O.
type stream struct {
	format
	// inCapsule is the most data that goes out with its command.
	inCapsule int

	slots []slot
	free  []uint16 // indexes of slots
	// unsent is bounded by the requests that its owner has.
	unsent fifo.Queue[*request]
	// asked has the IDs of commands with an R2T to answer, each at most once.
	asked fifo.Queue[uint16]

	receiver
}

func newStream(f format, slots, inCapsule int) *stream {
	s := &stream{format: f, inCapsule: inCapsule, slots: make([]slot, slots)}
	for i := slots - 1; i >= 0; i-- {
		s.slots[i].id = uint16(i)
		s.free = append(s.free, uint16(i))
	}
	s.expectPDU()
	return s
}

func (s *stream) start(r *request) {
	r.sent, r.moved, r.granted = false, 0, 0
	s.unsent.Push(r)
}

// find returns the open command with an ID, or nil.
func (s *stream) find(id uint16) *request {
	if i := int(id & maxSlots); i < len(s.slots) && s.slots[i].id == id {
		return s.slots[i].request
	}
	return nil
}

func (s *stream) finish(r *request, answer spec.Completion) {
	index := r.entry.ID & maxSlots
	s.slots[index].request = nil
	s.free = append(s.free, index)
	r.answer = answer
	r.done()
}

func (s *stream) hasOutput() bool {
	return s.asked.Len() > 0 || s.unsent.Len() > 0 && len(s.free) > 0
}

// output appends the PDUs that are due.
func (s *stream) output(out []byte) []byte {
	for len(out) < writeSize && s.hasOutput() {
		if s.asked.Len() == 0 {
			out = s.appendCommand(out, s.unsent.Pop())
		} else if r := s.find(s.asked.Pop()); r != nil { // or it has failed meanwhile
			out = s.appendData(out, r)
		}
	}
	return out
}

func (s *stream) appendCommand(out []byte, r *request) []byte {
	last := len(s.free) - 1
	slot := &s.slots[s.free[last]]
	s.free = s.free[:last]
	slot.request = r
	slot.id += 1 << slotBits

	// Data that fits must go in the capsule: when Linux refuses such a write, it skips that many bytes.
	kind := uint64(sglTransport)
	if len(r.send) > 0 && len(r.send) <= s.inCapsule {
		kind, r.moved, r.granted = sglInCapsule, len(r.send), len(r.send)
	}
	r.sent = true
	r.entry.ID, r.entry.Flags = slot.id, spec.UseSGL
	r.entry.Pointer = [2]uint64{0, kind<<56 | uint64(len(r.send)+len(r.receive))}
	var fields [spec.CommandSize]byte
	r.entry.Encode(fields[:])
	return s.appendPDU(out, pduCommand, 0, fields[:], r.send[:r.moved])
}

// appendData answers r's R2T, in one PDU unless MAXH2CDATA forbids it.
func (s *stream) appendData(out []byte, r *request) []byte {
	for r.moved < r.granted {
		count, flags := r.granted-r.moved, uint8(flagLast)
		if count > s.maxData {
			count, flags = s.maxData, 0
		}
		var header [headerLen]byte
		le.PutUint16(header[atCommandID:], r.entry.ID)
		le.PutUint16(header[atTag:], r.tag)
		le.PutUint32(header[atOffset:], uint32(r.moved))
		le.PutUint32(header[atCount:], uint32(count))
		out = s.appendPDU(out, pduHostData, flags, header[commonLen:], r.send[r.moved:][:count])
		r.moved += count
	}
	return out
}
