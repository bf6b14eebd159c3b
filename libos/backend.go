package libos

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"net/netip"

	"github.com/duet/duet/libos/internal/engine"
	"github.com/duet/duet/libos/internal/shm"
)

// A backend is what a Stack does on one kind of link. It opens sockets, and is
// not involved in their reads and writes. There are four:
//
//	kernelBackend     kernel
//	localBackend      local
//	linkBackend       tap:, xdp:, dpdk:, shared and Config.Device
//	dedicatedBackend  shared:dedicated
type backend interface {
	listen(network, address string) (net.Listener, error)
	listenPacket(network, address string) (net.PacketConn, error)
	// listenMulticast is given a network and a group that the Stack has checked.
	listenMulticast(network string, ifi *net.Interface, group *net.UDPAddr) (UDPConn, error)
	dial(ctx context.Context, network, address string) (net.Conn, error)

	addrs() []netip.Prefix
	// nameServers returns those that the network or netd supplies at present.
	nameServers() []netip.AddrPort
	mode() Mode
	switchTo(context.Context, Mode) error

	// loops returns the engine that runs gnet handlers, or nil if gnet itself must.
	loops() *engine.Engine
	// inspector fails if the kernel has all the sockets.
	inspector() (inspector, error)
	shutdown(context.Context) error
}

// openBackend is the one place where the link decides what kind of stack this is.
func openBackend(ctx context.Context, s *settings, services *services) (backend, error) {
	kernel := &kernelBackend{services: services}
	switch {
	case s.link.kind == kernelLink:
		services.streams = nil
		return kernel, nil
	case s.link.kind == localLink:
		return openLocal(s, kernel)
	case s.link.kind == sharedLink:
		return openShared(s, kernel)
	case s.network.Host:
		return openOnHostAddrs(s, kernel)
	}
	return openDirect(ctx, s, kernel)
}

// services are what a Stack provides to its back end.
type services struct {
	resolver *net.Resolver
	logger   *slog.Logger // nil means slog.Default()
	names    settingNames
	streams  *shm.Group // nil on the kernel link
}

func (s *services) log() *slog.Logger { return cmp.Or(s.logger, slog.Default()) }
