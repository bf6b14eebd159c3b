package tcpip

import (
	"iter"
	"time"
)

// Conns yields the connections in every state. The stack may run between
// steps; one that opens or closes meanwhile may then be left out.
func (s *Stack) Conns() iter.Seq[*Conn] {
	return func(yield func(*Conn) bool) {
		for _, c := range s.conns.byKey {
			if !yield(c) {
				return
			}
		}
	}
}

// ConnInfo is what an operator may want to know of a connection. Sizes are in bytes.
type ConnInfo struct {
	// Unread is received and not yet read, and Unacknowledged written and not yet acknowledged.
	Unread, Unacknowledged int
	// RTT is zero before the first sample.
	RTT, RTTVariance time.Duration
	MinRTT, Timeout  time.Duration
	// InFlight is the part of Unacknowledged that has been sent.
	InFlight         int
	MSS              int
	CongestionWindow int
	PeerWindow       int
	// Retransmits counts the segments sent again.
	Retransmits uint64
	Watcher     Watcher
}

// Info returns the connection's current figures.
func (c *Conn) Info() ConnInfo {
	flight := c.snd.Flight()
	return ConnInfo{
		Unread: c.Buffered(), Unacknowledged: c.snd.Queue().Len(),
		RTT: flight.RTT().Smoothed(), RTTVariance: flight.RTT().Variance(),
		MinRTT: flight.RTT().Least(), Timeout: flight.RTT().Timeout(), InFlight: flight.Outstanding(),
		MSS: max(c.mss(), 0), CongestionWindow: flight.Congestion().Window(), PeerWindow: c.snd.Window(),
		Retransmits: uint64(flight.Retransmits()), Watcher: c.watcher,
	}
}

// Waiting returns the number of connections that wait to be accepted.
func (l *Listener) Waiting() int { return l.ready.Len() }
