package netd

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/duet/duet/internal/addressing/hostnet"
	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
)

// A hostShare is netd's share of the kernel's addresses, with --addr host. It implements hostnet.Observer.
type hostShare struct {
	*hostnet.Share
	network *network
}

func (nw *network) followHost() error {
	if nw.setup.Link.Kind != "xdp" {
		return fmt.Errorf("--addr host shares the kernel's interface, which %s cannot; use --link xdp:IFACE", nw.setup.Link)
	}
	if !mayActForOthers() {
		nw.log.Warn("the host's rules on a packet's owner will see netd's user, and not each program's; give netd CAP_SETUID and CAP_SETGID")
	}
	// Each program has its own listener on the loopback address.
	nw.hostShare = &hostShare{network: nw, Share: hostnet.NewShare(hostnet.ShareConfig{Interface: nw.setup.Link.Interface(), LeaveLoopback: true, Logger: nw.log})}
	return nw.hostShare.Follow(nw.hostShare)
}

// divertPorts has a link that has just been opened take the programs' ports from the kernel.
func (h *hostShare) divertPorts(holder driver.Holder) error {
	link, ok := holder.(interface {
		nic.Filterer
		driver.PortFilterer
	})
	if !ok {
		return errors.New("the link cannot share ports with the kernel; give --addr fixed addresses")
	}
	if err := h.SetLink(link); err != nil {
		return err
	}
	return link.SetFilter(nic.Filter{Addrs: h.network.current.IPs()})
}

func (h *hostShare) SetNetwork(n netconf.Network) {
	nw := h.network
	nw.mu.Lock()
	defer nw.mu.Unlock()
	if nw.heldLink != nil {
		if err := nw.heldLink.SetFilter(nic.Filter{Addrs: n.IPs()}); err != nil {
			nw.log.Error("cannot take over ports on the host's new addresses; restart netd", "cause", err)
		}
	}
	// The routes must fit a message. The longest prefixes come first, and are left out first.
	n.Routes = n.Routes[max(len(n.Routes)-netconf.MaxRoutes, 0):]
	nw.set(n)
}

func (h *hostShare) SetNeighbour(addr netip.Addr, mac nic.MAC) {
	if mac == (nic.MAC{}) { // The kernel has forgotten the neighbour, so there is nothing to pass on.
		return
	}
	nw := h.network
	nw.mu.Lock()
	defer nw.mu.Unlock()
	nw.forwarders.addNeighbour(addr, mac)
}
