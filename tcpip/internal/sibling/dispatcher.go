package sibling

import (
	"net/netip"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/tcpip/internal/drop"
)

// A Dispatcher is one stack's dealings with its siblings. Its methods also work for a stack that has none.
type Dispatcher struct {
	siblings Siblings // may be nil
	steering Steering // the same, if they are that
	drops    *drop.Counts

	// The frames of one batch are gathered by sibling, so that each sibling is disturbed once.
	gathered    [][]nic.Frame
	hasGathered bool
}

// NewDispatcher returns the dispatcher for some siblings, which may be nil.
func NewDispatcher(siblings Siblings, drops *drop.Counts) Dispatcher {
	steering, _ := siblings.(Steering)
	return Dispatcher{siblings: siblings, steering: steering, drops: drops}
}

// Position returns this stack's index, and the number of stacks.
func (d *Dispatcher) Position() (index, count int) {
	if d.siblings == nil {
		return 0, 1
	}
	return d.siblings.Position()
}

// IsFirst reports whether this is the stack that sends the messages which concern all the siblings.
func (d *Dispatcher) IsFirst() bool {
	index, _ := d.Position()
	return index == 0
}

// Steering returns nil unless the siblings know how the link spreads frames.
func (d *Dispatcher) Steering() Steering { return d.steering }

// CountMembers is [Siblings.CountMembers], and zero for a stack without siblings.
func (d *Dispatcher) CountMembers(group netip.Addr, change int) int {
	if d.siblings == nil {
		return 0
	}
	return d.siblings.CountMembers(group, change)
}

// Claim reports whether the flow is now this stack's.
func (d *Dispatcher) Claim(flow Flow) bool {
	index, _ := d.Position()
	return d.siblings == nil || d.siblings.Claim(flow) == index
}

// Release gives up a claim.
func (d *Dispatcher) Release(flow Flow) {
	if d.siblings != nil {
		d.siblings.Release(flow)
	}
}

// PassTo hands a frame to a stack, and reports whether that is another one.
func (d *Dispatcher) PassTo(owner int, a *Arrival) bool {
	index, count := d.Position()
	switch {
	case owner == index:
		return false
	case a.Passed:
	case d.steering == nil || !a.Batched:
		d.siblings.Pass(owner, a.Frame)
	default:
		if d.gathered == nil {
			d.gathered = make([][]nic.Frame, count)
		}
		d.gathered[owner], d.hasGathered = append(d.gathered[owner], a.Frame), true
	}
	return true
}

// PassToAll hands a frame to every other stack.
func (d *Dispatcher) PassToAll(a *Arrival) {
	_, count := d.Position()
	for owner := range count {
		d.PassTo(owner, a)
	}
}

// passToOwner is PassTo for a frame that no other stack has a copy of. One that was already passed once is dropped.
func (d *Dispatcher) passToOwner(owner int, a *Arrival) bool {
	elsewhere := d.PassTo(owner, a)
	if elsewhere && a.Passed {
		d.drops.Add(drop.NoSocket)
	}
	return elsewhere
}

// PassByPort hands a frame to the stack that has a UDP port, and reports whether that is another one.
func (d *Dispatcher) PassByPort(port uint16, a *Arrival) bool {
	_, count := d.Position()
	return d.passToOwner(int(port)%count, a)
}

// PassByFlow hands a frame to the stack that has claimed a flow, if another has.
func (d *Dispatcher) PassByFlow(flow Flow, a *Arrival) {
	if d.siblings == nil {
		return
	}
	if owner, found := d.siblings.Owner(flow); found {
		d.passToOwner(owner, a)
	}
}

// Steer takes a segment for which this stack has no connection. It hands that to the stack
// that has claimed the flow or else should take it, and reports whether that is another one.
func (d *Dispatcher) Steer(flow Flow, a *Arrival) bool {
	if d.siblings == nil {
		return false
	}
	if owner, found := d.siblings.Owner(flow); found {
		return d.passToOwner(owner, a)
	}
	// This applies to any segment, because the ACK of a SYN cookie must reach the stack that sent the cookie.
	return d.steering != nil && !a.Passed && !a.Looped && d.PassTo(d.steering.Home(flow), a)
}

// EndBatch passes on the frames that were gathered during a batch.
func (d *Dispatcher) EndBatch() {
	if d.hasGathered {
		d.passGathered()
	}
}

func (d *Dispatcher) passGathered() {
	d.hasGathered = false
	for owner, frames := range d.gathered {
		if len(frames) > 0 {
			d.steering.PassAll(owner, frames)
			clear(frames)
			d.gathered[owner] = frames[:0]
		}
	}
}
