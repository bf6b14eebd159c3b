package relay

import (
	"net"
	"time"
)

// A Listener is a kernel listener whose connections are relayed.
type Listener struct {
	link    *Link
	kernel  *net.TCPListener
	network string
}

// Listen takes over a listener on network. On failure it closes it.
func (k *Link) Listen(kernel *net.TCPListener, network string) (*Listener, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.listeners == nil {
		_ = kernel.Close()
		return nil, net.ErrClosed
	}
	ln := &Listener{link: k, kernel: kernel, network: network}
	k.listeners[ln] = struct{}{}
	return ln, nil
}

// Accept implements [net.Listener].
func (ln *Listener) Accept() (net.Conn, error) {
	kernel, err := ln.kernel.AcceptTCP()
	if err != nil {
		return nil, err
	}
	c, err := ln.link.newConn(kernel, ln.network, kernelSide)
	if err != nil {
		return nil, &net.OpError{Op: "accept", Net: ln.network, Addr: ln.Addr(), Err: err}
	}
	return c, nil
}

// Addr implements [net.Listener].
func (ln *Listener) Addr() net.Addr { return ln.kernel.Addr() }

// SetDeadline is that of [net.TCPListener].
func (ln *Listener) SetDeadline(t time.Time) error { return ln.kernel.SetDeadline(t) }

// Close implements [net.Listener].
func (ln *Listener) Close() error {
	ln.link.mu.Lock()
	delete(ln.link.listeners, ln)
	ln.link.mu.Unlock()
	return ln.kernel.Close()
}
