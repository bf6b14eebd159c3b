package libos

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
)

var errMissingAddress = errors.New("missing address")

// DialContext is [net.Dialer.DialContext]. Names are looked up through the stack.
func (st *Stack) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	c, err := dialUntilClosed(ctx, st.closing, network, func(ctx context.Context) (net.Conn, error) { return st.dial(ctx, network, address) })
	st.servers.correctError(err)
	return c, err
}

// dialUntilClosed calls dial with a context that also ends with closing, since Shutdown must end lookups and the kernel's dials too.
func dialUntilClosed(ctx, closing context.Context, network string, dial func(context.Context) (net.Conn, error)) (c net.Conn, err error) {
	if closing.Err() == nil {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(closing, cancel)()
		if c, err = dial(ctx); err == nil || closing.Err() == nil {
			return c, err
		}
	}
	return nil, &net.OpError{Op: "dial", Net: network, Err: net.ErrClosed}
}

func (st *Stack) dial(ctx context.Context, network, address string) (net.Conn, error) {
	fail := func(err error) (net.Conn, error) { return nil, &net.OpError{Op: "dial", Net: network, Err: err} }
	if !st.ownsLink() || !isTCP(network) && !isUDP(network) {
		c, err := (&net.Dialer{Resolver: st.resolver}).DialContext(ctx, network, address)
		if err != nil || st.relay == nil || !isTCP(network) {
			return c, err
		}
		st.sayLocalIsSlow()
		if c, err = st.relay.Dialled(c.(*net.TCPConn), network); err != nil {
			return fail(err)
		}
		return c, nil
	}
	if address == "" {
		return fail(errMissingAddress)
	}
	if isTCP(network) && !isLiteral(address) {
		return st.dialName(ctx, network, address)
	}
	targets, err := resolve(ctx, st.resolver, network, address)
	if err != nil {
		return fail(err)
	}
	slices.SortStableFunc(targets, func(a, b netip.AddrPort) int { return st.rank(a.Addr()) - st.rank(b.Addr()) })
	return dialInTurn(targets, func(target netip.AddrPort) (net.Conn, error) { return st.dialOne(ctx, network, target) })
}

// dialInTurn returns the first connection that opens, or else the first error.
func dialInTurn(targets []netip.AddrPort, dial func(netip.AddrPort) (net.Conn, error)) (net.Conn, error) {
	var first error
	for _, target := range targets {
		c, err := dial(target)
		if err == nil {
			return c, nil
		}
		first = cmp.Or(first, err)
	}
	return nil, first
}

func isLiteral(address string) bool {
	_, err := netip.ParseAddrPort(address)
	return err == nil
}

// dialName races a name's addresses.
//
// For a name that ends in a dot it looks each family up on its own, so that a slow answer delays only
// that family. Other names get one lookup, since two could stop at different entries of the search list.
func (st *Stack) dialName(ctx context.Context, network, address string) (net.Conn, error) {
	in := func(network string) lookup {
		return func(ctx context.Context) ([]netip.AddrPort, error) {
			return resolve(ctx, st.resolver, network, address)
		}
	}
	lookups := []lookup{in(network)}
	if host, _, _ := net.SplitHostPort(address); network == "tcp" && strings.HasSuffix(host, ".") && st.engine.SpeaksIPv6() {
		lookups = []lookup{in("tcp4"), in("tcp6")}
	}
	return race{
		rank:        st.rank,
		attempt:     func(ctx context.Context, to netip.AddrPort) (net.Conn, error) { return st.dialOne(ctx, network, to) },
		lookupError: func(err error) error { return &net.OpError{Op: "dial", Net: network, Err: err} },
	}.run(ctx, lookups...)
}

// isKernels reports whether the way to addr is through a kernel socket.
func (st *Stack) isKernels(addr netip.Addr) bool {
	return isLoopbackTarget(addr) || st.host != nil && !st.host.reaches(addr)
}

func (st *Stack) dialOne(ctx context.Context, network string, target netip.AddrPort) (c net.Conn, err error) {
	switch addr := target.Addr(); {
	case st.isKernels(addr):
		return new(net.Dialer).DialContext(ctx, network, target.String())
	case ctx.Err() != nil:
		err = ctx.Err()
	case isTCP(network):
		c, err = st.engine.Dial(ctx, network, netip.AddrPortFrom(addr.WithZone(""), target.Port()))
	default:
		c, err = st.engine.BindUDP(network, netip.AddrPort{}, target)
	}
	if st.host != nil && errors.Is(err, syscall.EADDRNOTAVAIL) {
		st.host.shortage.Do(func() {
			st.log().Warn("duet: the kernel carries the dials that the stack has no port for", "error", err)
		})
		return new(net.Dialer).DialContext(ctx, network, target.String())
	}
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Addr: netAddr(network, target), Err: err}
	}
	return c, nil
}
