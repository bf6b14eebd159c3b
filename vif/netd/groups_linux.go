package netd

import (
	"maps"
	"net/netip"
	"reflect"
	"slices"

	"github.com/duet/duet/tcpip"
	"github.com/duet/duet/vif/internal/control"
)

// These bound the subscriptions of all programs together, which must fit a link's filter and an order.
const (
	maxGroups         = 512
	maxBroadcastPorts = 2048
)

// subscribe records which broadcast and multicast datagrams a program wants, up to the bounds.
func (nw *network) subscribe(s *session, wanted *control.Subscription) {
	if wanted == nil || nw.addressStack == nil {
		return
	}
	groups := slices.DeleteFunc(wanted.Groups, func(addr netip.Addr) bool { return !control.IsJoinable(addr) })
	defer nw.lockFor(s.caller)()
	s.subscription = &control.Subscription{
		Groups:         slices.Clone(groups[:min(len(groups), control.MaxGroups)]),
		BroadcastPorts: slices.Clone(wanted.BroadcastPorts[:min(len(wanted.BroadcastPorts), control.MaxPorts)]),
	}
	nw.addressStack.NetworkChanged()
}

// dedicatedSubscription returns the subscription if a forwarder needs it, and otherwise nil. On the shared addresses
// the port alone decides who gets a datagram, and a program on a direct link receives its groups there.
func (s *session) dedicatedSubscription() *control.Subscription {
	if !s.tenant.Addr.IsValid() || s.tenant.VF != "" {
		return nil
	}
	return s.subscription
}

// refilter joins the programs' groups, and has the link take in all that netd now needs.
func (a *addressStack) refilter() {
	nw := a.network
	var groups []netip.Addr
	var ports [][]uint16
	for _, slot := range slices.Sorted(maps.Keys(nw.sessions)) {
		s := nw.sessions[slot]
		if s.subscription == nil {
			continue
		}
		groups = append(groups, s.subscription.Groups...)
		ports = append(ports, s.subscription.BroadcastPorts)
	}
	a.joinOnly(groups)
	filter := a.stack.Filter()
	filter.Addrs = slices.DeleteFunc(filter.Addrs, func(addr netip.Addr) bool { return slices.Contains(nw.config.Pool, addr) })
	filter.BroadcastPorts = append(filter.BroadcastPorts, takeRoundRobin(ports, maxBroadcastPorts)...)
	if !reflect.DeepEqual(&filter, a.filter) {
		a.filter = &filter
		nw.filterHeldLink()
	}
}

// takeRoundRobin returns up to limit ports, one from each list in turn, so that no program crowds out another's.
func takeRoundRobin(lists [][]uint16, limit int) []uint16 {
	taken := map[uint16]struct{}{}
	for round := 0; len(lists) > 0 && len(taken) < limit; round++ {
		lists = slices.DeleteFunc(lists, func(ports []uint16) bool { return len(ports) <= round })
		for _, ports := range lists {
			if len(taken) < limit {
				taken[ports[round]] = struct{}{}
			}
		}
	}
	return slices.Sorted(maps.Keys(taken))
}

// joinOnly joins the wanted groups and leaves all others. If there are too many, it keeps those that were joined
// first.
func (a *addressStack) joinOnly(wanted []netip.Addr) {
	a.stack.Advance(tcpip.Instant(a.now()))
	wasFull := a.groupsFull
	a.groupsFull = !a.groups.Set(wanted)
	if a.groupsFull && !wasFull {
		a.network.log.Warn("programs have joined too many multicast groups; the latest get no datagrams until others leave", "limit", maxGroups)
	}
}
