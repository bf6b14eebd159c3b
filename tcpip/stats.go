package tcpip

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

	// Retransmits counts segments sent again, tail-loss probes among them, and Timeouts the times that only a timer noticed.
	Retransmits, Timeouts uint64
	// SentFrames and SentBytes count what was staged on the link.
	SentFrames, SentBytes uint64
	// Cookies counts SYNs that were answered with one, and Evictions orphans that were ended to keep a bound.
	Cookies, Evictions uint64
	// Drops counts lost frames, by reason.
	Drops [dropReasons]uint64
}

// Stats returns the current figures.
func (s *Stack) Stats() Stats {
	stats := s.stats
	stats.Conns, stats.BufferBytes = len(s.conns), s.pool.lent
	stats.HalfOpen, stats.Orphans = s.overload.halfOpen, s.overload.orphans.Len()
	stats.Adopted, stats.AdoptedBytes = s.adoption.count, s.adoption.bytes
	return stats
}

// A DropReason says why a frame was not used or not sent.
type DropReason uint8

// The reasons.
const (
	DropMalformed DropReason = iota
	DropChecksum
	DropNotForUs
	DropUnsupported
	DropNoSocket
	DropUnacceptable
	DropBacklogFull
	DropTableFull
	DropNoRoute
	DropUnresolved
	DropLinkFull
	DropNoLink
	DropFragment
	DropNoMemory
	dropReasons
)

func (r DropReason) String() string {
	return [dropReasons]string{
		"malformed", "checksum", "not_for_us", "unsupported", "no_socket", "unacceptable",
		"backlog_full", "table_full", "no_route", "unresolved", "link_full", "no_link", "fragment",
		"no_memory",
	}[r]
}

func (s *Stack) drop(reason DropReason) { s.stats.Drops[reason]++ }
