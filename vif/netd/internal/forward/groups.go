package forward

import (
	"slices"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/portmap"
)

// SetSubscription sets which broadcast and multicast datagrams the program in a slot gets on its dedicated addresses,
// until the program is removed.
func (f *Forwarder) SetSubscription(slot portmap.Slot, subscription control.Subscription) {
	delete(f.subscriptions, slot)
	if len(subscription.Groups)+len(subscription.BroadcastPorts) > 0 {
		f.subscriptions[slot] = subscription
	}
}

// fanOut delivers a broadcast or multicast datagram to the owner of its port, whose stack knows whether it has joined
// the group, and to each program with a dedicated address that has subscribed. It skips the sender, whose own stack
// has delivered the datagram already. The sender is nil for a frame from the link.
func (f *Forwarder) fanOut(frame nic.Frame, p *packet, sender *App) {
	ports, ok := p.ports()
	if !ok {
		f.counts[dropMalformed]++
		return
	}
	heard := sender != nil
	tell := func(app *App) {
		if app == nil || app != sender {
			f.deliver(app, frame, p)
			f.spend(len(frame.Data)) // Each copy counts against the sender's share of the turn.
			heard = true
		}
	}
	if holders := f.ports.Holders(wire.ProtoUDP, ports.DstPort()); holders != 0 {
		tell(f.apps[holders.First()])
	}
	for slot, subscription := range f.subscriptions {
		if slices.Contains(subscription.Groups, p.dst) || !control.IsJoinable(p.dst) && subscription.HasPort(ports.DstPort()) {
			tell(f.apps[slot])
		}
	}
	if !heard {
		f.counts[dropNotForUs]++
	}
}

// fanOutSent delivers to the other programs a datagram that has been staged on the link, where its sender can no
// longer change it.
func (f *Forwarder) fanOutSent(q *Queue, frame wire.Ethernet) {
	var p packet
	switch {
	case !p.readFrame(frame):
	case p.isFragment():
		f.routeReassembled(q.join(frame, &p, f.now), q.app)
	default:
		f.fanOut(nic.Frame{Data: frame, Checksum: nic.ChecksumGood}, &p, q.app)
	}
}
