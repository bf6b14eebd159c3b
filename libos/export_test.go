package libos

import "github.com/duet/duet/internal/operations/inspect"

// Sockets gives the tests outside the package what `duet ss` lists.
func (st *Stack) Sockets(yield func([]inspect.Socket) bool) {
	inspector, _ := st.backend.inspector()
	inspector.Sockets(yield)
}
