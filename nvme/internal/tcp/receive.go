package tcp

import (
	"errors"
	"hash/crc32"

	"github.com/duet/duet/nvme/internal/spec"
)

// A part is one of the consecutive sections of a PDU.
type part uint8

const (
	partCommon part = iota
	partHeader      // the rest of it, and its digest
	partPadding
	partData
	partDataDigest
)

var errDataDigest = errors.New("data from the target did not match its digest; check the network")

// A receiver records how much of the arriving PDU has been read.
type receiver struct {
	part part
	// left is how many bytes the part lacks.
	left int

	header    [headerLen + digestLen]byte
	headerEnd int
	// subject is the command that the PDU is about, once that is known.
	subject *request
	sum     uint32
	trailer [digestLen]byte
}

func (r *receiver) expect(p part, length int) { r.part, r.left = p, length }

func (r *receiver) expectPDU() {
	r.subject, r.headerEnd = nil, 0
	r.expect(partCommon, commonLen)
}

// quote is as much of the present header as has arrived.
func (r *receiver) quote() []byte { return r.header[:min(r.headerEnd, headerLen)] }

// input takes bytes from the target, cut anywhere. After an error the stream must not be used.
func (s *stream) input(in []byte) error {
	for len(in) > 0 {
		n := min(len(in), s.left)
		s.take(in[:n])
		in, s.left = in[n:], s.left-n
		for s.left == 0 {
			if err := s.endPart(); err != nil {
				s.blame(err)
				return err
			}
		}
	}
	return nil
}

// blame marks the commands that may have caused err, so that they are not sent again for ever.
func (s *stream) blame(err error) {
	for _, slot := range s.slots {
		if r := slot.request; r != nil && (s.subject == nil || s.subject == r) {
			r.breaks++
			r.fault = err
		}
	}
}

func (s *stream) take(b []byte) {
	switch s.part {
	case partCommon, partHeader:
		s.headerEnd += copy(s.header[s.headerEnd:], b)
	case partData:
		s.subject.moved += copy(s.subject.receive[s.subject.moved:], b)
		if s.digests&flagDataDigest != 0 {
			s.sum = crc32.Update(s.sum, castagnoli, b)
		}
	case partDataDigest:
		copy(s.trailer[digestLen-s.left:], b)
	case partPadding:
	}
}

func (s *stream) endPart() error {
	switch s.part {
	case partCommon:
		return s.checkCommon()
	case partHeader:
		return s.readHeader()
	case partPadding:
		s.sum = 0
		s.expect(partData, int(le.Uint32(s.header[atCount:])))
	case partData:
		s.expect(partDataDigest, s.digestLen(flagDataDigest))
	case partDataDigest:
		return s.endData()
	}
	return nil
}

func (s *stream) checkCommon() error {
	kind, flags := pduType(s.header[atType]), s.header[atFlags]
	end, digests := headerLen+s.digestLen(flagHeaderDigest), s.digests
	switch kind {
	case pduTargetTerm:
		s.expect(partHeader, headerLen-commonLen)
		return nil
	case pduResponse, pduR2T:
		if length := le.Uint32(s.header[atLength:]); length != uint32(end) {
			return violated(fatalField, atLength, "a PDU of type %d and %d bytes", kind, length)
		}
		// These have no data, so the flag of its digest means nothing.
		flags, digests = flags&^flagDataDigest, digests&^flagDataDigest
	case pduTargetData:
	default:
		return violated(fatalField, atType, "a PDU of type %d", kind)
	}
	if s.header[atHeaderLen] != headerLen {
		return violated(fatalField, atHeaderLen, "a header of %d bytes", s.header[atHeaderLen])
	}
	if flags&bothDigests != digests {
		return violated(fatalField, atFlags, "other digests than were agreed")
	}
	s.expect(partHeader, end-commonLen)
	return nil
}

func (s *stream) readHeader() error {
	kind := pduType(s.header[atType])
	if kind == pduTargetTerm {
		return terminated(s.header[:])
	}
	if got := le.Uint32(s.header[headerLen:]); s.digests&flagHeaderDigest != 0 && got != digest(s.header[:headerLen]) {
		return violated(fatalHeaderDigest, got, "a header that does not match its digest")
	}
	at := uint32(atCommandID)
	if kind == pduResponse {
		at = atResponseID
	}
	id := le.Uint16(s.header[at:])
	s.subject = s.find(id)
	if s.subject == nil {
		return violated(fatalField, at, "the ID %#x, which no open command has", id)
	}
	switch kind {
	case pduResponse:
		return s.complete(spec.DecodeCompletion((*[spec.CompletionSize]byte)(s.header[commonLen:])))
	case pduR2T:
		return s.readR2T()
	default:
		return s.readDataHeader()
	}
}

// nextRange checks that the header names the next bytes of data, and returns their number.
func (s *stream) nextRange(what string, data []byte) (int, error) {
	offset, count := int64(le.Uint32(s.header[atOffset:])), int64(le.Uint32(s.header[atCount:]))
	if moved := s.subject.moved; offset != int64(moved) || count == 0 || offset+count > int64(len(data)) {
		return 0, violated(fatalRange, 0, "%s for %d bytes at %d, after %d of %d", what, count, offset, moved, len(data))
	}
	return int(count), nil
}

func (s *stream) readR2T() error {
	r := s.subject
	if r.granted > r.moved {
		return violated(fatalLimit, 0, "a second R2T before the first was answered")
	}
	count, err := s.nextRange("an R2T", r.send)
	if err != nil {
		return err
	}
	r.granted, r.tag = r.moved+count, le.Uint16(s.header[atTag:])
	s.asked.Push(r.entry.ID)
	s.expectPDU()
	return nil
}

func (s *stream) readDataHeader() error {
	count, err := s.nextRange("a data PDU", s.subject.receive)
	if err != nil {
		return err
	}
	offset, length := int(s.header[atDataOffset]), le.Uint32(s.header[atLength:])
	switch {
	case offset < s.headerEnd:
		return violated(fatalField, atDataOffset, "data that starts inside its header")
	case length != uint32(offset+count+s.digestLen(flagDataDigest)):
		return violated(fatalField, atLength, "%d bytes of data in a PDU of %d", count, length)
	case s.header[atFlags]&(flagSuccess|flagLast) == flagSuccess:
		return violated(fatalField, atFlags, "success before the last data")
	}
	s.expect(partPadding, offset-s.headerEnd)
	return nil
}

func (s *stream) endData() error {
	// The specification would let the connection go on, but one that has damaged data is not worth keeping.
	if s.digests&flagDataDigest != 0 && le.Uint32(s.trailer[:]) != s.sum {
		return errDataDigest
	}
	if s.header[atFlags]&flagSuccess != 0 {
		return s.complete(spec.Completion{})
	}
	s.expectPDU()
	return nil
}

func (s *stream) complete(answer spec.Completion) error {
	r := s.subject
	if length := len(r.send) + len(r.receive); answer.Status.Code() == 0 && r.moved != length {
		return violated(fatalSequence, 0, "success after %d of %d bytes of data", r.moved, length)
	}
	s.finish(r, answer)
	s.expectPDU()
	return nil
}
