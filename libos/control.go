package libos

import (
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/duet/duet/internal/operations/capture"
	"github.com/duet/duet/internal/operations/inspect"
)

// A control answers `duet status`, `duet ss` and `duet capture` on a stack's control socket.
type control struct {
	stack  *Stack
	name   string
	link   linkName
	opened time.Time
	server *inspect.Server // nil if no folder could take the socket
}

func (c *control) start(st *Stack, s *settings) {
	c.stack, c.name, c.link, c.opened = st, inspect.Printable(s.name), s.link, time.Now()
	var err error
	c.server, err = inspect.Serve(s.dir, c.name, c)
	if err != nil {
		const warning = "duet: no control socket, so duet commands cannot see this program; set DUET_DIR to a folder that it can write"
		st.services.log().Warn(st.services.names.Replace(warning), "error", err)
	}
}

func (c *control) close() {
	if c.server != nil {
		c.server.Close()
	}
}

// Report implements [inspect.Subject].
func (c *control) Report() inspect.Report {
	st := c.stack
	r := inspect.Report{Name: c.name, Link: c.link.String(), Mode: st.Mode().String(), Addrs: st.Addrs(), Stats: inspect.Stats(st.Stats())}
	r.Uptime = time.Since(c.opened)
	inspector, err := st.backend.inspector()
	if err != nil {
		return r
	}
	for _, s := range inspector.Bound() {
		if port := fmt.Sprint(s.Proto, "/", s.Local.Port()); len(r.Ports) < inspect.MaxPorts && !s.Remote.IsValid() && !slices.Contains(r.Ports, port) {
			r.Ports = append(r.Ports, port)
		}
	}
	r.Loops = len(st.backend.loops().Loops())
	return r
}

// Sockets implements [inspect.Subject].
func (c *control) Sockets() (iter.Seq[[]inspect.Socket], error) {
	inspector, err := c.stack.backend.inspector()
	if err != nil {
		return nil, err
	}
	return streamsInspector{inspector, c.stack.services.streams}.Sockets, nil
}

// Tap implements [inspect.Subject].
func (c *control) Tap(r *capture.Recorder) (stop func(), err error) {
	inspector, err := c.stack.backend.inspector()
	if err != nil {
		return nil, err
	}
	return streamsInspector{inspector, c.stack.services.streams}.Tap(r), nil
}
