//go:build linux && (amd64 || arm64)

package sockets

import (
	"encoding/binary"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

// The layout of struct group_req, which holds an interface's index and a struct sockaddr_storage.
const groupAt, sizeofGroupRequest = 8, 136

// setMulticastOption joins or leaves a group, or chooses the interface to send on, which can only be the stack's link.
func (s *socket) setMulticastOption(name optionName, value []byte) syscall.Errno {
	group, index, joins, errno := s.parseMulticastOption(name, value)
	switch {
	case errno != 0:
		return errno
	case !isOwnIndex(index) || index == 0 && s.namesForeignAddr(name, value):
		return syscall.ENODEV
	case !group.IsValid():
		return 0
	case s.udp == nil || !s.listening || currentEnvironment().HostAddrs: // on the host's addresses, groups are the kernel's
		return errNeedsKernel
	}
	ports.mu.Lock()
	defer ports.mu.Unlock()
	if joins {
		return errnoOf(s.udp.Join(group))
	}
	return errnoOf(s.udp.Leave(group))
}

// namesForeignAddr reports whether an IPv4 option chooses its interface by an address that is not the stack's.
func (s *socket) namesForeignAddr(name optionName, value []byte) bool {
	if name.level != unix.IPPROTO_IP || name.name == unix.MCAST_JOIN_GROUP || name.name == unix.MCAST_LEAVE_GROUP {
		return false
	}
	if len(value) >= unix.SizeofIPMreq { // the group comes first
		value = value[4:]
	}
	addr := netip.AddrFrom4([4]byte(value))
	return !addr.IsUnspecified() && !s.stackOwns(addr)
}

// parseMulticastOption returns no group for the options that only name an interface.
func (s *socket) parseMulticastOption(name optionName, value []byte) (group netip.Addr, index uint32, joins bool, errno syscall.Errno) {
	var b [sizeofGroupRequest]byte
	copy(b[:], value)
	var least int
	switch name {
	case optionName{unix.IPPROTO_IP, unix.IP_ADD_MEMBERSHIP}, optionName{unix.IPPROTO_IP, unix.IP_DROP_MEMBERSHIP}:
		group, index, least = netip.AddrFrom4([4]byte(b[:])), binary.NativeEndian.Uint32(b[8:]), unix.SizeofIPMreq
		joins = name.name == unix.IP_ADD_MEMBERSHIP
	case optionName{unix.IPPROTO_IPV6, unix.IPV6_JOIN_GROUP}, optionName{unix.IPPROTO_IPV6, unix.IPV6_LEAVE_GROUP}:
		group, index, least = netip.AddrFrom16([16]byte(b[:])), binary.NativeEndian.Uint32(b[16:]), unix.SizeofIPv6Mreq
		joins = name.name == unix.IPV6_JOIN_GROUP
	case optionName{unix.IPPROTO_IP, unix.MCAST_JOIN_GROUP}, optionName{unix.IPPROTO_IP, unix.MCAST_LEAVE_GROUP},
		optionName{unix.IPPROTO_IPV6, unix.MCAST_JOIN_GROUP}, optionName{unix.IPPROTO_IPV6, unix.MCAST_LEAVE_GROUP}:
		var addr netip.AddrPort
		addr, errno = s.parseSockaddr(b[groupAt:])
		group, index, least = addr.Addr(), binary.NativeEndian.Uint32(b[:]), sizeofGroupRequest
		joins = name.name == unix.MCAST_JOIN_GROUP
	case optionName{unix.IPPROTO_IP, unix.IP_MULTICAST_IF}:
		index, least = binary.NativeEndian.Uint32(b[8:]), 4
	case optionName{unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_IF}:
		index, least = binary.NativeEndian.Uint32(b[:]), 4
	default:
		errno = syscall.ENOPROTOOPT
	}
	if len(value) < least {
		errno = syscall.EINVAL
	}
	return group, index, joins, errno
}
