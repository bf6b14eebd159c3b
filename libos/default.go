package libos

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"

	"github.com/duet/duet/internal/operations/inspect"
	"github.com/duet/duet/libos/internal/defaultstack"
	"github.com/duet/duet/libos/internal/shm"
)

var defaultStack = newLazyStack(ConfigFromEnv)

var errDefaultClosed = fmt.Errorf("duet: the default stack was shut down: %w", net.ErrClosed)

// A lazyStack opens its Stack on first use, and tries again on the next use if that fails.
type lazyStack struct {
	config  func() (Config, error)
	closing context.Context
	close   context.CancelFunc

	warning sync.Once
	opening sync.Mutex
	stack   atomic.Pointer[Stack]

	// Connections on loopback do not open the stack, so their group is there before it.
	streams       shm.Group
	streamsServer *inspect.Server // under opening
}

func newLazyStack(config func() (Config, error)) *lazyStack {
	l := &lazyStack{config: config}
	l.streams.OnPaired = l.showStreams
	l.closing, l.close = context.WithCancel(context.Background())
	return l
}

func (l *lazyStack) get() (*Stack, error) {
	l.opening.Lock()
	defer l.opening.Unlock()
	if st := l.stack.Load(); st != nil {
		return st, nil
	}
	if l.closing.Err() != nil {
		l.hideStreams()
		return nil, errDefaultClosed
	}
	config, err := l.config()
	if err != nil {
		return nil, err
	}
	if defaultstack.Hooked {
		config.Logger = slog.New(boundedHandler{})
	}
	l.warning.Do(config.warnOfMistakes)
	st, err := newStack(l.closing, config, &l.streams)
	if err != nil && l.closing.Err() != nil {
		return nil, errDefaultClosed
	}
	if err == nil {
		l.hideStreams()
	}
	l.stack.Store(st)
	return st, err
}

// dial leaves the link closed if the destination is on loopback. A health check often runs with
// the environment of the service that it checks, and could not open a link that the service has.
func (l *lazyStack) dial(ctx context.Context, network, address string) (net.Conn, error) {
	if l.stack.Load() == nil && l.closing.Err() == nil {
		c, err := dialUntilClosed(ctx, l.closing, network, func(ctx context.Context) (net.Conn, error) {
			return l.dialWithoutLink(ctx, network, address)
		})
		if !errors.Is(err, errNeedsLink) {
			return c, err
		}
	}
	st, err := l.get()
	if err != nil {
		return nil, err
	}
	return st.DialContext(ctx, network, address)
}

func (l *lazyStack) dialWithoutLink(ctx context.Context, network, address string) (net.Conn, error) {
	config, err := l.config()
	if err != nil {
		return nil, err
	}
	// The links local and kernel claim no device, and get reports a bad setting.
	s, err := config.parse()
	if err != nil || s.link.usesKernelSockets() {
		return nil, errNeedsLink
	}
	return dialLoopback(ctx, &s, &l.streams, network, address)
}

func (l *lazyStack) shutdown(ctx context.Context) error {
	l.close()
	if st, _ := l.get(); st != nil { // get opens no stack once closing has ended
		return st.Shutdown(ctx)
	}
	return nil
}

// Default returns the process's default stack, which it opens from the
// environment if it is not yet open.
func Default() (*Stack, error) { return defaultStack.get() }

// Listen is [net.Listen] on the default stack.
func Listen(network, address string) (net.Listener, error) {
	st, err := Default()
	if err != nil {
		return nil, err
	}
	return st.Listen(network, address)
}

// ListenPacket is [net.ListenPacket] on the default stack.
func ListenPacket(network, address string) (net.PacketConn, error) {
	st, err := Default()
	if err != nil {
		return nil, err
	}
	return st.ListenPacket(network, address)
}

// ListenMulticastUDP is [net.ListenMulticastUDP] on the default stack. See [Stack.ListenMulticastUDP].
func ListenMulticastUDP(network string, ifi *net.Interface, group *net.UDPAddr) (UDPConn, error) {
	st, err := Default()
	if err != nil {
		return nil, err
	}
	return st.ListenMulticastUDP(network, ifi, group)
}

// DialContext is [net.Dialer.DialContext] on the default stack. A dial to a loopback
// address or a Unix socket uses the kernel, and so does not open the stack's link.
func DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	return defaultStack.dial(ctx, network, address)
}

// Shutdown waits for delivery and closes the default stack, which cannot be opened again. See [Stack.Shutdown].
// Calls that are waiting for the stack to get an address fail with [net.ErrClosed].
func Shutdown(ctx context.Context) error { return defaultStack.shutdown(ctx) }
