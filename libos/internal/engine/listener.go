package engine

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/duet/duet/tcpip"
)

// acceptRetry is the pause after a kernel listener has run out of descriptors or memory.
const acceptRetry = 50 * time.Millisecond

// A Listener accepts connections from every loop, and from the kernel listeners that it includes.
type Listener struct {
	engine     *Engine
	network    string
	addr       net.Addr
	stacks     []*tcpip.Listener // by loop
	claimed    bool              // its port is held with the network server
	turn       atomic.Uint32
	fromKernel chan net.Conn
	done       chan struct{}

	mu              sync.Mutex // taken after a loop's
	acceptors       waitQueue
	waiters         waiterPool
	arrivals        uint64
	shares          []*ListenerShare
	closed          bool
	portLost        bool
	kernelListeners []net.Listener
	alsoClose       []io.Closer
}

func (e *Engine) newListener(network string) *Listener {
	ln := &Listener{engine: e, network: network, fromKernel: make(chan net.Conn, 1), done: make(chan struct{})}
	ln.acceptors, ln.waiters.lock = newWaitQueue(), &ln.mu
	return ln
}

// Listen binds local on every loop. The caller wraps its error in a net.OpError.
func (e *Engine) Listen(network string, local netip.AddrPort) (*Listener, error) {
	ln := e.newListener(network)
	err := e.ports.take(e.closing, local.Port(), func() error { return ln.bind(unzoned(local)) })
	if err == nil && local.Port() != 0 {
		err = e.ports.claim("tcp", local.Port())
		ln.claimed = err == nil
	}
	if err != nil {
		_ = ln.Close()
		return nil, asSyscall("bind", err)
	}
	return ln, e.track(ln)
}

func (ln *Listener) bind(local netip.AddrPort) error {
	// Listeners bind one at a time, or two listeners could each get the port on some of the loops.
	ln.engine.mu.Lock()
	defer ln.engine.mu.Unlock()
	for _, l := range ln.engine.loops {
		l.mu.Lock()
		bound, err := l.stack.Listen(local, listenerWatcher{ln, l})
		if err == nil && len(ln.stacks) > 0 {
			bound.ShareCookies(ln.stacks[0])
		}
		l.mu.Unlock()
		if err != nil {
			return err
		}
		ln.stacks, local = append(ln.stacks, bound), bound.LocalAddr()
	}
	ln.addr = net.TCPAddrFromAddrPort(ln.engine.boundAddr(local))
	return nil
}

// AlsoClose has Close close other, just before the kernel listeners. If the listener is closed already, it closes other now.
func (ln *Listener) AlsoClose(other io.Closer) {
	ln.mu.Lock()
	closed := ln.closed
	if !closed {
		ln.alsoClose = append(ln.alsoClose, other)
	}
	ln.mu.Unlock()
	if closed {
		_ = other.Close()
	}
}

// Include makes the listener also accept from kernel, which it will close.
func (ln *Listener) Include(kernel net.Listener) {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	if ln.closed {
		_ = kernel.Close()
		return
	}
	ln.kernelListeners = append(ln.kernelListeners, kernel)
	go func() {
		defer ln.discardFromKernel()
		for {
			c, err := kernel.Accept()
			if errors.Is(err, net.ErrClosed) {
				return
			}
			if err != nil {
				time.Sleep(acceptRetry)
				continue
			}
			select {
			case ln.fromKernel <- c:
				ln.announce()
			case <-ln.done:
				_ = c.Close()
			}
		}
	}()
}

func (ln *Listener) discardFromKernel() {
	select {
	case c := <-ln.fromKernel:
		_ = c.Close()
	default:
	}
}

type listenerWatcher struct {
	listener *Listener
	loop     *Loop
}

func (w listenerWatcher) Ready(tcpip.Events) {
	if w.listener.announce() {
		w.loop.shouldYield = true
	}
}

func (ln *Listener) announce() bool {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	ln.arrivals++
	woke := ln.acceptors.wake()
	for _, share := range ln.shares {
		share.acceptors.signalled = true
		woke = share.acceptors.wake() || woke
	}
	return woke
}

// Accept implements net.Listener.
func (ln *Listener) Accept() (net.Conn, error) {
	for seen := ^uint64(0); ; {
		var err error
		if seen, err = ln.awaitArrival(seen); err != nil {
			return nil, ln.fail("accept", err)
		}
		if c := ln.take(); c != nil {
			return c, nil
		}
	}
}

func (ln *Listener) awaitArrival(seen uint64) (uint64, error) {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	for {
		switch {
		case ln.closed:
			return 0, net.ErrClosed
		case ln.portLost:
			return 0, errPortLost
		case ln.acceptors.expired():
			return 0, os.ErrDeadlineExceeded
		case ln.arrivals != seen:
			return ln.arrivals, nil
		}
		ln.acceptors.wait(&ln.waiters)
	}
}

func (ln *Listener) take() net.Conn {
	select {
	case c := <-ln.fromKernel:
		return c
	default:
	}
	first := int(ln.turn.Add(1))
	for i := range ln.stacks {
		if c := ln.takeFrom((first + i) % len(ln.stacks)); c != nil {
			return c
		}
	}
	return nil
}

func (ln *Listener) takeFrom(index int) *Conn {
	l := ln.engine.loops[index]
	l.mu.Lock()
	defer l.mu.Unlock()
	if tcp := ln.stacks[index].Accept(); tcp != nil {
		return l.newConn(tcp, ln.network)
	}
	return nil
}

// Addr implements net.Listener.
func (ln *Listener) Addr() net.Addr { return ln.addr }

// SetDeadline is that of net.TCPListener.
func (ln *Listener) SetDeadline(t time.Time) error {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	if ln.closed {
		return ln.fail("set", net.ErrClosed)
	}
	ln.acceptors.setDeadline(deadlineOf(t))
	return nil
}

// Close implements net.Listener.
func (ln *Listener) Close() error {
	ln.mu.Lock()
	closed := ln.closed
	ln.closed = true
	ln.acceptors.close()
	for _, share := range ln.shares {
		share.acceptors.close()
	}
	ln.mu.Unlock()
	// Even a second Close returns only once nothing more can be accepted.
	for index, bound := range ln.stacks {
		l := ln.engine.loops[index]
		l.mu.Lock()
		bound.Close()
		l.pushAt(clock())
		l.mu.Unlock()
	}
	if closed {
		return ln.fail("close", net.ErrClosed)
	}
	close(ln.done)
	for _, other := range ln.alsoClose {
		_ = other.Close()
	}
	for _, kernel := range ln.kernelListeners {
		_ = kernel.Close()
	}
	if ln.claimed {
		ln.engine.ports.closed("tcp", ln.stacks[0].LocalAddr().Port())
	}
	ln.engine.forget(ln)
	return nil
}

func (ln *Listener) fail(op string, err error) error {
	return &net.OpError{Op: op, Net: ln.network, Addr: ln.addr, Err: err}
}
