package gnetrun

import (
	"cmp"
	"context"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/panjf2000/gnet/v2"
	gneterrors "github.com/panjf2000/gnet/v2/pkg/errors"

	"github.com/duet/duet/fetchcache"
	"github.com/duet/duet/libos"
	"github.com/duet/duet/libos/internal/engine"
)

// A service is a running Server, on a stack that has loops.
type service struct {
	server           *Server
	handler          gnet.EventHandler
	options          gnet.Options
	stack            *libos.Stack
	engine           *engine.Engine
	loops            map[*engine.Loop]*eventLoop
	ctx              context.Context
	stoppedByHandler atomic.Bool    // a handler asked for the stop
	stopping         atomic.Bool    // connections must close
	working          sync.WaitGroup // sockets and goroutines that may yet call the handler

	mu    sync.Mutex
	conns map[*stream]struct{}
}

func newService(ctx context.Context, server *Server, stack *libos.Stack, e *engine.Engine) *service {
	s := &service{
		server: server, handler: server.Handler, options: server.options(), stack: stack, engine: e, ctx: ctx,
		loops: map[*engine.Loop]*eventLoop{}, conns: map[*stream]struct{}{},
	}
	var serial *sync.Mutex
	parallel := s.options.NumEventLoop > 1 || s.options.NumEventLoop == 0 && s.options.Multicore
	if !parallel && len(e.Loops()) > 1 {
		serial = new(sync.Mutex)
	}
	for _, l := range e.Loops() {
		s.loops[l] = &eventLoop{
			service: s, loop: l, serial: serial, cache: fetchcache.New(fetchcache.Options{}),
			buffer: make([]byte, max(s.options.ReadBufferCap, maxDatagram)),
		}
	}
	return s
}

func (s *service) run(protoAddrs []string) error {
	var sockets []io.Closer
	closeSockets := func() {
		for _, socket := range sockets {
			_ = socket.Close()
		}
	}
	defer closeSockets()
	for _, protoAddr := range protoAddrs {
		socket, err := s.listen(protoAddr)
		if err != nil {
			return err
		}
		sockets = append(sockets, socket)
	}
	s.server.booted(s)
	if s.handler.OnBoot(gnet.Engine{}) == gnet.Shutdown {
		s.closeConns()
		return nil
	}
	for _, socket := range sockets {
		switch socket := socket.(type) {
		case net.Listener:
			s.working.Go(func() { s.accept(socket) })
		case *engine.PacketConn:
			s.serveDatagrams(socket)
		}
	}
	if s.options.Ticker {
		s.working.Go(s.tick)
	}
	<-s.ctx.Done()
	// The order is gnet's: a stop from outside lets OnShutdown write to the connections.
	if !s.stoppedByHandler.Load() {
		s.handler.OnShutdown(gnet.Engine{})
	} else {
		defer s.handler.OnShutdown(gnet.Engine{})
	}
	s.awaitPosted()
	closeSockets()
	s.closeConns()
	s.awaitPosted() // and so for a poller that is running
	return nil
}

func (s *service) stopByHandler() {
	if s.ctx.Err() == nil {
		s.stoppedByHandler.Store(true)
		s.server.stop()
	}
}

// awaitPosted waits for the asynchronous calls that have been made so far.
func (s *service) awaitPosted() {
	var posted sync.WaitGroup
	for l := range s.loops {
		posted.Add(1)
		if l.Post(engine.TaskFunc(posted.Done)) != nil {
			posted.Done()
		}
	}
	posted.Wait()
}

// acceptRetry is the pause after a kernel listener has run out of descriptors or memory.
const acceptRetry = 50 * time.Millisecond

func (s *service) accept(ln net.Listener) {
	for s.ctx.Err() == nil {
		if c, err := ln.Accept(); err == nil {
			_, _ = s.enroll(c, nil) // a failure has closed it
		} else if s.ctx.Err() == nil {
			time.Sleep(acceptRetry)
		}
	}
}

// enroll hands a connection to the handler, or else closes it.
func (s *service) enroll(c net.Conn, prepare func(*stream)) (*stream, error) {
	tcp, err := s.transportOf(c)
	if err != nil {
		return nil, err
	}
	loop := s.loops[tcp.Loop()]
	s.mu.Lock()
	conn := loop.streams.New()
	s.mu.Unlock()
	conn.tcp, conn.loop = tcp, loop
	if s.configure(conn); prepare != nil {
		prepare(conn)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopping.Load() || tcp.Subscribe(conn) != nil {
		_ = tcp.Close()
		return nil, gneterrors.ErrEngineInShutdown
	}
	s.working.Add(1)
	s.conns[conn] = struct{}{}
	return conn, nil
}

func (s *service) configure(c *stream) {
	// These fail only on a closed connection, which Subscribe then notices.
	o := &s.options
	if o.TCPNoDelay == gnet.TCPDelay {
		_ = c.SetNoDelay(false)
	}
	if o.TCPKeepAlive > 0 {
		_ = c.SetKeepAlive(true, o.TCPKeepAlive, cmp.Or(o.TCPKeepInterval, o.TCPKeepAlive/defaultProbes), cmp.Or(o.TCPKeepCount, defaultProbes))
	}
	if o.SocketRecvBuffer > 0 {
		_ = c.SetReadBuffer(o.SocketRecvBuffer)
	}
	if o.SocketSendBuffer > 0 {
		_ = c.SetWriteBuffer(o.SocketSendBuffer)
	}
}

func (s *service) forget(c *stream) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.conns, c)
}

func (s *service) closeConns() {
	s.mu.Lock()
	s.stopping.Store(true)
	for c := range s.conns {
		c.tcp.Reschedule()
	}
	s.mu.Unlock()
	s.working.Wait()
}

func (s *service) tick() {
	timer := time.NewTimer(0)
	for {
		select {
		case <-s.ctx.Done():
			return
		case <-timer.C:
		}
		delay, action := s.handler.OnTick()
		if action == gnet.Shutdown {
			s.stopByHandler()
			return
		}
		timer.Reset(delay)
	}
}

func (s *service) CountConnections() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.conns)
}

func (s *service) Register(ctx context.Context) (<-chan gnet.RegisteredResult, error) {
	if c, ok := gnet.FromNetConnContext(ctx); ok {
		return s.register(ctx, c, c.RemoteAddr())
	}
	addr, _ := gnet.FromNetAddrContext(ctx)
	return s.register(ctx, nil, addr)
}

// register enrolls c or, if that is nil, dials addr. The result follows OnOpen.
func (s *service) register(ctx context.Context, c net.Conn, addr net.Addr) (<-chan gnet.RegisteredResult, error) {
	switch {
	case s.ctx.Err() != nil:
		return nil, gneterrors.ErrEngineInShutdown
	case addr == nil:
		return nil, gneterrors.ErrInvalidNetworkAddress
	case !strings.HasPrefix(addr.Network(), "tcp") && addr.Network() != "unix":
		return nil, gneterrors.ErrUnsupportedProtocol
	}
	result := make(chan gnet.RegisteredResult, 1)
	go func() {
		defer close(result)
		var conn *stream
		var err error
		if c == nil {
			c, err = s.stack.DialContext(ctx, addr.Network(), addr.String())
		}
		opened := make(chan struct{})
		if err == nil {
			conn, err = s.enroll(c, func(c *stream) { c.context, c.registered = gnet.FromContext(ctx), opened })
		}
		if err != nil {
			result <- gnet.RegisteredResult{Err: err}
			return
		}
		<-opened
		result <- gnet.RegisteredResult{Conn: conn}
	}()
	return result, nil
}
