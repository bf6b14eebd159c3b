package buffer

import (
	"math/bits"
	"time"

	"github.com/duet/duet/tcpip/internal/segment"
)

// All of a stack's queues draw on one budget. Nothing that was acknowledged can be
// dropped again, so a queue that does not drain must be kept small from the start.
// Once half of the budget is in use, a queue may therefore hold only a share of
// what is left, and that share grows with the bytes that have passed through it.
const (
	// DefaultBudget is that of a stack whose Config names none.
	DefaultBudget = 256 << 20
	// Any queue may have one part in leastShareDivisor of what is left, and a busy one up to one in mostShareDivisor.
	leastShareDivisor, mostShareDivisor = 1024, 64
	// PassedPerByte is how many bytes must have passed through a queue for each byte of its share.
	// It is more than one, because a peer's own buffer takes some data even if nobody reads there.
	PassedPerByte = 4
	// MinShare is what a queue may hold whatever the others do, so that none waits for another.
	MinShare = 4 << 10
)

// Bounds on one queue, whatever the budget.
const (
	DefaultLimit = 384 << 10
	MinLimit     = 2 << 10
	MaxLimit     = segment.MaxWindow
	// minGrowingRTT is the round trip below which DefaultLimit is enough, and kinder to caches.
	minGrowingRTT = 500 * time.Microsecond
)

// ClampLimit brings a limit that the application has asked for within the bounds.
func ClampLimit(bytes int) int { return min(max(bytes, MinLimit), MaxLimit) }

// SetMTU makes every share large enough for one packet of the link.
func (p *Pool) SetMTU(mtu int) { p.minRing = ringSize(mtu) }

// Short reports whether half of the budget is in use, so that queues are held to their shares.
func (p *Pool) Short() bool { return p.inUse >= p.budget/2 }

// NearlySpent reports whether seven eighths of the budget are in use.
func (p *Pool) NearlySpent() bool { return p.inUse >= p.budget-p.budget/8 }

// AllowsGrowth reports whether a queue on a path with this least round trip may exceed [DefaultLimit].
func (p *Pool) AllowsGrowth(leastRTT time.Duration) bool {
	return leastRTT >= minGrowingRTT && !p.Short()
}

// Share returns what a queue may hold while memory is short, given the bytes
// that have passed through it. The result is the size of a ring.
func (p *Pool) Share(passed int) int {
	left := p.budget - p.inUse
	fair := max(min(passed/PassedPerByte, left/mostShareDivisor), left/leastShareDivisor, MinShare)
	return max(1<<(bits.Len(uint(fair))-1), p.minRing)
}

// Affords reports whether the budget has room for a ring that holds size bytes. Its
// last quarter is reserved for the receive queues whose applications do read.
func (p *Pool) Affords(size int, useReserve bool) bool {
	ceiling := p.budget
	if !useReserve {
		ceiling -= p.budget / 4
	}
	return p.inUse+ringSize(size) <= ceiling
}
