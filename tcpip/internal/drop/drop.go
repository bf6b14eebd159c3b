package drop

// A Reason says why a frame was not used or not sent.
type Reason uint8

// The reasons. Package tcpip explains each.
const (
	Malformed Reason = iota
	Checksum
	NotForUs
	Unsupported
	NoSocket
	Unacceptable
	BacklogFull
	TableFull
	NoRoute
	Unresolved
	LinkFull
	NoLink
	Fragment
	NoMemory
	// Reasons is how many there are.
	Reasons
)

func (r Reason) String() string {
	return [Reasons]string{
		"malformed", "checksum", "not_for_us", "unsupported", "no_socket", "unacceptable",
		"backlog_full", "table_full", "no_route", "unresolved", "link_full", "no_link", "fragment",
		"no_memory",
	}[r]
}

// Counts holds the number of dropped frames for each reason.
type Counts [Reasons]uint64

// Add counts one frame.
func (c *Counts) Add(reason Reason) { c[reason]++ }
