package daemon

import (
	"sync/atomic"
	"time"
)

const (
	lameDuckLimit = time.Second
	// handshakeGrace gives connections that are being opened time to be accepted, since closing a
	// listener resets them.
	handshakeGrace = 20 * time.Millisecond
	lameDuckPoll   = 2 * time.Millisecond
)

// A LameDuck asks keep-alive clients to leave before a server stops. If the server just closed an
// idle connection, a request that is already on the wire would fail. A client that has read
// "Connection: close" sends no further request.
type LameDuck struct {
	// Leaving is set when responses must begin to say "Connection: close".
	Leaving *atomic.Bool
	// Open counts the connections.
	Open func() int

	stopAccepting func() // nil if only Stop can close the listener
}

// run returns when every client has gone, or after lameDuckLimit.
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

// Closing returns a copy of d that calls stopAccepting. It is for a server that owns its listeners.
func (d LameDuck) Closing(stopAccepting func()) LameDuck {
	d.stopAccepting = stopAccepting
	return d
}
