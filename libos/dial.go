package libos

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"time"

	"github.com/duet/duet/libos/internal/engine"
)

// minAttempt is the least time that one of several addresses is given, as in package net.
const minAttempt = 2 * time.Second

var errMissingAddress = errors.New("missing address")

// DialContext is [net.Dialer.DialContext]. Names are looked up through the stack.
func (st *Stack) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	closed := &net.OpError{Op: "dial", Net: network, Err: net.ErrClosed}
	if st.closing.Err() != nil {
		return nil, closed
	}
	// Shutdown must also end lookups and the kernel's dials.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(st.closing, cancel)()
	c, err := st.dial(ctx, network, address)
	if err != nil && st.closing.Err() != nil {
		return nil, closed
	}
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		st.servers.blame(failure)
	}
	return c, err
}

func (st *Stack) dial(ctx context.Context, network, address string) (net.Conn, error) {
	fail := func(err error) (net.Conn, error) { return nil, &net.OpError{Op: "dial", Net: network, Err: err} }
	if !st.ownsLink() || !isTCP(network) && !isUDP(network) {
		c, err := (&net.Dialer{Resolver: st.resolver}).DialContext(ctx, network, address)
		if err != nil || st.relay == nil || !isTCP(network) {
			return c, err
		}
		sayLocalIsSlow()
		if c, err = st.engine.Adopt(c, st.relay, engine.Dialled); err != nil {
			return fail(err)
		}
		return c, nil
	}
	if address == "" {
		return fail(errMissingAddress)
	}
	targets, err := st.resolve(ctx, network, address)
	if err != nil {
		return fail(err)
	}
	var first error
	for i, target := range targets {
		c, err := st.dialOne(ctx, network, target, len(targets)-i)
		if err == nil {
			return c, nil
		}
		first = cmp.Or(first, err)
	}
	return nil, first
}

// dialOne tries one address, for its share of the time that is left.
func (st *Stack) dialOne(ctx context.Context, network string, target netip.AddrPort, targetsLeft int) (c net.Conn, err error) {
	if deadline, ok := ctx.Deadline(); ok && targetsLeft > 1 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, max(time.Until(deadline)/time.Duration(targetsLeft), minAttempt))
		defer cancel()
	}
	switch addr := target.Addr(); {
	case addr.IsLoopback() || addr.IsUnspecified():
		return new(net.Dialer).DialContext(ctx, network, target.String())
	case ctx.Err() != nil:
		err = ctx.Err()
	case isTCP(network):
		c, err = st.engine.Dial(ctx, network, target)
	default:
		c, err = st.engine.BindUDP(network, netip.AddrPort{}, target)
	}
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Addr: netAddr(network, target), Err: err}
	}
	return c, nil
}
