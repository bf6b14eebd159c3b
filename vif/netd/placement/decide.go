package placement

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// Loads are frames received a second. The gaps between the thresholds, and the
// times for which they must hold, keep a steady or noisy load from causing moves.
const (
	// A program is worth a direct link from busyLoad up.
	busyLoad = 1000
	// It takes a link from another program only if it has advantage times that program's load.
	advantage = 2
	// Either condition must have held for busyTime, which is three consecutive reports.
	busyTime = 450 * time.Millisecond
	// A holder gives its link back after idleTime below idleLoad.
	idleLoad = 100
	idleTime = 5 * time.Second
)

// Memory is what the policy carries from one decision to the next. For each program that qualifies for a move, it has
// the time since which it has. The zero value is ready to use.
type Memory map[string]time.Duration

// Decide gives direct links to the busiest programs. It changes none of its arguments.
func Decide(before Memory, now time.Duration, apps []Candidate, free int) (moves []Move, after Memory) {
	after = Memory{}
	due := func(app Candidate, wait time.Duration) bool {
		since, known := before[app.ID]
		if !known {
			since = now
		}
		if now-since < wait {
			after[app.ID] = since
		}
		return now-since >= wait
	}
	var holders, waiting []Candidate
	for _, app := range slices.SortedStableFunc(slices.Values(apps), func(a, b Candidate) int { return cmp.Compare(a.Load, b.Load) }) {
		if app.Direct {
			holders = append(holders, app)
		} else if app.Load >= busyLoad {
			waiting = append(waiting, app)
		}
	}
	// Every waiting program is timed, and not only the busiest. Otherwise two that take turns at being the busiest
	// would both wait for ever.
	outdoes := func(app Candidate) bool { return len(holders) > 0 && app.Load >= advantage*holders[0].Load }
	waiting = slices.DeleteFunc(waiting, func(app Candidate) bool { return free <= 0 && !outdoes(app) || !due(app, busyTime) })
	for _, app := range slices.Backward(waiting) {
		switch {
		case free > 0:
			free--
			moves = append(moves, Move{ID: app.ID, Direct: true, Reason: fmt.Sprintf("%.0f frames/s, and a direct link is free", app.Load)})
		case outdoes(app):
			weakest := holders[0]
			holders = holders[1:]
			reason := fmt.Sprintf("%s has %.0f frames/s, and %s %.0f", app.ID, app.Load, weakest.ID, weakest.Load)
			moves = append(moves, Move{ID: weakest.ID, Reason: reason}, Move{ID: app.ID, Direct: true, Reason: reason})
		}
	}
	for _, app := range holders {
		if app.Load < idleLoad && due(app, idleTime) {
			moves = append(moves, Move{ID: app.ID, Reason: fmt.Sprintf("under %d frames/s for %v", idleLoad, idleTime)})
		}
	}
	return moves, after
}

// NewPolicy returns Decide with a memory of its own, for netd.
func NewPolicy() Policy {
	var memory Memory
	return func(now time.Duration, apps []Candidate, free int) (moves []Move) {
		moves, memory = Decide(memory, now, apps, free)
		return moves
	}
}
