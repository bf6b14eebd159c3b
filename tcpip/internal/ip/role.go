//go:build ignore

package ip

// A Role says whose addresses a stack uses. It decides who answers for them on
// the link, who checks them for duplicates, and which ports the stack may use.
type Role uint8

const (
	// RoleOwner has its addresses to itself and manages them: it checks them for
	// duplicates, makes a link-local address, and may follow router advertisements.
	RoleOwner Role = iota
	// RoleDedicated has its addresses to itself, but someone else has already checked
	// them. It uses them at once and makes no others, not even a link-local one.
	RoleDedicated
	// RoleServer is the network server's own stack on addresses that it shares out by
	// port. It answers for them on the link, and reaches its clients through the link.
	RoleServer
	// RoleClient is a program's stack on the network server's addresses. It has only
	// some ports, and no ephemeral ones until [Stack.SetEphemeral]. It refuses no packet
	// itself, but hands it back to the server: the port's previous holder may want it.
	RoleClient
	// RoleKernelServer is the network server's own stack on the host kernel's addresses.
	// It sends no ARP, neighbour discovery or group reports, and relies on [Stack.SetNeighbour].
	RoleKernelServer
	// RoleKernelClient is a program's stack on the host kernel's addresses, without a network
	// server. It is as silent as [RoleKernelServer], and has only some ports, like [RoleClient].
	RoleKernelClient
)

// ManagesAddrs reports whether the stack checks its addresses for duplicates, and may make more.
func (r Role) ManagesAddrs() bool { return r == RoleOwner }

// AnswersForAddrs reports whether it is this stack that announces its addresses
// and groups on the link, and answers neighbour solicitations for them.
func (r Role) AnswersForAddrs() bool { return r == RoleOwner || r == RoleDedicated || r == RoleServer }

// UsesKernelAddrs reports whether the addresses are the host kernel's, which then also finds the neighbours.
func (r Role) UsesKernelAddrs() bool { return r == RoleKernelServer || r == RoleKernelClient }

// HasSomePorts reports whether the stack may use only the ports that it has been granted.
func (r Role) HasSomePorts() bool { return r == RoleClient || r == RoleKernelClient }

// ReachesItselfByLink reports whether a packet to one of the stack's own addresses
// may be for another program, and so must go through the network server.
func (r Role) ReachesItselfByLink() bool { return r == RoleServer || r == RoleClient }

// HandsBack reports whether the stack returns to the network server the packets that it has no socket for.
func (r Role) HandsBack() bool { return r == RoleClient }

// roleOfFlags serves callers that have yet to set Role.
func (c Config) roleOfFlags() Role {
	switch {
	case c.Role != RoleOwner:
		return c.Role
	case c.Borrowed && c.Sharing == Tenant:
		return RoleKernelClient
	case c.Borrowed:
		return RoleKernelServer
	case c.Sharing == Tenant:
		return RoleClient
	case c.Sharing == Host:
		return RoleServer
	case c.Leased:
		return RoleDedicated
	}
	return RoleOwner
}
