package netd

import (
	"maps"
	"net/netip"
	"reflect"
	"slices"

	"github.com/duet/duet/tcpip"
	"github.com/duet/duet/vif/internal/control"
)

// Bounds on what all applications together hear, which must fit a link's filter and an order.
const (
	maxGroups         = 512
	maxBroadcastPorts = 2048
)

// subscribe takes an application's word on what it wants, within the bounds.
func (nw *network) subscribe(s *session, wanted *control.Interest) {
	if wanted == nil || nw.agent == nil {
		return
	}
	groups := slices.DeleteFunc(wanted.Groups, func(addr netip.Addr) bool { return !control.IsJoinable(addr) })
	defer nw.lockFor(s.caller)()
	s.interest = &control.Interest{
		Groups:         slices.Clone(groups[:min(len(groups), control.MaxGroups)]),
		BroadcastPorts: slices.Clone(wanted.BroadcastPorts[:min(len(wanted.BroadcastPorts), control.MaxPorts)]),
	}
	nw.agent.NetworkChanged()
}

// ownInterest is what a forwarder must know: a port of the shared addresses has
// one owner to deliver to, and an application on a direct link hears there.
func (s *session) ownInterest() *control.Interest {
	if !s.tenant.Addr.IsValid() || s.tenant.VF != "" {
		return nil
	}
	return s.interest
}

// refilter joins the applications' groups, and has the link take in all that netd now needs.
func (a *agent) refilter() {
	nw := a.network
	var groups []netip.Addr
	var ports [][]uint16
	for _, slot := range slices.Sorted(maps.Keys(nw.sessions)) {
		s := nw.sessions[slot]
		if s.interest == nil {
			continue
		}
		groups = append(groups, s.interest.Groups...)
		ports = append(ports, s.interest.BroadcastPorts)
	}
	a.joinOnly(groups)
	filter := a.stack.Filter()
	filter.Addrs = slices.DeleteFunc(filter.Addrs, func(addr netip.Addr) bool { return slices.Contains(nw.config.Pool, addr) })
	filter.BroadcastPorts = append(filter.BroadcastPorts, takeInTurn(ports, maxBroadcastPorts)...)
	if !reflect.DeepEqual(&filter, a.filter) {
		a.filter = &filter
		nw.filterHeldLink()
	}
}

// takeInTurn returns up to limit ports, one from each list in turn, so that no application crowds out another's.
func takeInTurn(lists [][]uint16, limit int) []uint16 {
	taken := map[uint16]struct{}{}
	for turn := 0; len(lists) > 0 && len(taken) < limit; turn++ {
		lists = slices.DeleteFunc(lists, func(ports []uint16) bool { return len(ports) <= turn })
		for _, ports := range lists {
			if len(taken) < limit {
				taken[ports[turn]] = struct{}{}
			}
		}
	}
	return slices.Sorted(maps.Keys(taken))
}

// joinOnly keeps the groups that came first, if there are too many.
func (a *agent) joinOnly(wanted []netip.Addr) {
	a.stack.Advance(tcpip.Instant(a.now()))
	wasFull := a.groupsFull
	a.groupsFull = !a.groups.Set(wanted)
	if a.groupsFull && !wasFull {
		a.network.log.Warn("programs have joined too many multicast groups; the latest get no datagrams until others leave", "limit", maxGroups)
	}
}
