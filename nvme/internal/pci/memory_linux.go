package pci

import (
	"unsafe"

	"github.com/duet/duet/nvme/internal/spec"
)

// A region is memory that the controller sees in one piece, from address.
type region struct {
	bytes   []byte
	address uint64
}

// cut takes whole pages for size bytes from the front of r.
func (r *region) cut(size int) region {
	front := region{r.bytes[:size:size], r.address}
	r.bytes, r.address = r.bytes[wholePages(size):], r.address+uint64(wholePages(size))
	return front
}

func wholePages(size int) int { return roundUp(size, spec.PageSize) }

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

// view returns r as the controller's structures. VFIO opens only on
// little-endian machines, where they need no encoding.
func view[T uint64 | spec.Command | completion](r region) []T {
	first := (*T)(unsafe.Pointer(&r.bytes[0]))
	return unsafe.Slice(first, len(r.bytes)/int(unsafe.Sizeof(*first)))
}
