package libos

import (
	"errors"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/duet/duet/libos/internal/engine"
	"github.com/duet/duet/libos/internal/loopback"
)

// takeoverPoll is how often a listener that has taken a port over asks for that port on loopback too.
const takeoverPoll = 100 * time.Millisecond

// isLoopbackTarget reports whether a dial to addr goes to the host's loopback, as one to the unspecified address does.
func isLoopbackTarget(addr netip.Addr) bool { return addr.IsLoopback() || addr.IsUnspecified() }

// A loopbackSplit leaves only loopback to the kernel.
type loopbackSplit struct {
	*services
	takeover bool // that of Config, on the shared link
}

func (loopbackSplit) kernelBinds(local netip.Addr) bool           { return local.IsLoopback() }
func (loopbackSplit) kernelReaches(remote netip.Addr) bool        { return isLoopbackTarget(remote) }
func (loopbackSplit) kernelRetries(error) bool                    { return false }
func (loopbackSplit) multicastInterface() (*net.Interface, error) { return nil, nil }
func (loopbackSplit) close()                                      {}

func (s loopbackSplit) extendListener(ln *engine.Listener, at binding) error {
	if !at.isWildcard() {
		return nil
	}
	include := func(kernel net.Listener) { ln.Include(loopback.WrapListener(kernel, at.network, s.streams)) }
	return s.bindPort(ln, at, loopback.TCP(at.network, engine.EndpointOf(ln.Addr()).Port(), include))
}

func (s loopbackSplit) extendUDP(c *engine.PacketConn, at binding) error {
	if !at.isWildcard() {
		return nil
	}
	include := func(kernel *loopback.UDPConn) { c.Include(kernel) }
	return s.bindPort(c, at, loopback.UDP(at.network, engine.EndpointOf(c.LocalAddr()).Port(), at.shareable, include))
}

// bindPort binds a wildcard socket's port on loopback. It returns an error if the socket must not be used.
func (s loopbackSplit) bindPort(socket engineSocket, at binding, port *loopback.Port) error {
	port.Ephemeral = at.local.Port() == 0
	socket.AlsoClose(port)
	err := port.Bind()
	incomplete, isIncomplete := errors.AsType[*loopback.Incomplete](err)
	// An older netd on the host's address holds every ephemeral port, with sockets that the kernel does not list.
	unavoidable := port.Ephemeral && errors.Is(err, loopback.ErrUnknownHolder)
	switch {
	case at.mayChangePort && (isIncomplete && incomplete.Conflict || errors.Is(err, syscall.EADDRINUSE)):
		return errChangePort
	case s.takeover && isHeld(err):
		s.warn("duet: the listener is open on the link, and will get its loopback port once that is free", at, err)
		go s.awaitPort(at, port)
	case isIncomplete || unavoidable:
		s.warn("duet: the listener is open on the link, but not on all of loopback", at, err)
	default:
		return err
	}
	return nil
}

// awaitPort waits for the process whose port was taken over to leave the kernel's loopback too.
//
// Only a takeover waits. Any other holder, such as sshd, may be restarting, and must find its port free.
func (s loopbackSplit) awaitPort(at binding, port *loopback.Port) {
	for {
		time.Sleep(takeoverPoll)
		err := port.Bind()
		if isHeld(err) || errors.Is(err, loopback.ErrUnknownHolder) {
			continue
		}
		if err != nil && !errors.Is(err, net.ErrClosed) {
			s.warn("duet: the listener did not get all of its loopback port", at, err)
		}
		return
	}
}

func (s loopbackSplit) warn(message string, at binding, cause error) {
	s.log().Warn(message, "network", at.network, "addr", at.addr(), "cause", cause)
}

func isHeld(err error) bool {
	incomplete, ok := errors.AsType[*loopback.Incomplete](err)
	return ok && incomplete.Held
}
