package libos

import "github.com/duet/duet/internal/tcpip"

// A Blob is bytes that never change, for what is sent again and again. Its
// WriteTo hands them to a Duet connection without the copy that Write makes,
// and to any other writer as usual. The zero Blob is empty, and any number of
// goroutines may use one. Its methods are:
//
//	Len() int
//	Slice(from, to int) Blob // shares the memory
//	ReadAt(p []byte, offset int64) (int, error)
//	WriteTo(w io.Writer) (int64, error)
//	AfterFree(f func()) // calls f once no Blob or connection holds the bytes
//
// A wrapper around a connection spares the copy only if it passes on the
// connection's method WriteBlob(Blob) (int, error).
type Blob = tcpip.Blob

// NewBlob returns a copy of p.
func NewBlob(p []byte) Blob { return tcpip.NewBlob(p) }
