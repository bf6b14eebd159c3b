package libos

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/duet/duet/internal/addressing/dhcp"
	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/libos/internal/engine"
	"github.com/duet/duet/tcpip"
)

// joinPatience bounds New's wait for addresses. DHCP has tried five times by then.
const joinPatience = 30 * time.Second

// startDirect starts a stack that has a link of its own.
func (st *Stack) startDirect(ctx context.Context, s *settings) (err error) {
	if config := s.engineConfig(); s.device != nil {
		config.Open = once(s.device)
		st.engine, err = engine.Start(config)
	} else {
		st.engine, err = s.startOnLink(config, nil)
	}
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, s.patience)
	defer cancel()
	if err = s.join(ctx, st.engine); err != nil {
		cancel()
		_ = st.engine.Shutdown(ctx)
	}
	return err
}

func (s *settings) engineConfig() engine.Config {
	return engine.Config{
		Name: s.link.String(), Zone: s.link.zone(), Loops: s.queues, Budget: s.budget, Polling: s.polling,
		Addrs: s.network.Addrs, Routes: stackRoutes(s.network.Routes),
		DHCP: s.network.DHCP, Autoconfigure: s.network.SLAAC, Identity: s.name, CheckLease: dhcp.RefuseHostAddr,
	}
}

func stackRoutes(routes []netconf.Route) (converted []tcpip.Route) {
	for _, route := range routes {
		converted = append(converted, tcpip.Route(route))
	}
	return converted
}

// join waits until the stack has the addresses that it was asked to have.
func (s *settings) join(ctx context.Context, e *engine.Engine) error {
	asked := s.network
	firstGiven := func(among func(netip.Prefix) bool) (netip.Addr, bool) {
		if i := slices.IndexFunc(asked.Addrs, among); i >= 0 {
			return asked.Addrs[i].Addr(), true
		}
		return netip.Addr{}, false
	}
	duplicate := func(n engine.Network) (netip.Addr, bool) {
		return firstGiven(func(p netip.Prefix) bool { return slices.Contains(n.Duplicates, p.Addr()) })
	}
	unchecked := func(n engine.Network) (netip.Addr, bool) {
		return firstGiven(func(p netip.Prefix) bool { return !slices.Contains(n.Addrs, p) })
	}
	reachable := func(n engine.Network) bool {
		return len(asked.Addrs) > 0 || slices.ContainsFunc(n.Addrs, func(p netip.Prefix) bool { return p.Addr().IsGlobalUnicast() })
	}
	n := e.AwaitNetwork(ctx, func(n engine.Network) bool {
		_, refused := duplicate(n)
		_, waiting := unchecked(n)
		return refused || !waiting && n.Leased == asked.DHCP && reachable(n) && !slices.ContainsFunc(n.Tentative, netip.Addr.IsGlobalUnicast)
	})
	if errors.Is(ctx.Err(), context.Canceled) {
		return fmt.Errorf("shut down while waiting for an address: %w", net.ErrClosed)
	}
	if addr, refused := duplicate(n); refused {
		return fmt.Errorf("DUET_ADDR: another host on %s has %s; give a free address", s.link, addr)
	}
	if addr, waiting := unchecked(n); waiting {
		return fmt.Errorf("DUET_ADDR: %s could not be checked for duplicates in %v; see that %s is up", addr, s.patience, s.link)
	}
	switch {
	case asked.DHCP && !n.Leased && reachable(n):
		slog.Warn("duet: no DHCP lease yet; going on with the other addresses", "link", s.link.String(), "error", e.LeaseTrouble())
	case asked.DHCP && !n.Leased:
		trouble, cure := e.LeaseTrouble(), "check the link, DUET_VLAN and the server, or give an address"
		if errors.Is(trouble, dhcp.ErrHostsOwn) {
			cure = "use DUET_ADDR=host to share it"
		}
		return fmt.Errorf("DUET_ADDR=dhcp: no lease on %s in %v: %w; %s", s.link, s.patience, trouble, cure)
	case !reachable(n):
		return fmt.Errorf("DUET_ADDR=slaac: no router on %s advertised a usable prefix in %v; check the link and the router, or give an address", s.link, s.patience)
	}
	return nil
}
