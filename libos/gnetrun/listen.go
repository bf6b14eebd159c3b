package gnetrun

import (
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"strings"

	gneterrors "github.com/panjf2000/gnet/v2/pkg/errors"
)

// listen opens an address in gnet's form, as a net.Listener or an *engine.PacketConn.
func (s *service) listen(protoAddr string) (io.Closer, error) {
	const cure = "write it as tcp://HOST:PORT, udp://HOST:PORT or unix://PATH"
	network, address, _ := strings.Cut(protoAddr, "://")
	network = strings.ToLower(network)
	if network == "" || address == "" || network != "unix" && strings.Contains(address, "/") {
		return nil, fmt.Errorf("%q: %w; %s", protoAddr, gneterrors.ErrInvalidNetworkAddress, cure)
	}
	switch network {
	case "unix":
		// gnet replaces the socket that an earlier run left behind.
		if file, err := os.Lstat(address); err == nil && file.Mode().Type() == fs.ModeSocket {
			_ = os.Remove(address) // Listen reports what follows from a failure
		}
		return s.stack.Listen(network, address)
	case "tcp", "tcp4", "tcp6":
		return s.stack.Listen(network, address)
	case "udp", "udp4", "udp6":
		c, err := s.listenPacket(network, address)
		if kernel, ok := c.(*net.UDPConn); ok {
			return s.engine.AdoptUDP(kernel)
		}
		return c, err
	}
	return nil, fmt.Errorf("%q: %w; %s", protoAddr, gneterrors.ErrUnsupportedProtocol, cure)
}

// listenPacket joins the group of a multicast address, as gnet does.
func (s *service) listenPacket(network, address string) (net.PacketConn, error) {
	group, err := netip.ParseAddrPort(address)
	if err != nil || !group.Addr().IsMulticast() {
		return s.stack.ListenPacket(network, address)
	}
	ifi, _ := net.InterfaceByIndex(s.options.MulticastInterfaceIndex) // or else the default one
	return s.stack.ListenMulticastUDP(network, ifi, net.UDPAddrFromAddrPort(group))
}
