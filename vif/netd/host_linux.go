package netd

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"syscall"

	"github.com/duet/duet/internal/addressing/hostnet"
	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/vif/internal/control"
)

// A host is the kernel, when it lends netd its addresses. The keeper's lock guards it.
type host struct {
	keeper   *keeper
	follower *hostnet.Follower
	link     hostLink // nil while none is open
	// taken has the ports of programs. A bound one is held on each address of the interface,
	// which leaves the program its loopback listener. A block is held on all at once, in blocks.
	taken       map[driver.PortRange]map[netip.Addr]io.Closer
	blocks      hostnet.Ports
	descriptors int // how many those take
}

type hostLink interface {
	nic.Filterer
	driver.PortFilterer
}

func (k *keeper) borrow() (err error) {
	iface, ok := strings.CutPrefix(k.setup.Link.String(), "xdp:")
	if !ok {
		return fmt.Errorf("--addr host shares the kernel's interface, which %s cannot; use --link xdp:IFACE", k.setup.Link)
	}
	k.host = &host{keeper: k, taken: map[driver.PortRange]map[netip.Addr]io.Closer{}}
	k.host.follower, err = hostnet.Follow(iface, k.host)
	return err
}

func (h *host) close() {
	h.follower.Close()
	h.blocks.Close()
	for r := range h.taken {
		h.release(r)
	}
}

// use diverts the programs' ports on a link that has just been opened.
func (h *host) use(holder driver.Holder) error {
	link, ok := holder.(hostLink)
	if !ok {
		return errors.New("the link cannot share ports with the kernel; give --addr fixed addresses")
	}
	h.link = link
	for r := range h.taken {
		if err := link.TakePorts(r); err != nil {
			return err
		}
	}
	return link.SetFilter(nic.Filter{Addrs: h.keeper.network.Hosts()})
}

// SetNetwork implements hostnet.Observer.
func (h *host) SetNetwork(addrs []netip.Prefix, routes []netconf.Route) {
	k := h.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	addrs = slices.Clone(addrs)
	for r := range h.taken {
		if r.Count > 1 {
			continue
		}
		for addr, err := range h.holdOnEach(r, control.Network{Addrs: addrs}.Hosts()) {
			k.log.Error("leaving an address to the kernel, since a program's port is in use there", "addr", addr, "port", r.First, "cause", err)
			addrs = slices.DeleteFunc(addrs, func(p netip.Prefix) bool { return p.Addr() == addr })
		}
	}
	// They must fit a message. The longest prefixes come first.
	k.setNetwork(control.Network{Addrs: addrs, Routes: routes[max(len(routes)-netconf.MaxRoutes, 0):]})
	if h.link == nil {
		return
	}
	if err := h.link.SetFilter(nic.Filter{Addrs: k.network.Hosts()}); err != nil {
		k.log.Error("cannot take over ports on the host's new addresses; restart netd", "cause", err)
	}
}

// SetNeighbour implements hostnet.Observer.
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
		if len(c.neighbours) < maxNeighbours { // or else the stack asks again
			c.neighbours[addr] = mac
		}
		k.brief(c)
	}
}

// TakePorts implements driver.PortFilterer. It reserves them in the kernel first, so that none of the kernel's is ever diverted.
func (h *host) TakePorts(r driver.PortRange) (err error) {
	var files syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) == nil && uint64(h.descriptors+r.Count*max(len(h.keeper.network.Addrs), 1)) > files.Cur/2 {
		return fmt.Errorf("%w: the host's ports would take half of netd's descriptors; raise its `ulimit -n`", syscall.EMFILE)
	}
	h.taken[r] = map[netip.Addr]io.Closer{}
	if r.Count == 1 {
		for _, refusal := range h.holdOnEach(r, h.keeper.network.Hosts()) {
			err = refusal
		}
	} else {
		h.descriptors += r.Count
		err = h.blocks.Reserve(r)
	}
	if err == nil && h.link != nil {
		err = h.link.TakePorts(r)
	}
	if err != nil {
		h.release(r)
	}
	return err
}

// ReturnPorts implements driver.PortFilterer.
func (h *host) ReturnPorts(r driver.PortRange) (err error) {
	if h.link != nil {
		err = h.link.ReturnPorts(r)
	}
	h.release(r)
	return err
}

func (h *host) release(r driver.PortRange) {
	for _, socket := range h.taken[r] {
		_ = socket.Close()
		h.descriptors--
	}
	if delete(h.taken, r); r.Count > 1 {
		h.blocks.Release(r)
		h.descriptors -= r.Count
	}
}

// holdOnEach holds a bound port on just these addresses, and returns those where it cannot.
func (h *host) holdOnEach(r driver.PortRange, addrs []netip.Addr) map[netip.Addr]error {
	held, refusals := h.taken[r], map[netip.Addr]error{}
	for addr, socket := range held {
		if !slices.Contains(addrs, addr) {
			_ = socket.Close()
			delete(held, addr)
			h.descriptors--
		}
	}
	for _, addr := range addrs {
		if held[addr] != nil {
			continue
		}
		socket, err := h.follower.Hold(r.UDP, netip.AddrPortFrom(addr, r.First))
		if err != nil {
			refusals[addr] = err
			continue
		}
		held[addr] = socket
		h.descriptors++
	}
	return refusals
}
