package libos

import (
	"context"
	"fmt"
	"net"
	"sync"
)

var standard = newLazyStack(ConfigFromEnv)

// A lazyStack opens on first use.
type lazyStack struct {
	config  func() (Config, error)
	closing context.Context
	close   context.CancelFunc

	mu    sync.Mutex // held while it opens
	stack *Stack
}

func newLazyStack(config func() (Config, error)) *lazyStack {
	l := &lazyStack{config: config}
	l.closing, l.close = context.WithCancel(context.Background())
	return l
}

func (l *lazyStack) get() (*Stack, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stack != nil {
		return l.stack, nil
	}
	if l.closing.Err() != nil {
		return nil, fmt.Errorf("duet: the default stack was shut down: %w", net.ErrClosed)
	}
	config, err := l.config()
	if err == nil {
		l.stack, err = newStack(l.closing, config)
	}
	return l.stack, err
}

func (l *lazyStack) shutdown(ctx context.Context) error {
	l.close()
	if st, _ := l.get(); st != nil { // it opens none now
		return st.Shutdown(ctx)
	}
	return nil
}

// Default returns the process's default stack, which it opens from the
// environment if it is not yet open.
func Default() (*Stack, error) { return standard.get() }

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

// DialContext is [net.Dialer.DialContext] on the default stack.
func DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	st, err := Default()
	if err != nil {
		return nil, err
	}
	return st.DialContext(ctx, network, address)
}

// Shutdown drains and closes the default stack, for good. See [Stack.Shutdown].
// Calls that are waiting for the stack to get an address fail with [net.ErrClosed].
func Shutdown(ctx context.Context) error { return standard.shutdown(ctx) }
