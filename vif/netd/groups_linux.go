package netd

import (
	"maps"
	"net/netip"
	"reflect"
	"slices"

	"github.com/duet/duet/tcpip"
	"github.com/duet/duet/vif/internal/control"
)

// subscribe records which broadcast and multicast datagrams a program wants. It returns the groups that netd has no
// room for.
func (nw *network) subscribe(s *session, wanted *control.Subscription) (refused []netip.Addr) {
	if wanted == nil || nw.addressStack == nil {
		return nil
	}
	groups := slices.DeleteFunc(wanted.Groups, func(addr netip.Addr) bool { return !control.IsJoinable(addr) })
	defer nw.lockFor(s.caller)()
	s.subscription = &control.Subscription{
		Groups:         slices.Clone(groups[:min(len(groups), control.MaxGroups)]),
		BroadcastPorts: slices.Clone(wanted.BroadcastPorts[:min(len(wanted.BroadcastPorts), control.MaxPorts)]),
		MorePorts:      slices.Clone(wanted.MorePorts[:min(len(wanted.MorePorts), control.PortSetSize)]),
	}
	a := nw.addressStack
	a.NetworkChanged()
	if slices.ContainsFunc(s.subscription.Groups, func(group netip.Addr) bool { return !a.groups.Has(group) }) {
		a.machine.Sync()
	}
	return slices.DeleteFunc(slices.Clone(s.subscription.Groups), a.groups.Has)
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
	var ports control.PortSet
	for _, slot := range slices.Sorted(maps.Keys(nw.sessions)) {
		s := nw.sessions[slot]
		if s.subscription == nil {
			continue
		}
		groups = append(groups, s.subscription.Groups...)
		for _, port := range s.subscription.BroadcastPorts {
			ports.Add(port, 1)
		}
		ports.AddSet(s.subscription.MorePorts)
	}
	a.joinOnly(groups)
	filter := a.stack.Filter()
	filter.Addrs = slices.DeleteFunc(filter.Addrs, func(addr netip.Addr) bool { return slices.Contains(nw.config.Pool, addr) })
	filter.BroadcastPorts = append(filter.BroadcastPorts, ports.List()...)
	if !reflect.DeepEqual(&filter, a.filter) {
		a.filter = &filter
		nw.filterHeldLink()
	}
}

// joinOnly joins the wanted groups and leaves all others. If there are too many, it keeps those that were joined
// first.
func (a *addressStack) joinOnly(wanted []netip.Addr) {
	a.stack.Advance(tcpip.Instant(a.now()))
	wasFull := a.groupsFull
	a.groupsFull = !a.groups.Set(wanted)
	if a.groupsFull && !wasFull {
		a.network.log.Warn("programs have joined the most multicast groups that netd allows; further joins are refused until some leave", "limit", control.MaxGroupsInAll)
	}
}
