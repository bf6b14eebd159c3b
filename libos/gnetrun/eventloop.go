package gnetrun

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/panjf2000/gnet/v2"
	gneterrors "github.com/panjf2000/gnet/v2/pkg/errors"

	"github.com/duet/duet/fetchcache"
	"github.com/duet/duet/libos/internal/engine"
)

// An eventLoop holds what a service keeps for one of the stack's loops. It implements gnet.EventLoop.
type eventLoop struct {
	service *service
	loop    *engine.Loop
	serial  *sync.Mutex              // if handlers on different loops must take turns
	cache   *fetchcache.Cache        // for what handlers write that does not go straight to the stack
	buffer  []byte                   // what the handler is reading
	streams engine.Allocator[stream] // under the service's lock
}

func (l *eventLoop) enter() {
	if l.serial != nil {
		l.serial.Lock()
	}
}

func (l *eventLoop) leave() {
	if l.serial != nil {
		l.serial.Unlock()
	}
}

func (l *eventLoop) post(f func()) error {
	return l.loop.Post(engine.TaskFunc(func() {
		l.enter()
		defer l.leave()
		f()
	}))
}

func (l *eventLoop) Register(ctx context.Context, addr net.Addr) (<-chan gnet.RegisteredResult, error) {
	return l.service.register(ctx, nil, addr)
}

func (l *eventLoop) Enroll(ctx context.Context, c net.Conn) (<-chan gnet.RegisteredResult, error) {
	if c == nil {
		return nil, gneterrors.ErrInvalidNetConn
	}
	return l.service.register(ctx, c, c.RemoteAddr())
}

func (l *eventLoop) Execute(ctx context.Context, runnable gnet.Runnable) error {
	switch {
	case l.service.stopping.Load():
		return gneterrors.ErrEngineInShutdown
	case runnable == nil:
		return gneterrors.ErrNilRunnable
	}
	return l.post(func() {
		if errors.Is(runnable.Run(ctx), gneterrors.ErrEngineShutdown) {
			l.service.stopByHandler()
		}
	})
}

// Schedule is unsupported in gnet too.
func (l *eventLoop) Schedule(context.Context, gnet.Runnable, time.Duration) error {
	return gneterrors.ErrUnsupportedOp
}

func (l *eventLoop) Close(c gnet.Conn) error {
	if c, ok := c.(*stream); ok {
		c.close(nil)
	}
	return nil
}
