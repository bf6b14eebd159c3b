package tcpip

import "github.com/duet/duet/tcpip/internal/ip"

// A Role says whose addresses a stack uses. It decides who answers for them on the link, who checks them
// for duplicates, and which ports the stack may use. Its methods, such as UsesKernelAddrs, say which.
type Role = ip.Role

const (
	// RoleOwner has its addresses to itself and manages them: it checks them for
	// duplicates, makes a link-local address, and may follow router advertisements.
	RoleOwner = ip.RoleOwner
	// RoleDedicated has its addresses to itself, but someone else has already checked
	// them. It uses them at once and makes no others, not even a link-local one.
	RoleDedicated = ip.RoleDedicated
	// RoleServer is the network server's own stack on addresses that it shares out by
	// port. It answers for them on the link, and reaches its clients through the link.
	RoleServer = ip.RoleServer
	// RoleClient is a program's stack on the network server's addresses. It has only
	// some ports, and no ephemeral ones until [Stack.SetEphemeral]. It refuses no packet
	// itself, but hands it back to the server: the port's previous holder may want it.
	RoleClient = ip.RoleClient
	// RoleKernelServer is the network server's own stack on the host kernel's addresses.
	// It sends no ARP, neighbour discovery or group reports, and relies on [Stack.SetNeighbour].
	RoleKernelServer = ip.RoleKernelServer
	// RoleKernelClient is a program's stack on the host kernel's addresses, without a network
	// server. It is as silent as [RoleKernelServer], and has only some ports, like [RoleClient].
	RoleKernelClient = ip.RoleKernelClient
)
