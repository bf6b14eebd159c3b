package placement

import (
	"time"

	"github.com/duet/duet/vif/internal/control"
)

// Interval is how often a [Policy] is asked. Programs report their load equally often.
const Interval = control.LoadInterval

// A Policy is shown the programs that leave switching to netd, and how many direct links are free.
type Policy func(now time.Duration, apps []Candidate, free int) []Move

// A Candidate is a program as a policy sees it.
type Candidate struct {
	// ID is the same from one call to the next.
	ID string
	// Load is frames received a second.
	Load   float64
	Direct bool
}

// A Move is a policy's decision. Moves are made in order, until one fails.
type Move struct {
	ID     string
	Direct bool
	Reason string
}
