//go:build linux && (amd64 || arm64)

package sockets

import (
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/hooked"
	"github.com/duet/duet/libos/internal/engine"
	"github.com/duet/duet/tcpip"
)

// A UDP socket of Duet's also has kernel sockets, for clients on the host. These
// functions carry the addresses and marks of datagrams through those.

// kernelControlLen has room for every control message that is exchanged with such a socket.
const kernelControlLen = 192

// readEnvelopes is an [engine.KernelReader].
func readEnvelopes(kernel engine.KernelUDP) func([]byte) (int, netip.AddrPort, tcpip.Envelope, error) {
	if raw, err := kernel.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // if it is closed, the first read says so
			for name, spec := range intOptions {
				if spec.index >= optPacketInfo4 && spec.index <= optReceiveHopLimit {
					_ = unix.SetsockoptInt(int(fd), name.level, name.name, 1) // an IPv4 socket refuses those of IPv6
				}
			}
		})
	}
	control := make([]byte, kernelControlLen)
	return func(p []byte) (int, netip.AddrPort, tcpip.Envelope, error) {
		n, controlLen, _, from, err := kernel.ReadMsgUDPAddrPort(p, control)
		return n, from, parseEnvelope(control[:controlLen]), err
	}
}

func parseEnvelope(control []byte) (e tcpip.Envelope) {
	for len(control) >= controlHeaderLen {
		name, data, rest, ok := nextControl(control)
		if !ok {
			break
		}
		control = rest
		switch value, _ := parseInt(data); name {
		case packetInfo4, packetInfo6:
			_, e.To = parsePacketInfo(name, data)
		case optionName{unix.IPPROTO_IP, unix.IP_TOS}, optionName{unix.IPPROTO_IPV6, unix.IPV6_TCLASS}:
			e.TOS = uint8(value)
		case optionName{unix.IPPROTO_IP, unix.IP_TTL}, optionName{unix.IPPROTO_IPV6, unix.IPV6_HOPLIMIT}:
			e.TTL = uint8(value)
		}
	}
	return e
}

// copySendOptions gives a kernel socket those of the options that no control message can carry.
func (o options) copySendOptions(kernel engine.KernelUDP) {
	raw, err := kernel.SyscallConn()
	if err != nil {
		return // the send says so
	}
	_ = raw.Control(func(fd uintptr) {
		for _, name := range [...]optionName{
			{unix.SOL_SOCKET, unix.SO_BROADCAST}, {unix.IPPROTO_IP, unix.IP_MTU_DISCOVER},
			{unix.IPPROTO_IPV6, unix.IPV6_MTU_DISCOVER}, {unix.IPPROTO_IPV6, unix.IPV6_DONTFRAG},
		} {
			_ = unix.SetsockoptInt(int(fd), name.level, name.name, int(o[intOptions[name].index])) // an IPv4 socket refuses those of IPv6
		}
	})
}

func sendByKernel(kernel engine.KernelUDP, payload []byte, to netip.AddrPort, source netip.Addr, marks tcpip.Marks) error {
	buffer := hooked.GetScratch()
	defer buffer.Release()
	w := controlWriter{room: buffer[:kernelControlLen]}
	level, tos, ttl := unix.IPPROTO_IP, unix.IP_TOS, unix.IP_TTL
	if to.Addr().Is6() {
		level, tos, ttl = unix.IPPROTO_IPV6, unix.IPV6_TCLASS, unix.IPV6_HOPLIMIT
	}
	w.putIntIf(marks.TOS != 0, level, tos, marks.TOS)
	w.putIntIf(marks.TTL != 0, level, ttl, marks.TTL)
	if source.Is4() {
		w.putPacketInfo4(source, netip.Addr{}, 0)
	} else if source.Is6() {
		w.putPacketInfo6(source, 0)
	}
	_, _, err := kernel.WriteMsgUDPAddrPort(payload, buffer[:w.used], to)
	return err
}
