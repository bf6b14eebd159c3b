package loopback

import (
	"net/netip"

	"golang.org/x/sys/unix"
)

func bindToLoopback(fd int) error { return unix.BindToDevice(fd, "lo") }

func reportDestinations(fd int) { _ = unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_PKTINFO, 1) }

// parseDestination returns ipi_spec_dst (ip(7)), which is a unicast address even for a broadcast.
func parseDestination(control []byte) netip.Addr {
	const specDstAt = 4
	if len(control) < unix.CmsgLen(unix.SizeofInet4Pktinfo) {
		return netip.Addr{}
	}
	header, data, _, err := unix.ParseOneSocketControlMessage(control)
	if err != nil || header.Level != unix.IPPROTO_IP || header.Type != unix.IP_PKTINFO || len(data) < unix.SizeofInet4Pktinfo {
		return netip.Addr{}
	}
	return netip.AddrFrom4([4]byte(data[specDstAt:]))
}

func sourceMessage(source netip.Addr) []byte {
	return unix.PktInfo4(&unix.Inet4Pktinfo{Spec_dst: source.As4()})
}
