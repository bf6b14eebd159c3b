package libos

import (
	"iter"
	"net/netip"
	"slices"
	"time"

	"github.com/duet/duet/internal/operations/capture"
	"github.com/duet/duet/internal/operations/inspect"
	"github.com/duet/duet/libos/internal/engine"
	"github.com/duet/duet/libos/internal/shm"
)

// A streamsControl answers on the control socket of a program that has connections in shared memory, but has opened no stack.
type streamsControl struct {
	streams *shm.Group
	name    string
	link    linkName
	opened  time.Time
}

// showStreams opens a control socket for the default stack's connections in shared memory, unless that stack has its own.
func (l *lazyStack) showStreams() {
	l.opening.Lock()
	defer l.opening.Unlock()
	if l.stack.Load() != nil || l.streamsServer != nil || l.closing.Err() != nil {
		return
	}
	config, _ := l.config() // whoever opens the stack reports a bad setting
	if s, err := config.parse(); err == nil {
		name := inspect.Printable(s.name)
		l.streamsServer, _ = inspect.Serve(s.dir, name, streamsControl{&l.streams, name, s.link, time.Now()}) // the connections work without
	}
}

// hideStreams needs l.opening.
func (l *lazyStack) hideStreams() {
	if l.streamsServer != nil {
		l.streamsServer.Close()
		l.streamsServer = nil
	}
}

// Report implements [inspect.Subject].
func (c streamsControl) Report() inspect.Report {
	stats := inspect.Stats{Connections: len(c.streams.Sockets())}
	return inspect.Report{Name: c.name, Link: c.link.String(), Mode: Local.String(), Uptime: time.Since(c.opened), Stats: stats}
}

// Sockets implements [inspect.Subject].
func (c streamsControl) Sockets() (iter.Seq[[]inspect.Socket], error) {
	return slices.Chunk(c.streams.Sockets(), engine.DescribeBatch), nil
}

// Tap implements [inspect.Subject].
func (c streamsControl) Tap(r *capture.Recorder) (stop func(), err error) {
	return c.streams.Tap(r), nil
}

// A streamsInspector adds a stack's connections in shared memory to its other sockets and frames.
type streamsInspector struct {
	inspector
	streams *shm.Group
}

func (s streamsInspector) Sockets(yield func([]inspect.Socket) bool) {
	shared, isShared := s.streams.Sockets(), map[[2]netip.AddrPort]bool{}
	for _, socket := range shared {
		isShared[[2]netip.AddrPort{socket.Local, socket.Remote}] = true
	}
	for list := range s.inspector.Sockets {
		list = slices.DeleteFunc(list, func(carrier inspect.Socket) bool {
			return carrier.TCP != nil && isShared[[2]netip.AddrPort{carrier.Local, carrier.Remote}]
		})
		if len(list) > 0 && !yield(list) {
			return
		}
	}
	slices.Chunk(shared, engine.DescribeBatch)(yield)
}

func (s streamsInspector) Tap(r *capture.Recorder) (stop func()) {
	stopFrames, stopStreams := s.inspector.Tap(r), s.streams.Tap(r)
	return func() {
		stopFrames()
		stopStreams()
	}
}
