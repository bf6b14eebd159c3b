package addressing

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/duet/duet/internal/addressing/dhcp"
)

// JoinTimeout is the usual bound on [Machine.Join]. DHCP has tried five times by then.
const JoinTimeout = 30 * time.Second

// Join waits until the stacks have the addresses that were asked for, and otherwise says
// what to do about it. If ctx ends first, the error matches [net.ErrClosed]. Call it without the lock.
func (m *Machine) Join(ctx context.Context, timeout time.Duration) error {
	waiting, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	state := m.Await(waiting, m.joinHasEnded)
	if errors.Is(ctx.Err(), context.Canceled) {
		return fmt.Errorf("shut down while waiting for an address: %w", net.ErrClosed)
	}
	if err := m.joinError(state, timeout); err != nil {
		return err
	}
	// The host's rules do see the traffic of a TAP device, as that of another machine.
	if kind, _, _ := strings.Cut(m.config.Link, ":"); kind == "xdp" || kind == "dpdk" {
		m.log().Info("duet: this address is a separate machine on the network, so the host's firewall rules do not cover it; "+
			"filter it upstream, or use "+m.config.spell("host")+" on an xdp: link", "link", m.config.Link, "addr", state.First().Addr())
	}
	return nil
}

// joinHasEnded does not wait for a link-local address, which nobody can have been told yet.
func (m *Machine) joinHasEnded(s *State) bool {
	return m.duplicate(s).IsValid() ||
		!m.unchecked(s).IsValid() && s.Leased == m.config.Asked.DHCP && m.reachable(s) && !slices.ContainsFunc(s.Tentative, netip.Addr.IsGlobalUnicast)
}

func (m *Machine) joinError(s *State, waited time.Duration) error {
	c := &m.config
	switch duplicate, unchecked := m.duplicate(s), m.unchecked(s); {
	case duplicate.IsValid():
		return fmt.Errorf("%s: another host on %s has %s; give a free address", c.AddrSetting, c.Link, duplicate)
	case unchecked.IsValid():
		return fmt.Errorf("%s: %s could not be checked for duplicates in %v; see that %s is up", c.AddrSetting, unchecked, waited, c.Link)
	case c.Asked.DHCP && !s.Leased && m.reachable(s):
		m.log().Warn("duet: no DHCP lease yet; going on with the other addresses", "link", c.Link, "error", s.LeaseTrouble)
	case c.Asked.DHCP && !s.Leased:
		cure := fmt.Sprintf("check the link, %s and the server, or give an address", c.VLANSetting)
		if errors.Is(s.LeaseTrouble, dhcp.ErrHostsOwn) {
			cure = fmt.Sprintf("use %s to share it", c.spell("host"))
		}
		return fmt.Errorf("%s: no lease on %s in %v: %w; %s", c.spell("dhcp"), c.Link, waited, s.LeaseTrouble, cure)
	case !m.reachable(s):
		return fmt.Errorf("%s: no router on %s advertised a usable prefix in %v; check the link and the router, or give an address", c.spell("slaac"), c.Link, waited)
	}
	return nil
}

// spell writes a value of the address setting as the user would.
func (c *Config) spell(value string) string {
	if strings.HasPrefix(c.AddrSetting, "-") {
		return c.AddrSetting + " " + value
	}
	return c.AddrSetting + "=" + value
}

func (m *Machine) duplicate(s *State) netip.Addr {
	return m.firstAsked(func(addr netip.Addr) bool { return slices.Contains(s.Duplicates, addr) })
}

func (m *Machine) unchecked(s *State) netip.Addr {
	return m.firstAsked(func(addr netip.Addr) bool { return !s.Has(addr) })
}

// firstAsked returns an address that is not valid if none matches.
func (m *Machine) firstAsked(matches func(netip.Addr) bool) netip.Addr {
	for _, prefix := range m.config.Asked.Addrs {
		if matches(prefix.Addr()) {
			return prefix.Addr()
		}
	}
	return netip.Addr{}
}

func (m *Machine) reachable(s *State) bool {
	return len(m.config.Asked.Addrs) > 0 || slices.ContainsFunc(s.IPs(), netip.Addr.IsGlobalUnicast)
}
