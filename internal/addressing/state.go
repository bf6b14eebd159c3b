package addressing

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/duet/duet/internal/addressing/arpprobe"
	"github.com/duet/duet/internal/addressing/dhcp"
	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/tcpip"
)

// A State is what the stacks have at one time. It never changes once it has been published.
type State struct {
	netconf.Network
	// Filter is the traffic that the stacks need from their link.
	Filter nic.Filter
	// Leased says that there is a DHCP lease. It ends at LeaseEnd on the stacks' clock, and Release gives it back.
	Leased   bool
	LeaseEnd time.Duration
	Release  dhcp.Datagram
	// LeaseTrouble says why there is no lease, if one is wanted.
	LeaseTrouble error

	replaced chan struct{} // closed when there is a newer state
}

// State returns the present state. Any goroutine may call it.
func (m *Machine) State() *State { return m.state.Load() }

// Await returns the first state that is ready, or the present one when ctx ends. Call it without the lock.
func (m *Machine) Await(ctx context.Context, ready func(*State) bool) *State {
	for {
		state := m.State()
		if ready(state) {
			return state
		}
		select {
		case <-state.replaced:
		case <-ctx.Done():
			return m.State()
		}
	}
}

// refresh publishes a new state, and then announces the addresses if it has a new one.
func (m *Machine) refresh() {
	m.outdated.Store(false)
	state := m.readStacks()
	m.describeChecks(state)
	m.describeLease(state)
	m.driver.Publish(state)
	old := m.state.Swap(state)
	if old == nil {
		return
	}
	if slices.ContainsFunc(state.IPs(), func(addr netip.Addr) bool { return !old.Has(addr) }) {
		m.driver.ChangeStacks((*tcpip.Stack).Announce)
	}
	close(old.replaced)
}

func (m *Machine) readStacks() *State {
	var state *State
	m.driver.ReadStacks(func(s *tcpip.Stack) {
		own, needs := s.Network(), s.Filter()
		if state == nil {
			state = &State{Network: own, replaced: make(chan struct{})}
		}
		// An address is usable once every stack has found it so.
		state.Addrs = slices.DeleteFunc(state.Addrs, func(p netip.Prefix) bool { return !slices.Contains(own.Addrs, p) })
		state.Tentative, state.Duplicates = union(state.Tentative, own.Tentative), union(state.Duplicates, own.Duplicates)
		f := &state.Filter
		f.Addrs, f.Groups = union(f.Addrs, needs.Addrs), union(f.Groups, needs.Groups)
		f.BroadcastPorts, f.DHCP = append(f.BroadcastPorts, needs.BroadcastPorts...), f.DHCP || needs.DHCP
	})
	slices.Sort(state.Filter.BroadcastPorts)
	state.Filter.BroadcastPorts = slices.Compact(state.Filter.BroadcastPorts)
	return state
}

// describeChecks adds the IPv4 checks, which the stacks know nothing of, and hides the candidates that have passed.
func (m *Machine) describeChecks(state *State) {
	for _, addr := range slices.SortedFunc(maps.Keys(m.probes), netip.Addr.Compare) {
		if result := m.probes[addr].Result; result == arpprobe.Pending {
			state.Tentative = append(state.Tentative, addr)
		} else if result == arpprobe.Taken {
			state.Duplicates = append(state.Duplicates, addr)
		}
	}
	state.Addrs = slices.DeleteFunc(state.Addrs, func(p netip.Prefix) bool { return slices.Contains(m.candidates, p.Addr()) })
}

func union(a, b []netip.Addr) []netip.Addr {
	all := slices.Concat(a, b)
	slices.SortFunc(all, netip.Addr.Compare)
	return slices.Compact(all)
}
