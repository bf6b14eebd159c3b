package fetchcache

import (
	"fmt"
	"unsafe"
)

// Memory is a range of untrusted bytes, which only a Cache can read or write.
// The zero Memory is empty.
type Memory struct {
	// Not a slice, which fmt would print even from an unexported field.
	base unsafe.Pointer
	size int
}

// Wrap marks b as untrusted. It neither reads nor copies the bytes.
func Wrap(b []byte) Memory {
	return Memory{unsafe.Pointer(unsafe.SliceData(b)), len(b)}
}

// Len returns the number of bytes in m.
func (m Memory) Len() int { return m.size }

// Slice returns the n bytes of m that start at off, or ErrOutOfRange.
func (m Memory) Slice(off, n int) (Memory, error) {
	if !m.holds(off, n) {
		return Memory{}, ErrOutOfRange
	}
	if n == 0 {
		return Memory{}, nil
	}
	return m.part(off, n), nil
}

// String describes m without reading it.
func (m Memory) String() string { return fmt.Sprintf("untrusted memory of %d bytes", m.size) }

// holds never adds off to n, which could overflow.
func (m Memory) holds(off, n int) bool {
	return uint(off) <= uint(m.size) && uint(n) <= uint(m.size-off)
}

// part is Slice unchecked. It needs n > 0: Go forbids a pointer past the end.
func (m Memory) part(off, n int) Memory { return Memory{unsafe.Add(m.base, off), n} }

func (m Memory) start() uintptr { return uintptr(m.base) }
func (m Memory) end() uintptr   { return uintptr(m.base) + uintptr(m.size) }
func (m Memory) bytes() []byte  { return unsafe.Slice((*byte)(m.base), m.size) }
