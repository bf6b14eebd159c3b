package engine

import (
	"net/netip"
	"sync"
)

// A memberCount knows how many sockets of all loops are in each multicast group. The stacks bound the groups.
type memberCount struct {
	mu      sync.Mutex // taken after a loop's
	sockets map[netip.Addr]int
}

// CountMembers is that of tcpip.Siblings.
func (m *memberCount) CountMembers(group netip.Addr, change int) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.sockets == nil {
		m.sockets = map[netip.Addr]int{}
	}
	m.sockets[group] += change
	if m.sockets[group] == 0 {
		delete(m.sockets, group)
	}
	return m.sockets[group]
}
