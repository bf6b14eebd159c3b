package server

import (
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"github.com/panjf2000/gnet/v2"

	"github.com/duet/duet/examples/kv/internal/protocol"
	"github.com/duet/duet/examples/kv/internal/wal"
)

// Limits bound what clients can make the server keep.
type Limits struct {
	// Clients bounds the connections of all ports together.
	Clients int64
	// Unread is how much of its replies a client may leave before its further requests wait.
	Unread int
	// AllUnread bounds the unread replies of all clients together, apart from smallOutput each.
	AllUnread int64
	// Waiting bounds one client's requests that are incomplete, waiting or queued; beyond it, it is disconnected.
	Waiting int
	// AllWaiting bounds them for all clients together, apart from smallInput each.
	AllWaiting int64
}

// DefaultLimits are those that docs/kv.md states.
var DefaultLimits = Limits{Clients: 250_000, Unread: 2 << 20, AllUnread: 1 << 30, Waiting: 2 * protocol.MaxRequest, AllWaiting: 8 * protocol.MaxRequest}

// A Server is what the ports have in common.
type Server struct {
	Service *protocol.Service
	Log     *wal.Log // nil without a disk
	Limits  Limits

	waiting atomic.Int64
	leaving atomic.Bool
	unread  unreadReplies
	garbage garbageMeter
}

// Leave stops the server from taking requests, and commits the log so that the held replies can be sent.
func (s *Server) Leave() {
	if s.leaving.Store(true); s.Log != nil {
		_ = s.Log.Flush() // the clients get the error, and closing the log returns it again
	}
}

// A Handler serves one protocol.
type Handler struct {
	gnet.BuiltinEventEngine
	*Server
	NewSession func(id int64) protocol.Session
	// Ready is called once the port is open.
	Ready func()

	loops   sync.Map // a *loop for each gnet.EventLoop
	hasLoop atomic.Bool
}

// A loop holds the buffers that its connections take turns with.
type loop struct {
	worker *protocol.Worker
	joined []byte
}

// OnBoot calls Ready.
func (h *Handler) OnBoot(gnet.Engine) gnet.Action {
	h.Ready()
	return gnet.None
}

// OnOpen gives the connection a session, unless there are too many.
func (h *Handler) OnOpen(c gnet.Conn) ([]byte, gnet.Action) {
	if h.Service.Open.Add(1) > h.Limits.Clients {
		h.Service.Open.Add(-1)
		return []byte(h.NewSession(0).TooManyClients()), gnet.Close
	}
	l, ok := h.loops.Load(c.EventLoop())
	if !ok {
		l = &loop{worker: h.Service.NewWorker()}
		h.loops.Store(c.EventLoop(), l)
		if h.hasLoop.Swap(true) {
			h.Service.Parallel.Store(true)
		}
	}
	id := h.Service.Accepted.Add(1)
	listing := h.Service.Clients.Add(id, fmt.Sprint(c.RemoteAddr()), fmt.Sprint(c.LocalAddr()))
	c.SetContext(&client{server: h.Server, conn: c, loop: l.(*loop), session: h.NewSession(id), listing: listing})
	return nil, gnet.None
}

// OnTraffic takes all the input, since gnet would copy what it kept at each event.
func (h *Handler) OnTraffic(c gnet.Conn) gnet.Action {
	client, ok := c.Context().(*client)
	if !ok {
		return gnet.None
	}
	fresh, _ := c.Next(-1)
	if client.serve(fresh) {
		return gnet.None
	}
	return gnet.Close
}

// OnClose finishes what the client had sent.
func (h *Handler) OnClose(c gnet.Conn, cause error) gnet.Action {
	if client, ok := c.Context().(*client); ok {
		h.Service.Open.Add(-1)
		h.Service.Clients.Remove(client.listing)
		client.close(cause != nil && !errors.Is(cause, io.EOF))
	}
	return gnet.None
}
