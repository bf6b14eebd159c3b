package libos

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"

	"github.com/duet/duet/internal/addressing/hostnet"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/tcpip"
)

// A host is a stack's share of the kernel's addresses, with DUET_ADDR=host.
type host struct {
	*hostnet.Share
	device   string
	ports    *hostnet.Ports
	shortage sync.Once // of ports, which is worth one warning
}

func (h *host) reaches(addr netip.Addr) bool { return h.Reaches(addr) }
func (h *host) close()                       { h.Close() }

// startHost starts a stack on the kernel's own addresses.
func (st *Stack) startHost(s *settings) error {
	config := s.engineConfig()
	h := &host{Share: hostnet.NewShare(hostnet.ShareConfig{Interface: s.link.device, Logger: config.Logger})}
	h.device, h.ports = h.Interface(), &h.Ports
	config.Role, config.Ports, config.Addressing.Solicit, config.Reaches = tcpip.RoleKernelClient, h, h.Solicit, h.Reaches
	e, err := s.startOnLink(config, h.divertTo)
	if err != nil {
		return err
	}
	err = h.Follow(e)
	if err == nil && len(e.Addrs()) == 0 {
		err = fmt.Errorf("DUET_ADDR=host, but %s has no address; give it one, or give Duet one of its own", h.Interface())
	}
	if err != nil {
		h.Close()
		_ = e.Shutdown(context.Background()) // it has no connection to wait for
		return err
	}
	st.engine, st.host = e, h
	return nil
}

// divertTo gives a new link the ports that the last one had.
func (h *host) divertTo(link nic.Link) error {
	filterer, ok := link.(driver.PortFilterer)
	if !ok {
		return errors.New("DUET_ADDR=host: this link cannot take single ports; give Duet an address of its own")
	}
	return h.SetLink(filterer)
}
