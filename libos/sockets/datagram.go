//go:build linux && (amd64 || arm64)

package sockets

import (
	"math"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/hooked"
	"github.com/duet/duet/internal/system/kernelsocket"
	"github.com/duet/duet/libos/internal/engine"
	"github.com/duet/duet/tcpip"
)

// maxSegments bounds the datagrams of one call with UDP_SEGMENT, as in Linux.
const maxSegments = 128

// LeastStack is a lower bound for the stacks of new goroutines. Package preload points it at the one that the runtime reads.
var LeastStack = new(uint32)

// startWithLargerStacks is called when a UDP socket is opened. Servers often answer each datagram from a new
// goroutine. Duet's send runs on that goroutine's stack, and growing the stack would cost more than the send does.
func startWithLargerStacks() { atomic.StoreUint32(LeastStack, 8<<10) }

func (s *socket) receiveDatagram(m *unix.Msghdr, v engine.Vector, flags int) (int, syscall.Errno) {
	d, err := s.udp.ReadNow(v, flags&unix.MSG_PEEK != 0)
	if err != nil {
		return 0, errnoOf(err)
	}
	s.putSockaddr(unsafe.Pointer(m.Name), &m.Namelen, d.From)
	control := controlWriter{room: hooked.BytesAt(unsafe.Pointer(m.Control), uintptr(m.Controllen))}
	s.describe(&control, &d)
	m.Controllen, m.Flags = uint64(control.used), 0
	if control.truncated {
		m.Flags |= unix.MSG_CTRUNC
	}
	if d.Copied < d.Length {
		m.Flags |= unix.MSG_TRUNC
	}
	if flags&unix.MSG_TRUNC != 0 {
		return d.Length, 0
	}
	return d.Copied, 0
}

// describe writes the control messages that the socket has asked for, in Linux's order.
func (s *socket) describe(w *controlWriter, d *engine.Datagram) {
	o, to := s.currentOptions(), toProgram(d.To)
	if o[optPacketInfo6] != 0 {
		w.putPacketInfo6(to, indexOf(to))
	}
	if d.From.Addr().Is6() {
		w.putIntIf(o[optReceiveHopLimit] != 0, unix.IPPROTO_IPV6, unix.IPV6_HOPLIMIT, d.TTL)
		w.putIntIf(o[optReceiveClass] != 0, unix.IPPROTO_IPV6, unix.IPV6_TCLASS, d.TOS)
		return
	}
	if o[optPacketInfo4] != 0 && to.Is4() {
		source := to
		if d.ToGroup {
			source, _ = s.stack.Engine().Source(d.From.Addr()) // there is none if no answer can be sent
		}
		w.putPacketInfo4(source, to, indexOf(to))
	}
	w.putIntIf(o[optReceiveTTL] != 0, unix.IPPROTO_IP, unix.IP_TTL, d.TTL)
	if o[optReceiveTOS] != 0 {
		w.put(unix.IPPROTO_IP, unix.IP_TOS, []byte{d.TOS})
	}
}

// An outgoing is how the datagrams of one message are sent.
type outgoing struct {
	tcpip.SendOptions
	to      netip.AddrPort
	segment int // zero for one datagram
}

func (s *socket) addressMessage(m *unix.Msghdr) (out outgoing, errno syscall.Errno) {
	out.to = s.remote
	if m.Name != nil {
		out.to, errno = s.parseSockaddr(hooked.BytesAt(unsafe.Pointer(m.Name), uintptr(m.Namelen)))
		out.to = s.destination(out.to)
	}
	o, addr := s.currentOptions(), out.to.Addr()
	switch {
	case errno != 0:
		return out, errno
	case !addr.IsValid():
		return out, syscall.EDESTADDRREQ
	case o[optV6Only] != 0 && addr.Is4():
		return out, syscall.ENETUNREACH
	}
	out.SendOptions, out.segment = o.sendOptions(addr), int(o[optSegment])
	errno = out.applyControl(hooked.BytesAt(unsafe.Pointer(m.Control), uintptr(m.Controllen)))
	return out, errno
}

func (s *socket) sendDatagram(m *unix.Msghdr, v engine.Vector, more bool) (int, syscall.Errno) {
	out, errno := s.addressMessage(m)
	length := v.Len()
	switch {
	case errno != 0:
		return 0, errno
	case length > math.MaxUint16:
		return 0, syscall.EMSGSIZE
	case out.segment > 0 && length > out.segment*maxSegments:
		return 0, syscall.EINVAL
	}
	var payload []byte
	if len(v) == 1 && !hooked.OnStack(v.At(0)) {
		payload = v.At(0)
	} else {
		buffer := hooked.GetScratch()
		defer buffer.Release()
		payload = buffer[:v.Gather(buffer[:])]
	}
	if out.segment > 0 && length > out.segment {
		out.Segment, out.Limit = true, max(out.Limit, tcpip.PathMTU) // segments are never fragmented
		for ; len(payload) > out.segment; payload = payload[out.segment:] {
			if errno := s.sendOne(payload[:out.segment], &out, true); errno != 0 {
				return 0, errno
			}
		}
	}
	return length, s.sendOne(payload, &out, more)
}

func (s *socket) sendOne(payload []byte, out *outgoing, more bool) syscall.Errno {
	var kernel engine.KernelUDP
	var err error
	to, source := out.to.Addr(), out.Source
	// A server's answer must come from the address and port that were asked.
	if isClient := s.anyPort && !source.IsValid(); isClient && !to.IsLoopback() && currentEnvironment().except.hasDestination(to) {
		kernel, err = s.exceptedSocket()
	} else {
		kernel, err = s.udp.Send(payload, out.to, &out.SendOptions, more)
	}
	if kernel != nil {
		if to.IsLoopback() && !source.IsLoopback() {
			source = netip.Addr{} // it may be one that the kernel does not have
		}
		if !to.IsLoopback() { // where nothing is fragmented or broadcast
			s.currentOptions().copySendOptions(kernel)
		}
		err = sendByKernel(kernel, payload, out.to, source, out.Marks)
	}
	switch errno := errnoOf(err); {
	case errno != syscall.EADDRNOTAVAIL || !source.IsValid():
		return errno
	case to.Is4(): // these are Linux's answers to a source that is not the host's
		return syscall.ENETUNREACH
	}
	return syscall.EINVAL
}

// exceptedSocket returns the kernel socket through which an unconnected socket reaches the destinations in DUET_EXCEPT.
func (s *socket) exceptedSocket() (engine.KernelUDP, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.excepted == nil {
		c, err := new(net.ListenConfig).ListenPacket(kernelsocket.Background(), "udp", ":0")
		if err != nil {
			return nil, err
		}
		s.excepted = c.(*net.UDPConn)
		s.udp.ReceiveFrom(s.excepted)
	}
	return s.excepted, nil
}
