package ip

// A Role says whose addresses a stack uses. It decides who answers for them on
// the link, who checks them for duplicates, and which ports the stack may use.
type Role uint8

// The roles. Package tcpip explains each.
const (
	RoleOwner Role = iota
	RoleDedicated
	RoleServer
	RoleClient
	RoleKernelServer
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
