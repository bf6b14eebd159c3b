package tcp_test

import (
	"bufio"
	"encoding/binary"
	"hash/crc32"
	"io"
	"net"
	"slices"

	"github.com/duet/duet/nvme/internal/block"
	"github.com/duet/duet/nvme/internal/spec"
)

// The target frames its own PDUs, with bare numbers, so that it shares no mistake with the host.
var (
	le       = binary.LittleEndian
	crcTable = crc32.MakeTable(crc32.Castagnoli)
)

// A session is one connection to a target. Reads and writes allocate nothing once it is warm.
type session struct {
	*target
	conn                     net.Conn
	headerDigest, dataDigest bool
	controller               uint16
	admin, discovery         bool
	configuration            uint32

	in, out, scratch []byte
	command          spec.Command
	// transfers are the writes that wait for data, by TTAG.
	transfers []*transfer
}

type transfer struct {
	command       spec.Command
	data          []byte
	length, asked int
}

// must fails the test, and the connection, if the host has broken a rule.
func (s *session) must(ok bool, rule string) bool {
	if !ok {
		s.t.Errorf("the host broke a rule: %s", rule)
		_ = s.conn.Close()
	}
	return ok
}

func (s *session) serve() {
	defer s.locked(func() { delete(s.sessions, s) })
	defer s.conn.Close()
	reader := bufio.NewReader(s.conn)
	for deaf := false; ; {
		common, err := reader.Peek(8)
		if err != nil {
			return
		}
		length := int(le.Uint32(common[4:]))
		s.in = slices.Grow(s.in[:0], length)[:length]
		if _, err := io.ReadFull(reader, s.in); err != nil {
			return
		}
		// A stream with a hole in it cannot go on.
		if deaf = deaf || s.silent.Load(); !deaf {
			s.receive(s.in)
		}
	}
}

func (s *session) receive(pdu []byte) {
	switch pdu[0] {
	case 0:
		s.greet(pdu)
		return
	case 2:
		s.must(pdu[1] == 0 && pdu[2] == 24 && len(pdu) > 24 && len(pdu) <= 152, "the form of H2CTermReq")
		s.locked(func() { s.terminations = append(s.terminations, le.Uint16(pdu[8:])) })
		return
	}
	end := int(pdu[2])
	s.must(s.headerDigest == (pdu[1]&1 != 0), "HDGSTF as agreed")
	if s.headerDigest {
		s.must(le.Uint32(pdu[end:]) == crc32.Checksum(pdu[:end], crcTable), "the header digest")
		end += 4
	}
	var data []byte
	if len(pdu) > end {
		alignment := 4 * (int(s.cpda) + 1)
		s.must(int(pdu[3]) == (end+alignment-1)/alignment*alignment, "PDO follows CPDA")
		s.must(s.dataDigest == (pdu[1]&2 != 0), "DDGSTF as agreed")
		if data = pdu[pdu[3]:]; s.dataDigest {
			data = data[:len(data)-4]
			s.must(le.Uint32(pdu[len(pdu)-4:]) == crc32.Checksum(data, crcTable), "the data digest")
		}
	} else {
		s.must(pdu[3] == 0 && pdu[1]&2 == 0, "no PDO or DDGSTF without data")
	}
	if pdu[0] == 6 {
		s.receiveData(pdu, data)
	} else if s.must(pdu[0] == 4 && pdu[2] == 72, "a command capsule") {
		s.command = spec.DecodeCommand((*[64]byte)(pdu[8:]))
		s.receiveCommand(&s.command, data)
	}
}

func (s *session) greet(pdu []byte) {
	s.must(len(pdu) == 128 && pdu[2] == 128 && le.Uint16(pdu[8:]) == 0 && pdu[10] == 0, "the form of ICReq")
	answer := make([]byte, 128)
	answer[0], answer[2], answer[4], answer[10] = 1, 128, 128, s.cpda
	if !s.noDigests {
		answer[11] = pdu[11]
	}
	s.headerDigest, s.dataDigest = answer[11]&1 != 0, answer[11]&2 != 0
	le.PutUint32(answer[12:], uint32(s.maxData))
	s.send(answer)
}

func (s *session) receiveCommand(c *spec.Command, data []byte) {
	kind, length := c.Pointer[1]>>56, int(uint32(c.Pointer[1]))
	s.must(c.Flags == 0x40 && c.ID != 0xffff && c.Pointer[0] == 0, "an SGL at offset 0, and a valid ID")
	if len(data) > 0 {
		s.must(kind == 0x01 && length == len(data), "the SGL of in-capsule data")
	} else {
		s.must(kind == 0x5a, "the SGL of transport data")
	}
	switch {
	case c.Opcode == spec.OpFabrics:
		s.fabrics(c, data)
	case s.admin:
		s.administer(c, length)
	case c.Opcode&1 == 0 || len(data) > 0:
		s.must(len(data) <= s.inCapsule, "IOCCSZ")
		s.perform(c, data)
	default:
		s.must(length > s.inCapsule, "data that fits is in the capsule")
		tag := slices.IndexFunc(s.transfers, func(x *transfer) bool { return x.length == 0 })
		if tag < 0 {
			tag, s.transfers = len(s.transfers), append(s.transfers, &transfer{})
			s.must(tag < s.entries-1, "no more commands than the queue holds")
		}
		x := s.transfers[tag]
		*x = transfer{command: *c, data: x.data[:0], length: length}
		s.ask(x, uint16(tag))
	}
}

func (s *session) ask(x *transfer, tag uint16) {
	count := min(x.length-x.asked, s.piece)
	x.asked += count
	s.send(s.transferPDU(9, 0, x.command.ID, tag, x.asked-count, count, nil))
}

func (s *session) receiveData(pdu, data []byte) {
	tag := le.Uint16(pdu[10:])
	x := s.transfers[tag]
	s.must(le.Uint16(pdu[8:]) == x.command.ID && int(le.Uint32(pdu[12:])) == len(x.data), "H2CData is in order")
	s.must(int(le.Uint32(pdu[16:])) == len(data) && len(data) <= s.maxData, "DATAL and MAXH2CDATA")
	x.data = append(x.data, data...)
	s.must(len(x.data) <= x.asked && (pdu[1]&4 != 0) == (len(x.data) == x.asked), "LAST_PDU ends an R2T")
	switch len(x.data) {
	case x.length:
		x.length = 0
		s.perform(&x.command, x.data)
	case x.asked:
		s.ask(x, tag)
	}
}

// frame returns a PDU, which is valid until the next.
func (s *session) frame(kind, flags byte, fields *[16]byte, data []byte) []byte {
	offset, length := 0, 24
	if s.headerDigest {
		flags, length = flags|1, 28
	}
	if len(data) > 0 {
		offset = length + s.padding
		if length = offset + len(data); s.dataDigest {
			flags, length = flags|2, length+4
		}
	}
	b := append(le.AppendUint32(append(s.out[:0], kind, flags, 24, byte(offset)), uint32(length)), fields[:]...)
	if s.headerDigest {
		b = le.AppendUint32(b, crc32.Checksum(b, crcTable))
	}
	for len(b) < offset {
		b = append(b, 0)
	}
	if b = append(b, data...); flags&2 != 0 {
		b = le.AppendUint32(b, crc32.Checksum(data, crcTable))
	}
	s.out = b
	return b
}

// transferPDU is an R2T or a C2HData.
func (s *session) transferPDU(kind, flags byte, id, tag uint16, offset, count int, data []byte) []byte {
	var fields [16]byte
	le.PutUint16(fields[0:], id)
	le.PutUint16(fields[2:], tag)
	le.PutUint32(fields[4:], uint32(offset))
	le.PutUint32(fields[8:], uint32(count))
	return s.frame(kind, flags, &fields, data)
}

func (s *session) responsePDU(id uint16, status block.Status, result uint64) []byte {
	var fields [16]byte
	le.PutUint64(fields[:], result)
	le.PutUint16(fields[12:], id)
	le.PutUint16(fields[14:], uint16(status)<<1)
	return s.frame(5, 0, &fields, nil)
}

func (s *session) send(pdu []byte) { _, _ = s.conn.Write(pdu) }

func (s *session) respond(c *spec.Command, status block.Status, result uint64) {
	s.send(s.responsePDU(c.ID, status, result))
}

func (s *session) respondWith(c *spec.Command, data []byte) {
	for offset := 0; offset < len(data); offset += s.piece {
		piece, flags := data[offset:min(offset+s.piece, len(data))], byte(0)
		if offset+len(piece) == len(data) {
			if flags = 4; s.successFlag {
				flags |= 8
			}
		}
		s.send(s.transferPDU(7, flags, c.ID, 0, offset, len(piece), piece))
	}
	if !s.successFlag {
		s.respond(c, 0, 0)
	}
}
