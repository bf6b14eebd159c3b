package gnetrun

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"

	"github.com/panjf2000/gnet/v2"
	gneterrors "github.com/panjf2000/gnet/v2/pkg/errors"

	"github.com/duet/duet/libos"
	"github.com/duet/duet/libos/internal/engine"
)

// Run is gnet.Run on the default stack. It returns once a handler has asked
// for gnet.Shutdown, or [libos.Shutdown] is called.
func Run(handler gnet.EventHandler, protoAddr string, options ...gnet.Option) error {
	return Rotate(handler, []string{protoAddr}, options...)
}

// Rotate is gnet.Rotate on the default stack: Run for several addresses.
func Rotate(handler gnet.EventHandler, protoAddrs []string, options ...gnet.Option) error {
	return (&Server{Handler: handler, Options: options}).Run(protoAddrs...)
}

// A Server runs a handler once, and stands in for gnet.Engine. Any goroutine may call it.
type Server struct {
	Handler gnet.EventHandler
	Options []gnet.Option
	// Stack is nil for the default stack.
	Stack *libos.Stack

	mu      sync.Mutex
	stopped bool
	stop    context.CancelFunc
	done    chan struct{}
	running registry // from OnBoot on
}

// A registry is the part of gnet.Engine that keeps connections.
type registry interface {
	CountConnections() int
	Register(context.Context) (<-chan gnet.RegisteredResult, error)
}

var errRunTwice = errors.New("gnetrun: this Server has run already; make a new one")

// Run serves addresses such as "tcp://:80" and "udp://:53" until the server is
// stopped, by Stop, by a handler or by the stack's Shutdown.
func (s *Server) Run(protoAddrs ...string) (err error) {
	stack := s.Stack
	if stack == nil {
		if stack, err = libos.Default(); err != nil {
			return err
		}
	}
	e, closing := engine.Of(stack)
	ctx, stop := context.WithCancel(closing)
	defer stop()

	s.mu.Lock()
	if s.done != nil {
		s.mu.Unlock()
		return errRunTwice
	}
	s.stop, s.done = stop, make(chan struct{})
	stopped := s.stopped
	s.mu.Unlock()
	defer close(s.done)

	switch {
	case stopped:
		return nil
	case closing.Err() != nil:
		return fmt.Errorf("gnetrun: the stack was shut down: %w", net.ErrClosed)
	case e == nil:
		return s.runOnKernel(ctx, protoAddrs)
	}
	return newService(ctx, s, stack, e).run(protoAddrs)
}

func (s *Server) options() (o gnet.Options) {
	for _, option := range s.Options {
		option(&o)
	}
	return o
}

func (s *Server) booted(r registry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running = r
}

func (s *Server) registry() registry {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.running
}

// Stop closes the listeners and connections, and waits until Run has returned
// or ctx ends. A handler must return gnet.Shutdown instead of waiting here.
// Data that is still on its way needs the stack's Shutdown afterwards.
func (s *Server) Stop(ctx context.Context) error {
	s.mu.Lock()
	s.stopped = true
	stop, done := s.stop, s.done
	s.mu.Unlock()
	if done == nil {
		return nil
	}
	stop()
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// CountConnections returns the number of open stream connections.
func (s *Server) CountConnections() int {
	if r := s.registry(); r != nil {
		return max(r.CountConnections(), 0)
	}
	return 0
}

// Register is gnet.Engine.Register: it hands the handler a connection, or
// dials one, as named by gnet.NewNetConnContext or gnet.NewNetAddrContext.
func (s *Server) Register(ctx context.Context) (<-chan gnet.RegisteredResult, error) {
	if r := s.registry(); r != nil {
		return r.Register(ctx)
	}
	return nil, gneterrors.ErrEmptyEngine
}
