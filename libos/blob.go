package libos

import (
	"io"

	"github.com/duet/duet/tcpip"
)

// A Blob holds bytes that never change, so that a connection can send them
// again and again without copying them each time. The zero Blob is empty.
// Any number of goroutines may use one.
type Blob struct{ bytes tcpip.Blob }

// NewBlob returns a copy of p. From 2 KiB up the copy is outside the Go heap, in memory
// that outlives the program. The garbage collector still frees it.
func NewBlob(p []byte) Blob { return Blob{tcpip.NewBlob(p)} }

// Len returns the number of bytes.
func (b Blob) Len() int { return b.bytes.Len() }

// Slice is b[from:to]. It shares b's memory, and panics unless 0 <= from <= to <= b.Len().
func (b Blob) Slice(from, to int) Blob { return Blob{b.bytes.Slice(from, to)} }

// ReadAt implements [io.ReaderAt].
func (b Blob) ReadAt(p []byte, offset int64) (int, error) { return b.bytes.ReadAt(p, offset) }

// WriteTo hands the bytes to a Duet connection without the copy that Write
// makes, and to any other writer by its Write, which must not change or keep them.
//
// A wrapper around a connection can avoid the copy too. It needs a method
// WriteBlob(Blob) (int, error), which calls WriteTo with the wrapped connection.
func (b Blob) WriteTo(w io.Writer) (int64, error) {
	if wrapper, ok := w.(interface{ WriteBlob(Blob) (int, error) }); ok {
		n, err := wrapper.WriteBlob(b)
		return int64(n), err
	}
	return b.bytes.WriteTo(w)
}

// AfterFree calls f on another goroutine some time after the last Blob and
// connection have let go of the bytes, so that a cache can count what slow peers
// still hold. It may never be called for fewer than 17 bytes.
func (b Blob) AfterFree(f func()) { b.bytes.AfterFree(f) }
