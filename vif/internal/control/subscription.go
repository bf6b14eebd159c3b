package control

import (
	"net/netip"

	"github.com/duet/duet/nic/wire"
)

// MaxGroups bounds the multicast groups of one application.
const MaxGroups = 64

// An Interest is what an application wants to hear besides unicast.
type Interest struct {
	Groups []netip.Addr `json:"groups,omitzero"`
	// BroadcastPorts are UDP ports, up to MaxPorts.
	BroadcastPorts []uint16 `json:"broadcast_ports,omitzero"`
}

// IsJoinable reports whether addr is a group, other than those that a host is in unasked.
func IsJoinable(addr netip.Addr) bool {
	return addr.IsMulticast() && !addr.Is4In6() && addr.Zone() == "" && addr != wire.AllHosts && addr != wire.AllNodes && !wire.IsSolicitedNode(addr)
}
