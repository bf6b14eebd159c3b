package libos

import (
	"errors"
	"net"
	"net/netip"
	"syscall"
)

var errNotAGroup = errors.New("not a multicast address of that network; give one in 224.0.0.0/4 or ff00::/8")

// ListenMulticastUDP is [net.ListenMulticastUDP]: the socket has group's port on
// every address of that family, and hears the group until it is closed. If the
// stack has a socket on that port already, the new one hears only its group. The
// interface matters only on the links local and kernel, and may be nil.
func (st *Stack) ListenMulticastUDP(network string, ifi *net.Interface, group *net.UDPAddr) (UDPConn, error) {
	fail := func(err error) (UDPConn, error) { return nil, listenError(network, group, err) }
	addr := group.AddrPort().Addr().Unmap().WithZone("")
	switch {
	case st.closing.Err() != nil:
		return fail(net.ErrClosed)
	case !isUDP(network):
		return fail(net.UnknownNetworkError(network))
	case !addr.IsMulticast() || !fitsNetwork(addr, network):
		return fail(errNotAGroup)
	case st.host != nil:
		own, err := net.InterfaceByName(st.host.device)
		if err != nil {
			return fail(err)
		}
		return st.listenMulticastOnKernel(network, own, group)
	case !st.ownsLink():
		return st.listenMulticastOnKernel(network, ifi, group)
	}
	c, err := st.engine.ListenUDP(network, netip.AddrPortFrom(unspecifiedLike(addr), uint16(group.Port)))
	if errors.Is(err, syscall.EADDRINUSE) {
		c, err = st.engine.ListenUDP(network, netip.AddrPortFrom(addr, uint16(group.Port)))
	} else if err == nil {
		if err = st.serveLoopback(c, udpLoopback(networkOf(network, addr), true)(c), c.LocalAddr()); err != nil {
			_ = c.Close()
		}
	}
	if err != nil {
		return fail(err)
	}
	if err := c.Join(addr); err != nil {
		_ = c.Close()
		return fail(err)
	}
	return c, nil
}

func (st *Stack) listenMulticastOnKernel(network string, ifi *net.Interface, group *net.UDPAddr) (UDPConn, error) {
	c, err := net.ListenMulticastUDP(network, ifi, group)
	if err != nil {
		return nil, err
	}
	if err := st.kernel.add(c); err != nil {
		return nil, listenError(network, group, err)
	}
	return c, nil
}
