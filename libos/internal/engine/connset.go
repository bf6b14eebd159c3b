package engine

// noIndex is the index of a connection that is in no connSet.
const noIndex = -1

// A connSet holds the connections that Shutdown must close. Each stores its own index, which takes a third of
// the memory that a map would.
type connSet []*Conn

func (s *connSet) add(c *Conn) { c.index, *s = int32(len(*s)), append(*s, c) }

func (s *connSet) remove(c *Conn) {
	if c.index == noIndex {
		return
	}
	all, last := *s, len(*s)-1
	all[c.index], all[last].index = all[last], c.index
	all[last], c.index, *s = nil, noIndex, all[:last]
}

// each yields every connection. The caller may remove the one that it was just given.
func (s *connSet) each(yield func(*Conn) bool) {
	for i := len(*s) - 1; i >= 0; i-- {
		if !yield((*s)[i]) {
			return
		}
	}
}
