package fetchcache

import (
	"slices"
	"unsafe"
)

// An index keeps spans in address order: in a list while they are few, and in
// a tree for the rest of the call once they are not (§6.1). The list is an
// array, not linked as in the paper, so that it can be searched by halves.
type index struct {
	list     []span // stays full, and stale, while the tree is in use
	listSize int
	top      uintptr // no span ends after this address
	tree     tree
}

func newIndex(o Options) index {
	nodes := region[node]{firstSize: max(1, o.BufferSize/int(unsafe.Sizeof(node{}))), pool: &nodePool}
	return index{listSize: min(o.TreeThreshold, o.MaxRanges), tree: tree{nodes: nodes}}
}

func (x *index) isTree() bool { return x.tree.root != nil }

func (x *index) len() int {
	if x.isTree() {
		return x.tree.count
	}
	return len(x.list)
}

// canAppend reports whether a span for m would go last in a list that has room.
// That is the common case, and it implies that the call is within MaxRanges.
func (x *index) canAppend(m Memory) bool {
	return m.start() >= x.top && len(x.list) < cap(x.list)
}

// append is insert for a span that passed canAppend.
func (x *index) append(origin, cached Memory, borrowed bool) {
	x.list = x.list[:len(x.list)+1]
	s := &x.list[len(x.list)-1]
	s.origin, s.cached, s.borrowed = origin, cached, borrowed
	x.top = origin.end()
}

// first returns the lowest span that meets the addresses [from, to), or nil.
// The pointer is good until the next insert, or the removal of a lower span.
func (x *index) first(from, to uintptr) *span {
	if from >= min(x.top, to) {
		return nil
	}
	return x.search(from, to)
}

func (x *index) search(from, to uintptr) *span {
	var s *span
	if x.isTree() {
		s = x.tree.seek(from)
	} else if i := x.position(from); i < len(x.list) {
		s = &x.list[i]
	}
	if s == nil || s.origin.start() >= to {
		return nil
	}
	return s
}

// position returns the place in the list of the first span that ends after addr.
func (x *index) position(addr uintptr) int {
	low, high := 0, len(x.list)
	for low < high {
		if middle := (low + high) >> 1; x.list[middle].origin.end() > addr {
			high = middle
		} else {
			low = middle + 1
		}
	}
	return low
}

// insert adds a span that meets no other.
func (x *index) insert(s *span) {
	x.top = max(x.top, s.origin.end())
	if len(x.list) == x.listSize {
		if !x.isTree() {
			x.tree.build(x.list)
		}
		x.tree.insert(s)
		return
	}
	if x.list == nil {
		x.list = make([]span, 0, x.listSize)
	}
	i := x.position(s.origin.start())
	x.list = x.list[:len(x.list)+1]
	copy(x.list[i+1:], x.list[i:])
	x.list[i] = *s
}

// widen replaces old with s, which must meet no span but old.
func (x *index) widen(old, s *span) {
	*old = *s
	x.top = max(x.top, s.origin.end())
}

func (x *index) remove(s *span) {
	if x.isTree() {
		x.tree.remove(s.origin.start())
		return
	}
	i := x.position(s.origin.start())
	x.list = slices.Delete(x.list, i, i+1)
}

// reset forgets every span, and lets go of the memory that they point to.
func (x *index) reset() {
	if x.isTree() {
		x.tree.reset()
	}
	// For the usual handful of spans, two stores each beat a call to clear.
	for i := range x.list {
		x.list[i].origin.base, x.list[i].cached.base = nil, nil
	}
	x.list, x.top = x.list[:0], 0
}
