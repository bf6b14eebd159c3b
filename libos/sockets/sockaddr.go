//go:build linux && (amd64 || arm64)

package sockets

import (
	"encoding/binary"
	"net/netip"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/hooked"
)

// The offsets in struct sockaddr_in and struct sockaddr_in6.
const (
	portAt  = 2
	addr4At = 4
	addr6At = 8
	scopeAt = 24
)

// parseSockaddr returns an address as the stack knows it: not IPv4-mapped, and without a zone, since the stack has one link.
func (s *socket) parseSockaddr(b []byte) (netip.AddrPort, syscall.Errno) {
	if len(b) < unix.SizeofSockaddrInet4 {
		return netip.AddrPort{}, syscall.EINVAL
	}
	var addr netip.Addr
	switch family := binary.NativeEndian.Uint16(b); {
	case family == syscall.AF_INET && (!s.ipv6 || !s.stream):
		addr = netip.AddrFrom4([4]byte(b[addr4At:]))
	case s.ipv6 && len(b) < scopeAt:
		return netip.AddrPort{}, syscall.EINVAL
	case family == syscall.AF_INET6 && s.ipv6:
		addr = netip.AddrFrom16([16]byte(b[addr6At:])).Unmap()
		scoped := addr.Is6() && (addr.IsLinkLocalUnicast() || addr.IsLinkLocalMulticast()) && len(b) >= unix.SizeofSockaddrInet6
		if scoped && !isOwnIndex(binary.NativeEndian.Uint32(b[scopeAt:])) {
			return netip.AddrPort{}, syscall.ENETUNREACH
		}
	default:
		return netip.AddrPort{}, syscall.EAFNOSUPPORT
	}
	return netip.AddrPortFrom(toStack(addr), binary.BigEndian.Uint16(b[portAt:])), 0
}

// putSockaddr writes as much of an address as fits in *size bytes at p, and sets *size to its whole length.
func (s *socket) putSockaddr(p unsafe.Pointer, size *uint32, end netip.AddrPort) {
	if p == nil || size == nil {
		return
	}
	var b [unix.SizeofSockaddrInet6]byte
	addr, length := toProgram(end.Addr()), len(b)
	ip := addr.As16()
	binary.BigEndian.PutUint16(b[portAt:], end.Port())
	if s.ipv6 {
		binary.NativeEndian.PutUint16(b[:], syscall.AF_INET6)
		copy(b[addr6At:], ip[:])
		if addr.Is6() && addr.IsLinkLocalUnicast() {
			binary.NativeEndian.PutUint32(b[scopeAt:], indexOf(addr))
		}
	} else {
		binary.NativeEndian.PutUint16(b[:], syscall.AF_INET)
		copy(b[addr4At:], ip[12:])
		length = unix.SizeofSockaddrInet4
	}
	copy(hooked.BytesAt(p, uintptr(*size)), b[:length])
	*size = uint32(length)
}
