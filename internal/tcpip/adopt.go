package tcpip

import "github.com/duet/duet/internal/connmem"

// Adopt takes over a recorded connection as an orphan.
func (s *Stack) Adopt(stream *connmem.Stream) bool { return false }

// LoadAdopted copies all the data that adopted connections still wait for.
func (s *Stack) LoadAdopted() {}

// Flushed says that every frame staged so far has left the stack's links.
func (s *Stack) Flushed() {}

// SetResetOnExit says whether the connection is reset if the program ends without closing it.
func (c *Conn) SetResetOnExit(reset bool) {}
