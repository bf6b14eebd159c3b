package forward

import (
	"slices"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/portmap"
)

// SetInterest says what the application in a slot hears on its dedicated addresses, until it is removed.
func (f *Forwarder) SetInterest(slot portmap.Slot, interest control.Interest) {
	if delete(f.interests, slot); len(interest.Groups)+len(interest.BroadcastPorts) > 0 {
		f.interests[slot] = interest
	}
}

// spread gives a broadcast or multicast datagram to its port's owner, whose stack knows whether it has joined,
// and to the dedicated applications that asked. A sender has heard itself already; it is nil for the wire.
func (f *Forwarder) spread(frame nic.Frame, p *packet, sender *App) {
	ports, ok := p.ports()
	if !ok {
		f.counts[dropMalformed]++
		return
	}
	heard := sender != nil
	tell := func(app *App) {
		if app == nil || app != sender {
			f.deliver(app, frame, p)
			f.spend(len(frame.Data)) // or a sender with many listeners would have many shares
			heard = true
		}
	}
	if holders := f.ports.Holders(wire.ProtoUDP, ports.DstPort()); holders != 0 {
		tell(f.apps[holders.First()])
	}
	for slot, interest := range f.interests {
		if slices.Contains(interest.Groups, p.dst) || !control.IsJoinable(p.dst) && slices.Contains(interest.BroadcastPorts, ports.DstPort()) {
			tell(f.apps[slot])
		}
	}
	if !heard {
		f.counts[dropNotForUs]++
	}
}

// spreadSent lets the other applications hear a frame that has been staged, and so is out of its sender's reach.
func (f *Forwarder) spreadSent(q *Queue, frame wire.Ethernet) {
	var p packet
	switch {
	case !p.readFrame(frame):
	case p.isFragment():
		f.routeJoined(q.join(frame, &p, f.now), q.app)
	default:
		f.spread(nic.Frame{Data: frame, Checksum: nic.ChecksumGood}, &p, q.app)
	}
}
