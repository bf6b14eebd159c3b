//go:build linux && (amd64 || arm64)

package sockets

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/hooked"
	"github.com/duet/duet/tcpip"
)

func (s *socket) currentOptions() options {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.options
}

// applyOptions tells the stack's socket, if there is one yet, of the settings that differ from old.
func (s *socket) applyOptions(old *options) {
	switch o := &s.options; {
	case s.conn != nil:
		s.conn.Use(func(tcp *tcpip.Conn) { o.applyToTCP(tcp, old) })
		s.applyLinger(old)
	case s.udp != nil && o[optReceiveBuffer] != old[optReceiveBuffer]:
		// Linux doubles the size to allow for each datagram's overhead, which this queue charges too.
		s.udp.SetReadBuffer(2 * int(o[optReceiveBuffer]))
	}
}

func (s *socket) applyLinger(old *options) {
	if seconds := s.options[optLinger]; seconds != old[optLinger] {
		_ = s.conn.SetLinger(int(seconds)) // it fails only if the connection is closed
	}
}

// hasLevel reports whether Linux would look for an option of that level on the socket.
func (s *socket) hasLevel(level int) bool {
	return level == unix.SOL_SOCKET || level == unix.IPPROTO_IP || level == unix.IPPROTO_IPV6 && s.ipv6 ||
		level == unix.IPPROTO_TCP && s.stream || level == unix.IPPROTO_UDP && !s.stream
}

func (s *socket) intOption(name optionName) (intOption, bool) {
	spec, known := intOptions[name]
	return spec, known && (spec.on == both || s.stream == (spec.on == onlyTCP))
}

var (
	lingerOption     = optionName{unix.SOL_SOCKET, unix.SO_LINGER}
	congestionOption = optionName{unix.IPPROTO_TCP, unix.TCP_CONGESTION}
)

// congestionControl is the one algorithm that the stack has.
const congestionControl = "cubic"

func (s *socket) setOption(name optionName, value []byte) syscall.Errno {
	switch spec, isInt := s.intOption(name); {
	case !s.hasLevel(name.level):
		return syscall.ENOPROTOOPT
	case isInt:
		given, ok := parseInt(value)
		kept, valid := spec.check(given, s.stream)
		if !ok || !valid || len(value) < 4 && name.level != unix.IPPROTO_IP || spec.index == optV6Only && (s.binding == nil || s.bound) {
			return syscall.EINVAL
		}
		s.store(spec.index, kept)
	case name == lingerOption:
		if len(value) < unix.SizeofLinger {
			return syscall.EINVAL
		}
		seconds := int32(-1)
		if binary.NativeEndian.Uint32(value) != 0 {
			seconds = int32(min(binary.NativeEndian.Uint32(value[4:]), math.MaxInt32))
		}
		s.store(optLinger, seconds)
	case name == congestionOption:
		if algorithm, _, _ := bytes.Cut(value, []byte{0}); string(algorithm) != congestionControl {
			return syscall.ENOENT
		}
	case !s.stream:
		return s.setMulticastOption(name, value)
	default:
		return syscall.ENOPROTOOPT
	}
	return 0
}

func (s *socket) store(index int, value int32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if old := s.options; old[index] != value {
		s.options[index] = value
		s.applyOptions(&old)
	}
}

// getOption writes as much of the value as fits in *size bytes at p, and sets *size to that length.
func (s *socket) getOption(name optionName, p unsafe.Pointer, size *uint32) syscall.Errno {
	switch {
	case size == nil:
		return syscall.EFAULT
	case !s.hasLevel(name.level) && !s.ipv6:
		return syscall.EOPNOTSUPP
	case !s.hasLevel(name.level):
		return syscall.ENOPROTOOPT
	}
	var room [unix.SizeofTCPInfo]byte
	value := room[:0]
	switch name {
	case lingerOption:
		seconds := s.currentOptions()[optLinger]
		value = binary.NativeEndian.AppendUint32(value, uint32(boolInt(seconds >= 0)))
		value = binary.NativeEndian.AppendUint32(value, uint32(max(seconds, 0)))
	case optionName{unix.SOL_SOCKET, unix.SO_RCVTIMEO}, optionName{unix.SOL_SOCKET, unix.SO_SNDTIMEO}:
		value = room[:unsafe.Sizeof(unix.Timeval{})]
	case congestionOption:
		const nameLen = 16 // TCP_CA_NAME_MAX
		value = append(value, congestionControl...)[:nameLen]
	case optionName{unix.IPPROTO_TCP, unix.TCP_INFO}:
		info := s.tcpInfo()
		value = append(value, hooked.BytesAt(unsafe.Pointer(&info), unsafe.Sizeof(info))...)
	default:
		number, ok := s.getInt(name)
		if !ok {
			return syscall.ENOPROTOOPT
		}
		value = binary.NativeEndian.AppendUint32(value, uint32(number))
	}
	*size = uint32(copy(hooked.BytesAt(p, uintptr(*size)), value))
	return 0
}

func (s *socket) getInt(name optionName) (value int32, ok bool) {
	choose := func(first bool, a, b int32) int32 { return b + boolInt(first)*(a-b) }
	switch name {
	case optionName{unix.SOL_SOCKET, unix.SO_ERROR}:
		return int32(s.takeError()), true
	case optionName{unix.SOL_SOCKET, unix.SO_TYPE}:
		return choose(s.stream, unix.SOCK_STREAM, unix.SOCK_DGRAM), true
	case optionName{unix.SOL_SOCKET, unix.SO_PROTOCOL}:
		return choose(s.stream, unix.IPPROTO_TCP, unix.IPPROTO_UDP), true
	case optionName{unix.SOL_SOCKET, unix.SO_DOMAIN}:
		return choose(s.ipv6, unix.AF_INET6, unix.AF_INET), true
	case optionName{unix.SOL_SOCKET, unix.SO_ACCEPTCONN}:
		return boolInt(s.listener != nil), true
	case optionName{unix.IPPROTO_TCP, unix.TCP_MAXSEG}:
		return int32(s.tcpInfo().Snd_mss), true
	}
	spec, ok := s.intOption(name)
	value = s.currentOptions()[spec.index]
	if spec.index == optReceiveBuffer || spec.index == optSendBuffer { // Linux reports twice what was set
		value = cmp.Or(2*value, choose(s.stream, defaultTCPBuffer, defaultUDPBuffer))
	}
	return value, ok
}
