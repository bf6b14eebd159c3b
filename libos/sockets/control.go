//go:build linux && (amd64 || arm64)

package sockets

import (
	"encoding/binary"
	"math"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/tcpip"
)

// This file reads and writes control messages (cmsg(3)). Their buffers need not be aligned.

const controlHeaderLen = unix.SizeofCmsghdr

var (
	packetInfo4 = optionName{unix.IPPROTO_IP, unix.IP_PKTINFO}
	packetInfo6 = optionName{unix.IPPROTO_IPV6, unix.IPV6_PKTINFO}
)

// A controlWriter fills a caller's buffer, and cuts the last message short if need be, as Linux does.
type controlWriter struct {
	room      []byte
	used      int
	truncated bool
}

func (w *controlWriter) put(level, kind int, data []byte) {
	b := w.room[w.used:]
	w.truncated = w.truncated || len(b) < controlHeaderLen+len(data)
	if len(b) < controlHeaderLen {
		return
	}
	n := copy(b[controlHeaderLen:], data)
	binary.NativeEndian.PutUint64(b, uint64(controlHeaderLen+n))
	binary.NativeEndian.PutUint32(b[8:], uint32(level))
	binary.NativeEndian.PutUint32(b[12:], uint32(kind))
	w.used += min(unix.CmsgSpace(len(data)), len(b))
}

func (w *controlWriter) putIntIf(wanted bool, level, kind int, value uint8) {
	if wanted {
		var data [4]byte
		binary.NativeEndian.PutUint32(data[:], uint32(value))
		w.put(level, kind, data[:])
	}
}

func (w *controlWriter) putPacketInfo4(source, to netip.Addr, index uint32) {
	var data [unix.SizeofInet4Pktinfo]byte
	source16, to16 := source.As16(), to.As16()
	binary.NativeEndian.PutUint32(data[:], index)
	copy(data[4:], source16[12:])
	copy(data[8:], to16[12:])
	w.put(packetInfo4.level, packetInfo4.name, data[:])
}

func (w *controlWriter) putPacketInfo6(addr netip.Addr, index uint32) {
	var data [unix.SizeofInet6Pktinfo]byte
	*(*[16]byte)(data[:]) = addr.As16()
	binary.NativeEndian.PutUint32(data[16:], index)
	w.put(packetInfo6.level, packetInfo6.name, data[:])
}

// parsePacketInfo returns the source to send from and the destination that was received. They are invalid if data is too short.
func parsePacketInfo(name optionName, data []byte) (source, to netip.Addr) {
	switch {
	case name == packetInfo4 && len(data) == unix.SizeofInet4Pktinfo:
		return netip.AddrFrom4([4]byte(data[4:])), netip.AddrFrom4([4]byte(data[8:]))
	case name == packetInfo6 && len(data) >= unix.SizeofInet6Pktinfo:
		source = netip.AddrFrom16([16]byte(data)).Unmap()
	}
	return source, source
}

// nextControl splits off the first message of a buffer that has room for a header.
func nextControl(b []byte) (name optionName, data, rest []byte, ok bool) {
	length := binary.NativeEndian.Uint64(b)
	if length < controlHeaderLen || length > uint64(len(b)) {
		return name, nil, nil, false
	}
	name = optionName{int(binary.NativeEndian.Uint32(b[8:])), int(binary.NativeEndian.Uint32(b[12:]))}
	data = b[controlHeaderLen:length]
	return name, data, b[min(unix.CmsgSpace(len(data)), len(b)):], true
}

// parseInt reads an int, or a single byte, which IPv4's options also take.
func parseInt(data []byte) (value int, ok bool) {
	switch {
	case len(data) >= 4:
		return int(int32(binary.NativeEndian.Uint32(data))), true
	case len(data) > 0:
		return int(data[0]), true
	}
	return 0, false
}

// applyControl applies the control messages of sendmsg. As in Linux, those of the other family are ignored.
func (out *outgoing) applyControl(control []byte) syscall.Errno {
	ownLevel := unix.IPPROTO_IPV6
	if out.to.Addr().Is4() {
		ownLevel = unix.IPPROTO_IP
	}
	for len(control) >= controlHeaderLen {
		name, data, rest, ok := nextControl(control)
		applies := name.level == ownLevel || name.level == unix.IPPROTO_UDP || name.level == unix.SOL_SOCKET || name == packetInfo6
		if !ok || applies && !out.applyOne(name, data) {
			return syscall.EINVAL
		}
		control = rest
	}
	return 0
}

func (out *outgoing) applyOne(name optionName, data []byte) (ok bool) {
	value, _ := parseInt(data)
	isInt := len(data) == 4
	switch name {
	case packetInfo4, packetInfo6: // the interface does not matter, since the stack has one link
		source, _ := parsePacketInfo(name, data)
		if !source.IsUnspecified() {
			out.Source = toStack(source)
		}
		return source.BitLen() == out.to.Addr().BitLen()
	case optionName{unix.IPPROTO_IP, unix.IP_TOS}:
		out.TOS = uint8(value)
		return (isInt || len(data) == 1) && value >= 0 && value <= math.MaxUint8
	case optionName{unix.IPPROTO_IPV6, unix.IPV6_TCLASS}:
		if value >= 0 {
			out.TOS = uint8(value)
		}
		return isInt && value >= -1 && value <= math.MaxUint8
	case optionName{unix.IPPROTO_IP, unix.IP_TTL}, optionName{unix.IPPROTO_IPV6, unix.IPV6_HOPLIMIT}:
		if value > 0 {
			out.TTL = uint8(value)
		}
		return isInt && (value > 0 && value <= math.MaxUint8 || value == -1 && name.level == unix.IPPROTO_IPV6)
	case optionName{unix.IPPROTO_IPV6, unix.IPV6_DONTFRAG}:
		if value == 1 {
			out.Limit = max(out.Limit, tcpip.PathMTU)
		}
		return isInt && (value == 0 || value == 1)
	case optionName{unix.IPPROTO_UDP, unix.UDP_SEGMENT}:
		if len(data) == 2 {
			out.segment = int(binary.NativeEndian.Uint16(data))
		}
		return len(data) == 2
	}
	return false
}
