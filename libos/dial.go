package libos

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
)

var errMissingAddress = errors.New("missing address")

func dialError(network string, err error) error {
	return &net.OpError{Op: "dial", Net: network, Err: err}
}

// dialUntilClosed calls dial with a context that also ends with closing, since Shutdown must end lookups and the kernel's dials too.
func dialUntilClosed(ctx, closing context.Context, network string, dial func(context.Context) (net.Conn, error)) (net.Conn, error) {
	if closing.Err() == nil {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(closing, cancel)()
		if c, err := dial(ctx); err == nil || closing.Err() == nil {
			return c, err
		}
	}
	return nil, dialError(network, net.ErrClosed)
}

func (b *linkBackend) dial(ctx context.Context, network, address string) (net.Conn, error) {
	switch {
	case !isTCP(network) && !isUDP(network):
		return b.kernel.dial(ctx, network, address)
	case address == "":
		return nil, dialError(network, errMissingAddress)
	case isTCP(network) && !isLiteral(address):
		return b.dialName(ctx, network, address)
	}
	targets, err := resolve(ctx, b.resolver, network, address)
	if err != nil {
		return nil, dialError(network, err)
	}
	slices.SortStableFunc(targets, func(x, y netip.AddrPort) int { return b.rank(x.Addr()) - b.rank(y.Addr()) })
	return dialInOrder(targets, func(target netip.AddrPort) (net.Conn, error) { return b.dialOne(ctx, network, target) })
}

// dialInOrder returns the first connection that opens, or else the first error.
func dialInOrder(targets []netip.AddrPort, dial func(netip.AddrPort) (net.Conn, error)) (net.Conn, error) {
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
func (b *linkBackend) dialName(ctx context.Context, network, address string) (net.Conn, error) {
	lookupIn := func(network string) lookup {
		return func(ctx context.Context) ([]netip.AddrPort, error) { return resolve(ctx, b.resolver, network, address) }
	}
	lookups := []lookup{lookupIn(network)}
	if host, _, _ := net.SplitHostPort(address); network == "tcp" && strings.HasSuffix(host, ".") && b.engine.SpeaksIPv6() {
		lookups = []lookup{lookupIn("tcp4"), lookupIn("tcp6")}
	}
	return dialRace{
		rank:        b.rank,
		attempt:     func(ctx context.Context, to netip.AddrPort) (net.Conn, error) { return b.dialOne(ctx, network, to) },
		lookupError: func(err error) error { return dialError(network, err) },
	}.run(ctx, lookups...)
}

func (b *linkBackend) dialOne(ctx context.Context, network string, target netip.AddrPort) (c net.Conn, err error) {
	switch addr := target.Addr(); {
	case b.split.kernelReaches(addr):
		return b.kernel.dial(ctx, network, target.String())
	case ctx.Err() != nil:
		err = ctx.Err()
	case isTCP(network):
		c, err = b.engine.Dial(ctx, network, netip.AddrPortFrom(addr.WithZone(""), target.Port()))
	default:
		c, err = b.engine.BindUDP(network, netip.AddrPort{}, target)
	}
	switch {
	case err == nil:
		return b.netd.Wrap(c, network), nil
	case b.split.kernelRetries(err):
		return b.kernel.dial(ctx, network, target.String())
	}
	return nil, &net.OpError{Op: "dial", Net: network, Addr: netAddr(network, target), Err: b.names.apply(err)}
}

// rank orders destinations by rules 1, 2, 5 and 6 of RFC 6724 section 6. IPv6 comes
// before IPv4, unless the stack has no source address of the same scope for it.
func (b *linkBackend) rank(addr netip.Addr) int {
	const native6, native4, mismatched6, unreachable = 0, 1, 2, 3
	source, err := b.engine.Source(addr.WithZone(""))
	switch viaKernel := b.split.kernelReaches(addr); {
	case err != nil && !viaKernel:
		return unreachable
	case addr.Is4():
		return native4
	case viaKernel || source.IsLinkLocalUnicast() != addr.IsLinkLocalUnicast() || source.IsPrivate() || addr.IsPrivate():
		return mismatched6
	}
	return native6
}
