package libos

import (
	"errors"
	"net"
	"net/netip"
	"syscall"
)

var errNotAGroup = errors.New("not a multicast address of that network; give one in 224.0.0.0/4 or ff00::/8")

// ListenMulticastUDP is [net.ListenMulticastUDP]. The socket has group's port on
// every address of that family, and receives the group's datagrams until it is
// closed. If the stack has a socket on that port already, the new one receives only
// the group's. The interface matters only on the links local and kernel, and may be nil.
func (st *Stack) ListenMulticastUDP(network string, ifi *net.Interface, group *net.UDPAddr) (UDPConn, error) {
	switch addr := groupAddr(group); {
	case st.closing.Err() != nil:
		return nil, listenError(network, group, net.ErrClosed)
	case !isUDP(network):
		return nil, listenError(network, group, net.UnknownNetworkError(network))
	case !addr.IsMulticast() || !fitsNetwork(addr, network):
		return nil, listenError(network, group, errNotAGroup)
	}
	return st.backend.listenMulticast(network, ifi, group)
}

func groupAddr(group *net.UDPAddr) netip.Addr { return group.AddrPort().Addr().Unmap().WithZone("") }

func (b *linkBackend) listenMulticast(network string, _ *net.Interface, group *net.UDPAddr) (UDPConn, error) {
	addr, port := groupAddr(group), uint16(group.Port)
	switch ifi, err := b.split.multicastInterface(); {
	case err != nil:
		return nil, listenError(network, group, err)
	case ifi != nil:
		return b.kernel.listenMulticast(network, ifi, group)
	}
	at := binding{network: networkOf(network, addr), local: netip.AddrPortFrom(unspecifiedLike(addr), port), shareable: true}
	c, err := b.engine.ListenUDP(network, at.local)
	if errors.Is(err, syscall.EADDRINUSE) {
		at.local = netip.AddrPortFrom(addr, port)
		c, err = b.engine.ListenUDP(network, at.local)
	}
	if err != nil {
		return nil, listenError(network, group, b.names.apply(err))
	}
	if err = b.split.extendUDP(c, at); err == nil {
		err = c.Join(addr)
	}
	if err != nil {
		_ = c.Close()
		return nil, listenError(network, group, err)
	}
	return c, nil
}
