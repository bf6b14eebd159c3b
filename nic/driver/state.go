package driver

import (
	"errors"
	"sync"

	"github.com/duet/duet/nic"
)

// ErrReconfigured is matched by a queue's error when the device's settings have changed further than the open link
// can follow, as when the MTU has outgrown its buffers. The user opens the link again at once, with the old link's
// claim if it is a [Claimer], and reports no failure.
var ErrReconfigured = errors.New("the device's settings have changed")

// State is what a link is like now.
type State struct {
	nic.Info
	// Interface is the present name of the kernel's interface, if the link has one.
	Interface string `json:",omitzero"`
	// Down says that the device is down, or has no carrier.
	Down bool `json:",omitzero"`
	// Reconnects counts the events after which the network may not know where the link is: a carrier that came back,
	// a reset, a bond's failover, a virtual machine's migration. The user announces its addresses after each.
	Reconnects uint32 `json:",omitzero"`
}

// ReconnectedSince reports whether the link is up, and the network may not know where it is, although it did in the last state.
// It is false if the last state has no hardware address, which stands for none.
func (s State) ReconnectedSince(last State) bool {
	return !s.Down && last.MAC != nic.MAC{} && (last.Down || s.Reconnects != last.Reconnects || s.MAC != last.MAC)
}

// A StateReporter is a [nic.Link] that follows changes of its device.
//
// The user learns of a change a little late. Until then it may stage frames with the former hardware address, MTU and
// offloads. The link may lose those frames, but must not fail.
type StateReporter interface {
	// State returns the present state, and a channel that is closed once that is out of date. Any goroutine may call it
	// at any time, also after Close. It does not block.
	State() (State, <-chan struct{})
}

// StateOf returns the state of any link. The channel is nil if the link reports no changes.
func StateOf(link nic.Link) (State, <-chan struct{}) {
	if reporter, ok := link.(StateReporter); ok {
		return reporter.State()
	}
	return State{Info: link.Info()}, nil
}

// A StateVar implements [StateReporter] for a driver, which embeds it. The zero value is ready for use.
type StateVar struct {
	mu       sync.Mutex
	state    State
	outdated chan struct{}
}

// State implements [StateReporter].
func (v *StateVar) State() (State, <-chan struct{}) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.outdated == nil {
		v.outdated = make(chan struct{})
	}
	return v.state, v.outdated
}

// SetState publishes a state, if it differs from the last. The queues must already take the frames that it allows.
// Any goroutine may call it.
func (v *StateVar) SetState(state State) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if state != v.state && v.outdated != nil {
		close(v.outdated)
		v.outdated = nil
	}
	v.state = state
}
