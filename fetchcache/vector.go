package fetchcache

import (
	"fmt"
	"unsafe"
)

const sliceHeaderSize = int(unsafe.Sizeof([]byte(nil)))

// A Vector is an untrusted list of untrusted buffers, like the argument of
// writev: its owner may replace an element as well as the bytes in one. The
// zero Vector is empty.
type Vector struct {
	headers Memory
}

// WrapVector marks v and its elements as untrusted, and reads none of them.
func WrapVector(v [][]byte) Vector {
	return Vector{Memory{unsafe.Pointer(unsafe.SliceData(v)), len(v) * sliceHeaderSize}}
}

// Len returns the number of elements in v.
func (v Vector) Len() int { return v.headers.size / sliceHeaderSize }

// String describes v without reading it.
func (v Vector) String() string { return fmt.Sprintf("untrusted vector of %d buffers", v.Len()) }

// Element fetches the slice header at v[i]. Within a call it always returns the
// same Memory, so lengths summed in one pass still hold in the next.
//
// Go cannot read a slice header atomically. One that is being assigned at that
// very instant may pair one slice's address with another's length, as it could
// for any reader; only a process boundary contains code that races like that.
//
// The error is ErrOutOfRange or wraps ErrLimit.
func (c *Cache) Element(v Vector, i int) (Memory, error) {
	if uint(i) >= uint(v.Len()) {
		return Memory{}, ErrOutOfRange
	}
	header := v.headers.part(i*sliceHeaderSize, sliceHeaderSize)
	if !Enabled {
		return elementAt(header), nil
	}
	c.useIndex()
	// Headers have an index of their own, whose spans hold the element itself.
	// Copied as bytes, its pointer would be hidden from the collector.
	met := c.elements.first(header.start(), header.end())
	if c.profiler != nil {
		c.profiler.observeElement(met, header, i)
	}
	if met != nil {
		return met.cached, nil
	}
	if err := c.admit(&c.elements, 1, 0); err != nil {
		return Memory{}, err
	}
	element := elementAt(header)
	if c.elements.canAppend(header) {
		c.elements.append(header, element, false)
	} else {
		c.elements.insert(&span{origin: header, cached: element})
	}
	return element, nil
}

func elementAt(header Memory) Memory { return Wrap(*(*[]byte)(header.base)) }
