package fetchcache

import (
	"fmt"
	"runtime"
)

// A Change is a double fetch that would have seen different bytes, had the
// cache not replayed the old ones. It omits the new values, since they would be
// a way round the cache. An edit to a zero-copy destination also shows as one.
type Change struct {
	// Offset is that of the first changed byte in the Memory given to the
	// fetch, or the index given to Element.
	Offset int

	// Bytes is how many bytes differ. A slice header counts as a whole.
	Bytes int

	// Site is where the repeated fetch was called.
	Site runtime.Frame
}

// String describes the change in one line, starting with its call site.
func (c Change) String() string {
	return fmt.Sprintf("%s:%d: %d bytes changed between two fetches, the first at offset %d",
		c.Site.File, c.Site.Line, c.Bytes, c.Offset)
}

// changedBytes compares what is cached of origin with live. It returns the
// offset of the first difference and the number of them.
func changedBytes(ranges *index, origin Memory, live []byte) (first, n int) {
	for s := ranges.first(origin.start(), origin.end()); s != nil; {
		from, to := s.overlap(origin)
		off := int(from - origin.start())
		for i, cached := range s.bytes(from, to) {
			if cached == live[off+i] {
				continue
			}
			if n == 0 {
				first = off + i
			}
			n++
		}
		s = ranges.first(to, origin.end())
	}
	return first, n
}

func (p *profiler) report(offset, bytes int) {
	const ownFrames = 4 // Callers, report, the observer, and the exported method
	var pc [1]uintptr
	runtime.Callers(ownFrames, pc[:])
	site, _ := runtime.CallersFrames(pc[:]).Next()
	p.Changes++
	p.onChange(Change{Offset: offset, Bytes: bytes, Site: site})
}
