package libos

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"

	"github.com/duet/duet/internal/addressing/hostnet"
	"github.com/duet/duet/libos/internal/engine"
	"github.com/duet/duet/libos/internal/loopback"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/tcpip"
)

// openOnHostAddrs starts a stack that shares the addresses which the kernel has on an interface (DUET_ADDR=host).
func openOnHostAddrs(s *settings, kernel *kernelBackend) (backend, error) {
	share := hostnet.NewShare(hostnet.ShareConfig{Interface: s.link.iface(), Logger: s.logger})
	config := s.engineConfig()
	config.Role, config.Ports, config.Addressing.Solicit, config.Reaches = tcpip.RoleKernelClient, share, share.Solicit, share.Reaches
	e, err := s.startOnDirectLink(config, func(link nic.Link) error {
		filterer, ok := link.(driver.PortFilterer)
		if !ok {
			return errors.New("DUET_ADDR=host: this link cannot take single ports; give Duet an address of its own")
		}
		return share.SetLink(filterer) // which gives a reopened link the ports that the last one had
	})
	if err != nil {
		return nil, err
	}
	err = share.Follow(e)
	if err == nil && len(e.Addrs()) == 0 {
		err = fmt.Errorf("DUET_ADDR=host, but %s has no address; give it one, or give Duet one of its own", share.Interface())
	}
	if err != nil {
		share.Close()
		_ = e.Shutdown(context.Background()) // it has no connection to wait for
		return nil, err
	}
	b := newLinkBackend(e, kernel)
	b.split = &hostSplit{services: kernel.services, share: share, engine: e}
	return b, nil
}

// A hostSplit gives the engine the TCP and unicast UDP that cross one interface, and leaves all else to the kernel.
type hostSplit struct {
	*services
	share        *hostnet.Share
	engine       *engine.Engine
	portsWarning sync.Once
}

func (h *hostSplit) kernelBinds(local netip.Addr) bool {
	onInterface := slices.ContainsFunc(h.engine.Addrs(), func(p netip.Prefix) bool { return p.Addr() == local.WithZone("") })
	return local.IsLoopback() || !local.IsUnspecified() && !onInterface
}

func (h *hostSplit) kernelReaches(remote netip.Addr) bool {
	return isLoopbackTarget(remote) || !h.share.Reaches(remote)
}

func (h *hostSplit) kernelRetries(err error) bool {
	if !errors.Is(err, syscall.EADDRNOTAVAIL) {
		return false
	}
	h.portsWarning.Do(func() {
		h.log().Warn("duet: the kernel carries the dials that the stack has no port for", "error", err)
	})
	return true
}

func (h *hostSplit) multicastInterface() (*net.Interface, error) {
	return net.InterfaceByName(h.share.Interface())
}

func (h *hostSplit) extendListener(ln *engine.Listener, at binding) error {
	at.local = netip.AddrPortFrom(at.local.Addr(), engine.EndpointOf(ln.Addr()).Port())
	kernel, err := h.share.Ports.Listen(at.network, at.local)
	if err == nil {
		ln.Include(loopback.WrapListener(kernel, at.network, h.streams))
	}
	h.extended(ln, at, err)
	return nil
}

func (h *hostSplit) extendUDP(c *engine.PacketConn, at binding) error {
	at.local = netip.AddrPortFrom(at.local.Addr(), engine.EndpointOf(c.LocalAddr()).Port())
	kernel, err := h.share.Ports.ListenUDP(at.network, at.local)
	if err == nil {
		c.Include(kernel)
	}
	h.extended(c, at, err)
	return nil
}

// extended follows an attempt to open the kernel socket for clients on the host and behind its other
// interfaces. A failure is not fatal: the port is reserved in the kernel, so nobody else can answer them.
func (h *hostSplit) extended(socket engineSocket, at binding, err error) {
	if err != nil {
		h.log().Warn("duet: the listener is open on the link, but the host's own clients cannot reach it", "network", at.network, "addr", at.addr(), "cause", err)
		return
	}
	for _, family := range []string{"4", "6"} {
		socket.AlsoClose(loopback.Mark(at.network[:3]+family, at.local.Port()))
	}
}

func (h *hostSplit) close() { h.share.Close() }
