package daemon

import (
	"sync/atomic"
	"time"
)

const (
	lameDuckLimit = time.Second
	// handshakeGrace lets connections that are on their way be accepted: closing a listener resets them.
	handshakeGrace = 20 * time.Millisecond
	lameDuckPoll   = 2 * time.Millisecond
)

// A LameDuck sends keep-alive clients away before a server stops. To close a
// connection between two requests would fail the one that is already on the
// wire; a client that has read "Connection: close" sends no other.
type LameDuck struct {
	// Leaving is set when responses must begin to say "Connection: close".
	Leaving *atomic.Bool
	// Open counts the connections.
	Open func() int

	stopAccepting func() // nil if only Stop can close the listener
}

// run returns when every client has gone, or those that remain have had their time.
func (d LameDuck) run() {
	if d.Leaving == nil {
		return
	}
	deadline := time.Now().Add(lameDuckLimit)
	d.Leaving.Store(true)
	time.Sleep(handshakeGrace)
	if d.stopAccepting != nil {
		d.stopAccepting()
	}
	for {
		time.Sleep(lameDuckPoll)
		if d.Open() == 0 || time.Now().After(deadline) {
			return
		}
	}
}

// Closing returns d for a server that owns its listeners, and closes them in stopAccepting.
func (d LameDuck) Closing(stopAccepting func()) LameDuck {
	d.stopAccepting = stopAccepting
	return d
}
