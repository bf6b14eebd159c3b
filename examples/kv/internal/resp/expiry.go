package resp

import (
	"math"

	"github.com/duet/duet/examples/kv/internal/store"
)

// A timeUnit is one of the four ways to give an expiry.
type timeUnit struct {
	scale    int64 // milliseconds
	relative bool
}

var (
	seconds          = timeUnit{1000, true}
	milliseconds     = timeUnit{1, true}
	unixSeconds      = timeUnit{1000, false}
	unixMilliseconds = timeUnit{1, false}
)

func unitNamed(option []byte) (timeUnit, bool) {
	switch {
	case is(option, "ex"):
		return seconds, true
	case is(option, "px"):
		return milliseconds, true
	case is(option, "exat"):
		return unixSeconds, true
	}
	return unixMilliseconds, is(option, "pxat")
}

// deadline returns Unix milliseconds, unless they overflow.
func (s *session) deadline(amount int64, unit timeUnit) (when int64, ok bool) {
	var base int64
	if unit.relative {
		base = s.w.Tx.Now()
	}
	return base + amount*unit.scale, math.MinInt64/unit.scale <= amount && amount <= (math.MaxInt64-base)/unit.scale
}

func (s *session) failExpiry() { s.fail("ERR invalid expire time in '" + s.command.name + "' command") }

func (s *session) expireEntry(e *store.Entry, when int64) error {
	if when > s.w.Tx.Now() {
		return e.SetExpiry(when)
	}
	e.Delete()
	return nil
}

// expireConditions are the options of EXPIRE.
type expireConditions struct{ nx, xx, gt, lt bool }

func parseConditions(options [][]byte) (c expireConditions, failure string) {
	for _, option := range options {
		switch {
		case is(option, "nx"):
			c.nx = true
		case is(option, "xx"):
			c.xx = true
		case is(option, "gt"):
			c.gt = true
		case is(option, "lt"):
			c.lt = true
		default:
			return c, "ERR Unsupported option " + string(option[:min(len(option), maxQuoted)])
		}
	}
	switch {
	case c.nx && (c.xx || c.gt || c.lt):
		return c, "ERR NX and XX, GT or LT options at the same time are not compatible"
	case c.gt && c.lt:
		return c, "ERR GT and LT options at the same time are not compatible"
	}
	return c, ""
}

func (c expireConditions) allow(current, when int64) bool {
	if current == 0 {
		return !c.xx && !c.gt
	}
	return !c.nx && (!c.gt || when > current) && (!c.lt || when < current)
}

func expire(unit timeUnit) func(*session, [][]byte) {
	return func(s *session, args [][]byte) {
		conditions, failure := parseConditions(args[3:])
		if failure != "" {
			s.fail(failure)
			return
		}
		amount, ok := s.number(args[2])
		if !ok {
			return
		}
		when, ok := s.deadline(amount, unit)
		if !ok {
			s.failExpiry()
			return
		}
		e := s.w.Tx.Find(args[1])
		applies := e.Exists() && conditions.allow(e.Attributes().Expires, when)
		if !applies || s.succeeded(s.expireEntry(e, when)) {
			s.boolean(applies)
		}
	}
}

func ttl(unit timeUnit) func(*session, [][]byte) {
	return func(s *session, args [][]byte) {
		e := s.w.Tx.Find(args[1])
		switch when := e.Attributes().Expires; {
		case !e.Exists():
			s.integer(-2)
		case when == 0:
			s.integer(-1)
		default:
			if unit.relative {
				when -= s.w.Tx.Now()
			}
			s.integer(when/unit.scale + 2*(when%unit.scale)/unit.scale) // to the nearest
		}
	}
}

func (s *session) persist(args [][]byte) {
	e := s.w.Tx.Find(args[1])
	expiring := e.Attributes().Expires != 0
	if !expiring || s.succeeded(e.SetExpiry(0)) {
		s.boolean(expiring)
	}
}
