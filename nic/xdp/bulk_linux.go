package xdp

import (
	"sync/atomic"
	"unsafe"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/mmsg"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver/virtio"
)

// Bounds on a batch for the packet socket.
const (
	bulkFrames = 64
	bulkBytes  = 4 * virtio.MaxRecord
)

// offerOffloads gives each queue a bulkSender, if the device is a veth and the
// process may open packet sockets there. The kernel at the other end then
// handles one super-frame where it would have handled up to 44 frames.
//
// Without a queueing discipline both kinds of socket deliver before the system
// call returns, which keeps their frames in order.
func (l *running) offerOffloads(device netlink.Link) {
	if device.Type() != "veth" {
		return
	}
	disciplines, err := netlink.QdiscList(device)
	for _, d := range disciplines {
		if d.Attrs().Parent == netlink.HANDLE_ROOT && d.Type() != "noqueue" {
			return
		}
	}
	for _, q := range l.queues {
		if err == nil {
			q.bulk, err = newBulkSender(device.Attrs().Index, nic.MaxSuperFrame+l.network.Overhead())
		}
	}
	l.info.Checksum, l.info.Segmentation = err == nil, err == nil
}

// A bulkSender sends frames with offloads through a packet socket (packet(7), PACKET_VNET_HDR).
type bulkSender struct {
	fd           int
	longest      int
	to           unix.RawSockaddrLinklayer
	space        []byte
	records      [bulkFrames]virtio.Record
	messages     [bulkFrames]mmsg.Header
	staged, sent int
}

func newBulkSender(index, longest int) (*bulkSender, error) {
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0) // protocol 0 receives nothing
	if err != nil {
		return nil, err
	}
	if err := unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_VNET_HDR, 1); err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	return bulkSenderOn(fd, index, longest), nil
}

// bulkSenderOn takes over a packet socket that has PACKET_VNET_HDR.
func bulkSenderOn(fd, index, longest int) *bulkSender {
	b := &bulkSender{fd: fd, longest: longest, space: make([]byte, 0, bulkBytes)}
	b.to = unix.RawSockaddrLinklayer{Family: unix.AF_PACKET, Ifindex: int32(index)} // the kernel reads the protocol from each frame
	for i := range b.messages {
		m := &b.messages[i].Msghdr
		m.Name, m.Namelen, m.Iov = (*byte)(unsafe.Pointer(&b.to)), unix.SizeofSockaddrLinklayer, &b.records[i][0]
	}
	return b
}

func (b *bulkSender) waiting() bool { return b.staged > 0 }

func (b *bulkSender) stage(size int, tail []byte, offload nic.Offload) []byte {
	if b.joinLast(); b.staged == bulkFrames {
		return nil
	}
	record, head := virtio.Append(&b.space, b.longest, size, tail, offload)
	if head != nil {
		b.records[b.staged] = record
		b.messages[b.staged].SetIovlen(record.Pieces())
		b.staged++
	}
	return head
}

func (b *bulkSender) joinLast() {
	if virtio.JoinLast(&b.space, b.records[b.sent:b.staged]) {
		b.staged--
	}
}

// flush loses a frame that the kernel refuses. If the device has gone, the AF_XDP socket says so.
func (b *bulkSender) flush(unsent *atomic.Uint64) (pending bool) {
	b.joinLast()
	for i := b.sent; i < b.staged; i++ {
		b.records[i].Finish()
	}
	for b.sent < b.staged {
		n, _, errno := unix.RawSyscall6(unix.SYS_SENDMMSG, uintptr(b.fd),
			uintptr(unsafe.Pointer(&b.messages[b.sent])), uintptr(b.staged-b.sent), unix.MSG_DONTWAIT, 0, 0)
		switch errno {
		case 0:
			b.sent += int(n)
		case unix.EAGAIN:
			return true
		default:
			b.sent++
			unsent.Add(1)
		}
	}
	clear(b.records[:b.staged]) // lets go of the tails
	b.space, b.staged, b.sent = b.space[:0], 0, 0
	return false
}
