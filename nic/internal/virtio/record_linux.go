package virtio

import (
	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
)

// A Record is a header and a frame as writev takes them. The frame may end in a piece of its own.
type Record [2]unix.Iovec

// Pieces returns how many of the record's vectors are in use.
func (r *Record) Pieces() int { return 1 + min(int(r[1].Len), 1) }

// Append starts a record in the spare capacity of space, and returns the room
// for the size bytes that come before tail. That is nil if the frame does not fit.
func Append(space *[]byte, size int, tail []byte, offload nic.Offload) (r Record, head []byte) {
	start := len(*space)
	end := start + HeaderLen + size
	if size < nic.HeaderLen || size > nic.MaxSuperFrame-len(tail) || end+len(tail) > cap(*space) {
		return r, nil
	}
	*space = (*space)[:end+len(tail)] // the tail counts, so that a batch takes no longer to send
	first := (*space)[start:end:end]
	(*Header)(first).Set(offload, size+len(tail))
	r[0].Base = &first[0]
	r[0].SetLen(len(first))
	if len(tail) > 0 {
		r[1].Base = &tail[0]
		r[1].SetLen(len(tail))
	}
	return r, first[HeaderLen:]
}
