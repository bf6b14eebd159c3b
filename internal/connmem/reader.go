package connmem

import "net/netip"

// MaxDescriptors is the most that [Memory.Descriptors] returns.
const MaxDescriptors = 2

// A Stream is a recorded connection.
type Stream struct{ Local, Remote netip.AddrPort }

// Discard lets go of a stream that will not be adopted.
func (s *Stream) Discard() {}

// Read returns the connections that are recorded in a Memory.
func Read(descriptors []int, limit int) ([]*Stream, error) { return nil, nil }
