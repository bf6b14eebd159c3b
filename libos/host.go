package libos

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/duet/duet/internal/addressing/hostnet"
	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/libos/internal/engine"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
)

// A host lends its addresses to a stack, one port at a time. It implements engine.Landlord.
type host struct {
	device   string
	follower atomic.Pointer[hostnet.Follower]
	ports    hostnet.Ports
	close    func()
	shortage sync.Once // of ports, which is worth one warning

	mu    sync.Mutex
	link  driver.PortFilterer
	taken []driver.PortRange
}

// startHost starts a stack on the kernel's own addresses.
func (st *Stack) startHost(s *settings) (err error) {
	h := &host{device: s.link.device}
	config := s.engineConfig()
	config.Borrowed, config.Ports, config.Solicit, config.Reaches = true, h, h.solicit, h.reaches
	e, err := s.startOnLink(config, h.divertTo)
	if err != nil {
		return err
	}
	follower, err := hostnet.Follow(h.device, hostObserver{e})
	if err == nil && len(e.Addrs()) == 0 {
		follower.Close()
		err = fmt.Errorf("DUET_ADDR=host, but %s has no address; give it one, or give Duet one of its own", h.device)
	}
	if err != nil {
		_ = e.Shutdown(context.Background()) // it has no connection to wait for
		return err
	}
	h.follower.Store(follower)
	h.close = sync.OnceFunc(func() {
		follower.Close()
		h.ports.Close()
	})
	st.engine, st.host = e, h
	return nil
}

type hostObserver struct{ *engine.Engine }

func (o hostObserver) SetNetwork(addrs []netip.Prefix, routes []netconf.Route) {
	o.Engine.SetNetwork(addrs, stackRoutes(routes))
}

func (h *host) solicit(addr netip.Addr) {
	if follower := h.follower.Load(); follower != nil {
		follower.Solicit(addr)
	}
}

// reaches reports whether addr is the stack's to send to, rather than the kernel's.
func (h *host) reaches(addr netip.Addr) bool {
	return (addr.Zone() == "" || addr.Zone() == h.device) && h.follower.Load().Reaches(addr.WithZone(""))
}

// divertTo gives a new link the ports that the last one had.
func (h *host) divertTo(link nic.Link) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	filterer, ok := link.(driver.PortFilterer)
	if !ok {
		return errors.New("DUET_ADDR=host: this link cannot take single ports; give Duet an address of its own")
	}
	for _, r := range h.taken {
		if err := filterer.TakePorts(r); err != nil {
			return err
		}
	}
	h.link = filterer
	return nil
}

// take diverts ports that the kernel has reserved, or else gives them back.
func (h *host) take(ranges ...driver.PortRange) error {
	h.taken = append(h.taken, ranges...)
	for _, r := range ranges {
		if err := h.link.TakePorts(r); err != nil {
			h.giveBack(ranges...)
			return err
		}
	}
	return nil
}

func (h *host) giveBack(ranges ...driver.PortRange) {
	for _, r := range ranges {
		if i := slices.Index(h.taken, r); i >= 0 {
			h.taken = slices.Delete(h.taken, i, i+1)
			_ = h.link.ReturnPorts(r) // a link that has failed diverts nothing
			h.ports.Release(r)
		}
	}
}

func onePort(network string, port uint16) driver.PortRange {
	return driver.PortRange{UDP: network == "udp", First: port, Count: 1}
}

func blockAt(first uint16) []driver.PortRange {
	return []driver.PortRange{{First: first, Count: hostnet.BlockSize}, {UDP: true, First: first, Count: hostnet.BlockSize}}
}

func (h *host) Bind(network string, port uint16) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	r := onePort(network, port)
	if slices.ContainsFunc(h.taken, func(t driver.PortRange) bool { return t.UDP == r.UDP && int(port-t.First) < t.Count }) {
		return nil
	}
	if err := h.ports.Reserve(r); err != nil {
		return err
	}
	return h.take(r)
}

func (h *host) Unlisten(uint16) {}

func (h *host) Release(network string, port uint16) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.giveBack(onePort(network, port))
}

func (h *host) Lease() (first uint16, count int, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if first, err = h.ports.ReserveBlock(); err == nil {
		err = h.take(blockAt(first)...)
	}
	return first, hostnet.BlockSize, err
}

func (h *host) Return(first uint16) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.giveBack(blockAt(first)...)
}
