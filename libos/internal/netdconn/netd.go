package netdconn

import (
	"context"
	"net"
	"net/netip"

	"github.com/duet/duet/libos/internal/engine"
	"github.com/duet/duet/libos/internal/shm"
)

// A Broker is a program's attachment to netd.
type Broker interface {
	// Serves reports whether addr may be that of one of netd's programs.
	Serves(addr netip.Addr) bool
	// Pair waits until the program at the far end has asked too, and returns a descriptor of size bytes of memory.
	Pair(ctx context.Context, local, remote netip.AddrPort, size int) (memory int, err error)
}

// A Netd picks out a stack's connections to netd's programs. A nil one, for a stack on another link, finds none.
type Netd struct {
	Broker
	Streams *shm.Group
}

// Wrap returns a [*Conn] in place of a new connection of the engine's to one of netd's programs, and any other as it is.
func (n *Netd) Wrap(c net.Conn, network string) net.Conn {
	if own, ok := c.(*engine.Conn); ok {
		if wrapped := n.NewConn(own, network); wrapped != nil {
			return wrapped
		}
	}
	return c
}

// WrapListener has Accept apply Wrap.
func (n *Netd) WrapListener(ln *engine.Listener, network string) net.Listener {
	if n == nil {
		return ln
	}
	return listener{ln, n, network}
}

type listener struct {
	*engine.Listener
	netd    *Netd
	network string
}

func (ln listener) Accept() (net.Conn, error) {
	c, err := ln.Listener.Accept()
	return ln.netd.Wrap(c, ln.network), err
}
