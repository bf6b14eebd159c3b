package libos

import "github.com/duet/duet/internal/tcpip"

// A Blob is bytes that never change, for what is sent again and again. Its
// WriteTo hands them to a Duet connection without the copy that Write makes,
// and to any other writer as usual. It also has Len, Slice, ReadAt and AfterFree.
type Blob = tcpip.Blob

// NewBlob returns a copy of p.
func NewBlob(p []byte) Blob { return tcpip.NewBlob(p) }
