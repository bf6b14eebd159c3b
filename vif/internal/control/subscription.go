package control

import (
	"net/netip"

	"github.com/duet/duet/nic/wire"
)

// MaxGroups bounds the multicast groups of one program.
const MaxGroups = 64

// A Subscription says which broadcast and multicast datagrams a program wants.
type Subscription struct {
	Groups []netip.Addr `json:"groups,omitzero"`
	// BroadcastPorts are UDP ports, up to MaxPorts.
	BroadcastPorts []uint16 `json:"broadcast_ports,omitzero"`
}

// IsJoinable reports whether addr is a multicast group, other than those to which every node belongs without joining.
func IsJoinable(addr netip.Addr) bool {
	return addr.IsMulticast() && !addr.Is4In6() && addr.Zone() == "" && addr != wire.AllHosts && addr != wire.AllNodes && !wire.IsSolicitedNode(addr)
}
