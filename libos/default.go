package libos

import (
	"context"
	"fmt"
	"net"
	"sync"
)

var standard struct {
	mu    sync.Mutex
	stack *Stack
	shut  bool
}

// Default returns the process's default stack, which it opens from the
// environment if it is not yet open.
func Default() (*Stack, error) {
	standard.mu.Lock()
	defer standard.mu.Unlock()
	if standard.stack != nil {
		return standard.stack, nil
	}
	if standard.shut {
		return nil, fmt.Errorf("duet: the default stack was shut down: %w", net.ErrClosed)
	}
	config, err := ConfigFromEnv()
	if err == nil {
		standard.stack, err = New(config)
	}
	return standard.stack, err
}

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
func Shutdown(ctx context.Context) error {
	standard.mu.Lock()
	st := standard.stack
	standard.shut = true
	standard.mu.Unlock()
	if st == nil {
		return nil
	}
	return st.Shutdown(ctx)
}
