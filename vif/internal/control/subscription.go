package control

import (
	"net/netip"
	"slices"

	"github.com/duet/duet/nic/wire"
)

// MaxGroups bounds the multicast groups of one program, and MaxGroupsInAll those of all programs together.
const MaxGroups, MaxGroupsInAll = 64, 512

// A Subscription says which broadcast and multicast datagrams a program wants.
type Subscription struct {
	Groups []netip.Addr `json:"groups,omitzero"`
	// BroadcastPorts are UDP ports, up to MaxPorts. MorePorts has any others.
	BroadcastPorts []uint16 `json:"broadcast_ports,omitzero"`
	MorePorts      PortSet  `json:"more_ports,omitzero"`
}

// HasPort reports whether the program wants the broadcasts to a port.
func (s *Subscription) HasPort(port uint16) bool {
	return slices.Contains(s.BroadcastPorts, port) || s.MorePorts.Has(port)
}

// A JoinResult answers an OpSubscribe that has a JoinID.
type JoinResult struct {
	ID uint64 `json:"id"`
	// Refused are the groups for which netd has no room. It joins each later if it can, unless the program leaves it.
	Refused []netip.Addr `json:"refused,omitzero"`
}

// IsJoinable reports whether addr is a multicast group, other than those to which every node belongs without joining.
func IsJoinable(addr netip.Addr) bool {
	return addr.IsMulticast() && !addr.Is4In6() && addr.Zone() == "" && addr != wire.AllHosts && addr != wire.AllNodes && !wire.IsSolicitedNode(addr)
}
