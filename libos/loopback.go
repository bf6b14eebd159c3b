package libos

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/duet/duet/libos/internal/engine"
	"github.com/duet/duet/libos/internal/loopback"
)

const (
	// maxPortAttempts bounds the search for a port that is also free on the kernel's loopback.
	maxPortAttempts = 8
	// takeoverPoll is how often a listener that has taken a port over asks for that port on loopback too.
	takeoverPoll = 100 * time.Millisecond
)

// A stackSocket is an engine's listener or UDP socket.
type stackSocket interface {
	io.Closer
	AlsoClose(io.Closer)
}

// listenOnStack binds a socket. A wildcard socket also gets the loopback port that portOf returns.
func listenOnStack[S stackSocket](st *Stack, network string, local netip.AddrPort, bind func(string, netip.AddrPort) (S, error), portOf func(S) *loopback.Port) (none S, _ error) {
	fail := func(err error) (S, error) {
		return none, listenError(network, netAddr(network, local), st.names.apply(err))
	}
	wildcard := !local.Addr().IsValid() || local.Addr().IsUnspecified()
	for attempt := 1; ; attempt++ {
		socket, err := bind(network, local)
		if errors.Is(err, syscall.EADDRNOTAVAIL) && !wildcard {
			err = fmt.Errorf("%w; listen on DUET_ADDR, or leave the host out", err)
		}
		if err != nil {
			return fail(err)
		}
		if !wildcard || st.host != nil {
			return socket, nil
		}
		port := portOf(socket)
		port.Ephemeral = local.Port() == 0
		socket.AlsoClose(port)
		err = port.Bind()
		if port.Ephemeral && attempt < maxPortAttempts && isConflict(err) {
			defer socket.Close() // not sooner, or the next attempt could get the same port
			continue
		}
		if err = st.settleLoopback(port, err, netAddr(network, local)); err != nil {
			_ = socket.Close()
			return fail(err)
		}
		return socket, nil
	}
}

func udpLoopback(network string, shareable bool) func(*engine.PacketConn) *loopback.Port {
	return func(c *engine.PacketConn) *loopback.Port {
		return loopback.UDP(network, engine.EndpointOf(c.LocalAddr()).Port(), shareable, func(kernel *loopback.UDPConn) { c.Include(kernel) })
	}
}

// serveLoopback binds the loopback port of a wildcard socket.
func (st *Stack) serveLoopback(socket stackSocket, port *loopback.Port, addr net.Addr) error {
	socket.AlsoClose(port)
	return st.settleLoopback(port, port.Bind(), addr)
}

// settleLoopback takes the result of binding a loopback port, and returns it if the socket must not be used.
func (st *Stack) settleLoopback(port *loopback.Port, err error, addr net.Addr) error {
	_, incomplete := errors.AsType[*loopback.Incomplete](err)
	// An older netd on the host's address holds every ephemeral port with sockets that the kernel does not list.
	anyPort := port.Ephemeral && errors.Is(err, loopback.ErrUnknownHolder)
	switch {
	case st.takeover && isHeld(err):
		st.log().Warn("duet: the listener is open on the link, and will get its loopback port once that is free", "network", addr.Network(), "addr", addr, "cause", err)
		go st.awaitLoopback(port, addr)
	case incomplete || anyPort:
		st.log().Warn("duet: the listener is open on the link, but not on all of loopback", "network", addr.Network(), "addr", addr, "cause", err)
	default:
		return err
	}
	return nil
}

// awaitLoopback waits for the process whose port was taken over to leave the kernel's loopback too.
//
// Only a takeover waits. Any other holder, such as sshd, may be restarting, and must find its port free.
func (st *Stack) awaitLoopback(port *loopback.Port, addr net.Addr) {
	for {
		time.Sleep(takeoverPoll)
		err := port.Bind()
		if isHeld(err) || errors.Is(err, loopback.ErrUnknownHolder) {
			continue
		}
		if err != nil && !errors.Is(err, net.ErrClosed) {
			st.log().Warn("duet: the listener did not get all of its loopback port", "network", addr.Network(), "addr", addr, "cause", err)
		}
		return
	}
}

func isConflict(err error) bool {
	incomplete, ok := errors.AsType[*loopback.Incomplete](err)
	return ok && incomplete.Conflict || errors.Is(err, syscall.EADDRINUSE)
}

func isHeld(err error) bool {
	incomplete, ok := errors.AsType[*loopback.Incomplete](err)
	return ok && incomplete.Held
}

// markAsDuets tells the stacks of other users that the kernel's sockets on addr's port are a stack's.
func markAsDuets(socket stackSocket, network string, addr net.Addr) {
	for _, family := range []string{"4", "6"} {
		socket.AlsoClose(loopback.Mark(network[:3]+family, engine.EndpointOf(addr).Port()))
	}
}

// isLoopbackTarget reports whether a dial to addr goes to the host's loopback, as one to the unspecified address does.
func isLoopbackTarget(addr netip.Addr) bool { return addr.IsLoopback() || addr.IsUnspecified() }

var errNeedsLink = errors.New("the destination cannot be reached without the link")

// dialLoopback dials as a stack with these settings would, or returns errNeedsLink if that stack would use its link.
func dialLoopback(ctx context.Context, s *settings, network, address string) (net.Conn, error) {
	if strings.HasPrefix(network, "unix") {
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	if address == "" || !isTCP(network) && !isUDP(network) {
		return nil, errNeedsLink
	}
	var skippedServer atomic.Bool
	servers := nameServers{given: s.dns, dial: func(ctx context.Context, network, address string) (net.Conn, error) {
		server, _ := netip.ParseAddrPort(address)
		if !isLoopbackTarget(server.Addr()) || len(s.dns) == 0 && s.learnsNameServers() {
			skippedServer.Store(true)
			return nil, errNeedsLink
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}}
	targets, err := resolve(ctx, &net.Resolver{PreferGo: true, Dial: servers.connect}, network, address)
	// Where DNS comes before /etc/hosts, a skipped server might have given another address, but never for localhost (RFC 6761 section 6.3).
	host, _, _ := net.SplitHostPort(address)
	doubtful := skippedServer.Load() && (err != nil || !strings.EqualFold(strings.TrimSuffix(host, "."), "localhost"))
	if doubtful || slices.ContainsFunc(targets, func(target netip.AddrPort) bool { return !isLoopbackTarget(target.Addr()) }) {
		return nil, errNeedsLink
	}
	if err != nil {
		err = &net.OpError{Op: "dial", Net: network, Err: err}
		servers.correctError(err)
		return nil, err
	}
	return dialInTurn(targets, func(target netip.AddrPort) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, target.String())
	})
}

// learnsNameServers reports whether the network or netd may supply name servers in place of those in /etc/resolv.conf.
func (s *settings) learnsNameServers() bool { return s.network.SLAAC || s.link.kind == sharedLink }
