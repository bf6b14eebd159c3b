package xdp

import (
	"cmp"
	"fmt"
	"os"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/nic/driver/handover"
)

const (
	// maxPacketQueues bounds the queues of the tc hook. A device with more has them shared out.
	maxPacketQueues = 32
	// A slot of a packet socket's ring holds a frame of MTU 1500 behind the kernel's headers.
	slotSize, ringSlots, ringBlock = 2048, 2048, 64 << 10
	// longFrameBytes bounds the longer frames that wait in one socket. The kernel doubles it, for its overhead.
	longFrameBytes = 16 << 20
	// sendBytes bounds what one socket has in the device's queues, in the same way.
	sendBytes = 1 << 20
)

// openPacketSockets returns sockets that share an interface's frames out, of which the first is a duplicate of first.
func openPacketSockets(index, first, count int, filter *ebpf.Program) (sockets []int, err error) {
	defer func() {
		if err != nil {
			unixmsg.CloseAll(sockets)
			sockets = nil
		}
	}()
	var group int
	for i := range count {
		var fd int
		if i == 0 {
			fd, err = handover.Duplicate(first)
		} else {
			fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0) // protocol 0 receives nothing yet
		}
		if err != nil {
			return sockets, fmt.Errorf("create a packet socket: %w", err)
		}
		sockets = append(sockets, fd)
		if err = preparePacketSocket(fd, index); err == nil && count > 1 {
			group, err = joinFanout(fd, group, i == 0)
		}
		if err != nil {
			return sockets, err
		}
	}
	// The filter comes last, because a socket that has yet to join the others gets every frame.
	for _, fd := range sockets {
		if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ATTACH_BPF, filter.FD()); err != nil {
			stopReceiving(first)
			return sockets, os.NewSyscallError("attach a socket filter", err)
		}
	}
	return sockets, nil
}

// preparePacketSocket gives a socket its ring and binds it (packet(7)). A frame that is too long
// for a slot is also queued whole, without a copy, and its slot keeps its place in the order.
func preparePacketSocket(fd, index int) error {
	stopReceiving(fd)
	set := func(option, value int) error { return unix.SetsockoptInt(fd, unix.SOL_PACKET, option, value) }
	setBuffer := func(forced, capped, size int) error {
		if unix.SetsockoptInt(fd, unix.SOL_SOCKET, forced, size) == nil {
			return nil
		}
		return unix.SetsockoptInt(fd, unix.SOL_SOCKET, capped, size)
	}
	err := cmp.Or(
		set(unix.PACKET_VERSION, unix.TPACKET_V2), set(unix.PACKET_VNET_HDR, 1), set(unix.PACKET_COPY_THRESH, 1), set(unix.PACKET_IGNORE_OUTGOING, 1),
		setBuffer(unix.SO_RCVBUFFORCE, unix.SO_RCVBUF, longFrameBytes), setBuffer(unix.SO_SNDBUFFORCE, unix.SO_SNDBUF, sendBytes),
		unix.SetsockoptTpacketReq(fd, unix.SOL_PACKET, unix.PACKET_RX_RING, &unix.TpacketReq{
			Block_size: ringBlock, Block_nr: ringSlots * slotSize / ringBlock, Frame_size: slotSize, Frame_nr: ringSlots,
		}),
		unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: nl.Swap16(unix.ETH_P_ALL), Ifindex: index}),
	)
	return os.NewSyscallError("prepare a packet socket", err)
}

// joinFanout adds a socket to a group, which the first one makes, and returns the group's number.
func joinFanout(fd, group int, first bool) (int, error) {
	kind := unix.PACKET_FANOUT_CBPF | unix.PACKET_FANOUT_FLAG_IGNORE_OUTGOING
	if !first {
		return group, os.NewSyscallError("join a fanout group", unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_FANOUT, kind<<16|group))
	}
	// This is [classifier.loadQueue] in classic BPF. The kernel divides the result by the number of sockets.
	const ancillary, queueMapping, flowHash = 0xfffff000, 24, 32 // SKF_AD_OFF, SKF_AD_QUEUE and SKF_AD_RXHASH
	const load, result = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_RET | unix.BPF_A
	code := []unix.SockFilter{
		{Code: load, K: ancillary + queueMapping}, {Code: unix.BPF_JMP | unix.BPF_JEQ, Jt: 2}, {Code: unix.BPF_ALU | unix.BPF_SUB, K: 1}, {Code: result},
		{Code: load, K: ancillary + flowHash}, {Code: result},
	}
	err := unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_FANOUT, int(int32(uint32(kind|unix.PACKET_FANOUT_FLAG_UNIQUEID)<<16)))
	if err == nil {
		err = unix.SetsockoptSockFprog(fd, unix.SOL_PACKET, unix.PACKET_FANOUT_DATA, &unix.SockFprog{Len: uint16(len(code)), Filter: unsafe.SliceData(code)})
	}
	if err == nil {
		group, err = unix.GetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_FANOUT)
	}
	return group & 0xffff, os.NewSyscallError("make a fanout group", err)
}

// stopReceiving gives a socket a filter that takes nothing, in place of any classifier.
func stopReceiving(fd int) {
	_ = unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET}})
}
