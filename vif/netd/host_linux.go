package netd

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/duet/duet/internal/addressing/hostnet"
	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/vif/netd/internal/orders"
)

// A host is netd's share of the kernel's addresses, with --addr host. It implements hostnet.Observer.
type host struct {
	*hostnet.Share
	keeper *keeper
	link   nic.Filterer // nil while none is open; the keeper's lock guards it
}

func (k *keeper) followHost() error {
	iface, ok := strings.CutPrefix(k.setup.Link.String(), "xdp:")
	if !ok {
		return fmt.Errorf("--addr host shares the kernel's interface, which %s cannot; use --link xdp:IFACE", k.setup.Link)
	}
	// Each program has its own listener on the loopback address.
	k.host = &host{keeper: k, Share: hostnet.NewShare(hostnet.ShareConfig{Interface: iface, LeaveLoopback: true, Logger: k.log})}
	return k.host.Follow(k.host)
}

// use diverts the programs' ports on a link that has just been opened.
func (h *host) use(holder driver.Holder) error {
	link, ok := holder.(interface {
		nic.Filterer
		driver.PortFilterer
	})
	if !ok {
		return errors.New("the link cannot share ports with the kernel; give --addr fixed addresses")
	}
	h.link = link
	if err := h.SetLink(link); err != nil {
		return err
	}
	return link.SetFilter(nic.Filter{Addrs: h.keeper.network.IPs()})
}

// dropLink is called before the link is closed.
func (h *host) dropLink() {
	h.link = nil
	_ = h.SetLink(nil) // that cannot fail
}

func (h *host) SetNetwork(n netconf.Network) {
	k := h.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	if h.link != nil {
		if err := h.link.SetFilter(nic.Filter{Addrs: n.IPs()}); err != nil {
			k.log.Error("cannot take over ports on the host's new addresses; restart netd", "cause", err)
		}
	}
	// The routes must fit a message. The longest prefixes come first, and are left out first.
	n.Routes = n.Routes[max(len(n.Routes)-netconf.MaxRoutes, 0):]
	k.setNetwork(n)
}

func (h *host) SetNeighbour(addr netip.Addr, mac nic.MAC) {
	if mac == (nic.MAC{}) { // the kernel has forgotten it, which is no answer
		return
	}
	k := h.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	for c := range k.children {
		if c.neighbours == nil {
			c.neighbours = map[netip.Addr]nic.MAC{}
		}
		if len(c.neighbours) < orders.MaxNeighbours { // or else the stack asks again
			c.neighbours[addr] = mac
		}
		k.brief(c)
	}
}
