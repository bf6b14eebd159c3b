package engine

// untracked is the place of a connection that is in no connSet.
const untracked = -1

// A connSet is the connections that Shutdown must close. Each knows its place,
// which takes a third of the room of a map.
type connSet []*Conn

func (s *connSet) add(c *Conn) { c.place, *s = int32(len(*s)), append(*s, c) }

func (s *connSet) remove(c *Conn) {
	if c.place == untracked {
		return
	}
	all, last := *s, len(*s)-1
	all[c.place], all[last].place = all[last], c.place
	all[last], c.place, *s = nil, untracked, all[:last]
}

// each allows the connection that it yields to be removed.
func (s *connSet) each(yield func(*Conn) bool) {
	for i := len(*s) - 1; i >= 0; i-- {
		if !yield((*s)[i]) {
			return
		}
	}
}
