package libos

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/duet/duet/internal/operations/capture"
	"github.com/duet/duet/internal/operations/inspect"
)

var errKernelSockets = errors.New("it runs with DUET_LINK=kernel; use the system's ss and tcpdump")

// A control answers `duet status`, `duet ss` and `duet capture` for a stack.
type control struct {
	stack  *Stack
	name   string
	link   linkName
	opened time.Time
	server *inspect.Server // nil if no folder would do
}

func (st *Stack) startControl(config Config, s *settings) {
	c := &st.control
	c.stack, c.link, c.opened = st, s.link, time.Now()
	c.name = inspect.Printable(cmp.Or(strings.TrimSpace(config.Name), filepath.Base(os.Args[0])))
	var err error
	c.server, err = inspect.Serve(config.Dir, c.name, c)
	if err != nil {
		st.log().Warn(st.names.Replace("duet: no control socket, so duet commands cannot see this program; set DUET_DIR to a folder that it can write"), "error", err)
	}
}

func (c *control) close() {
	if c.server != nil {
		c.server.Close()
	}
}

func (c *control) Report() inspect.Report {
	e := c.stack.engine
	r := inspect.Report{Name: c.name, Link: c.link.String(), Mode: c.link.kind, Addrs: c.stack.Addrs(), Stats: inspect.Stats(c.stack.Stats())}
	r.Uptime = time.Since(c.opened)
	if e == nil {
		return r
	}
	if c.link.kind != localLink && (c.link.kind != sharedLink || e.Detoured()) {
		r.Mode = "direct"
	}
	for _, s := range c.stack.inspector().Bound() {
		if port := fmt.Sprint(s.Proto, "/", s.Local.Port()); len(r.Ports) < inspect.MaxPorts && !s.Remote.IsValid() && !slices.Contains(r.Ports, port) {
			r.Ports = append(r.Ports, port)
		}
	}
	r.Loops = len(e.Loops())
	return r
}

func (c *control) Sockets() (iter.Seq[[]inspect.Socket], error) {
	if c.stack.engine == nil {
		return nil, errKernelSockets
	}
	return c.stack.inspector().Sockets, nil
}

func (c *control) Tap(r *capture.Recorder) (stop func(), err error) {
	if c.stack.engine == nil {
		return nil, errKernelSockets
	}
	return c.stack.inspector().Tap(r), nil
}
