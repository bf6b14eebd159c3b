package xdp

import (
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver/handover"
)

// noSenders is the value of [running.senders] if no queue sends on its AF_XDP socket.
const noSenders = -1

// sendsByPacketSocket reports whether a link on the tc hook sends every frame that way. A packet socket has the
// device's offloads, takes any MTU, and obeys the queueing discipline. On a veth, AF_XDP sends small frames more cheaply.
func (d device) sendsByPacketSocket() bool { return d.kind != "veth" || isJumbo(d.mtu) }

// addPacketSenders prepares the queues whose AF_XDP sockets cannot or should not send.
func (l *running) addPacketSenders(index int, inNamespace bool) error {
	if l.senders == 0 {
		return nil
	}
	longest := nic.MaxSuperFrame + l.network.Overhead()
	for _, q := range l.queues[max(l.senders, 0):] {
		switch {
		case q.bulk != nil:
		case q.packets != nil: // whose socket needs no privilege, and works from any namespace
			fd, err := handover.Duplicate(q.packets.fd)
			if err != nil {
				return err
			}
			q.bulk = bulkSenderOn(fd, index, longest)
		case inNamespace:
			// A runner without CAP_NET_RAW can still send on the other queues, which are the ones that loops get first.
			q.bulk, _ = newBulkSender(index, longest)
		}
		q.bulkOnly = q.bulk != nil
	}
	if l.senders == noSenders {
		l.info.Checksum, l.info.Segmentation = true, true
	}
	return nil
}
