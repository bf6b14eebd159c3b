package nfs

import (
	"errors"

	"github.com/calmh/xdr"
)

var errBadChoice = errors.New("no such member of the enumeration")

// A decoder reads XDR. After its first error it yields zeros, so a procedure
// reads all its arguments and then looks at Error once.
type decoder struct{ xdr.Unmarshaller }

func (d *decoder) uint32() uint32 { return d.UnmarshalUint32() }
func (d *decoder) uint64() uint64 { return d.UnmarshalUint64() }
func (d *decoder) bool() bool     { return d.choice(1) == 1 }

// bytes points into the call's buffer.
func (d *decoder) bytes(limit int) []byte { return d.UnmarshalBytesMax(limit) }

// string admits more than any name or path may hold, so that the error can be NAMETOOLONG.
func (d *decoder) string() string { return d.UnmarshalStringMax(16 << 10) }

// choice reads an enumeration that runs from 0 to last.
func (d *decoder) choice(last uint32) uint32 {
	v := d.uint32()
	if v > last {
		d.Error, v = errBadChoice, 0
	}
	return v
}

// An encoder writes XDR into a fixed buffer, and knows how much.
type encoder struct {
	out xdr.Marshaller
	n   int
}

func newEncoder(buffer []byte) encoder { return encoder{out: xdr.Marshaller{Data: buffer}} }

func (e *encoder) written() []byte { return e.out.Data[:e.n] }

func (e *encoder) advance(n int) {
	if e.out.Error == nil {
		e.n += n
	}
}

func (e *encoder) uint32(values ...uint32) {
	for _, v := range values {
		e.out.MarshalUint32(v)
		e.advance(4)
	}
}

func (e *encoder) uint64(values ...uint64) {
	for _, v := range values {
		e.out.MarshalUint64(v)
		e.advance(8)
	}
}

func (e *encoder) bool(v bool) {
	e.out.MarshalBool(v)
	e.advance(4)
}

func (e *encoder) bytes(b []byte) {
	e.out.MarshalBytes(b)
	e.advance(opaqueSize(len(b)))
}

func (e *encoder) string(s string) {
	e.out.MarshalString(s)
	e.advance(opaqueSize(len(s)))
}

func (e *encoder) raw(b []byte) {
	e.out.MarshalRaw(b)
	e.advance(len(b))
}

func padded(n int) int     { return n + xdr.Padding(n) }
func opaqueSize(n int) int { return 4 + padded(n) }
