package tcpip

import "github.com/duet/duet/tcpip/internal/drop"

// Stats are a stack's gauges and counters.
type Stats struct {
	// Conns counts connections in every state, and TimeWait those in TIME-WAIT.
	Conns, TimeWait int
	// Closing counts closed connections whose data or FIN is yet to be acknowledged.
	Closing int
	// HalfOpen counts the listeners' unfinished handshakes, and Orphans connections that were closed and have yet to reach TIME-WAIT or their end.
	HalfOpen, Orphans int
	// Adopted counts the connections of an earlier process that have yet to reach TIME-WAIT or their end.
	// AdoptedBytes is the length that their queues had then, blobs included.
	Adopted, AdoptedBytes int
	// BufferBytes is the memory that send and receive queues hold.
	BufferBytes int

	// Retransmits counts segments sent again, tail-loss probes among them, and Timeouts the times that the retransmission timer expired.
	Retransmits, Timeouts uint64
	// SentFrames and SentBytes count what was staged on the link.
	SentFrames, SentBytes uint64
	// Cookies counts SYNs that were answered with one, and Evictions orphans that were ended to keep a bound.
	Cookies, Evictions uint64
	// Drops counts lost frames, by reason.
	Drops [drop.Reasons]uint64
}

// Stats returns the current figures.
func (s *Stack) Stats() Stats {
	stats := s.stats
	stats.Conns, stats.Orphans, stats.BufferBytes = len(s.conns.byKey), s.orphans.conns.Len(), s.pool.InUse()
	stats.SentFrames, stats.SentBytes = s.ip.Link.Sent()
	stats.Drops = s.drops
	return stats
}

// count adds a connection in some state to the gauges, or with a change of -1 removes it.
func (s *Stats) count(state State, change int) {
	if state.Draining() {
		s.Closing += change
	} else if state == TimeWait {
		s.TimeWait += change
	}
}

// A DropReason says why a frame was not used or not sent.
type DropReason = drop.Reason

// The reasons.
const (
	DropMalformed    = drop.Malformed    // its headers make no sense
	DropChecksum     = drop.Checksum     // its checksum is wrong
	DropNotForUs     = drop.NotForUs     // it is for another address or group
	DropUnsupported  = drop.Unsupported  // the stack does not speak its protocol or option
	DropNoSocket     = drop.NoSocket     // no socket has its port or flow
	DropUnacceptable = drop.Unacceptable // it does not fit the state of its connection or address
	DropBacklogFull  = drop.BacklogFull  // too many connections wait to be accepted
	DropTableFull    = drop.TableFull    // a table or a rate is at its bound
	DropNoRoute      = drop.NoRoute      // there is no way to its destination
	DropUnresolved   = drop.Unresolved   // its neighbour's hardware address was not found
	DropLinkFull     = drop.LinkFull     // the link had no room for it
	DropNoLink       = drop.NoLink       // no link was attached, or none that can carry the packet
	DropFragment     = drop.Fragment     // it was a fragment of a packet that was never completed
	DropNoMemory     = drop.NoMemory     // the memory budget had no room for its data
)
