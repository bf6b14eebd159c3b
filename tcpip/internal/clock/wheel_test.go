package clock

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/duet/duet/tcpip/internal/rapidseed"
)

type alarm struct {
	timer Timer
	due   Instant
	ring  func()
}

func (a *alarm) Expire() { a.ring() }

func TestWheelFiresOnceNeverEarlyAndAtMostATickLate(t *testing.T) {
	rapidseed.Fix(t)
	rapid.Check(t, func(t *rapid.T) {
		var w wheel
		var now Instant
		alarms := make([]alarm, 8)
		for i := range alarms {
			a := &alarms[i]
			a.timer.owner, a.due = a, Never
			a.ring = func() {
				require.LessOrEqual(t, a.due, now)
				a.due = Never
			}
		}
		later := func(t *rapid.T) Instant {
			return now + Instant(rapid.Int64Range(0, 1<<rapid.IntRange(10, 54).Draw(t, "bits")).Draw(t, "delay"))
		}
		pick := func(t *rapid.T) *alarm { return &alarms[rapid.IntRange(0, len(alarms)-1).Draw(t, "alarm")] }
		t.Repeat(map[string]func(*rapid.T){
			"set": func(t *rapid.T) {
				a, when := pick(t), later(t)
				a.due = min(a.due, when)
				w.fireBy(&a.timer, when)
			},
			"stop": func(t *rapid.T) {
				a := pick(t)
				a.due = Never
				w.stop(&a.timer)
			},
			"jump": func(t *rapid.T) {
				now = later(t)
				w.advance(now)
			},
			"sleep": func(t *rapid.T) {
				now = max(now, min(w.next(), later(t)))
				w.advance(now)
				require.Greater(t, w.next(), now)
			},
			"": func(t *rapid.T) {
				for i := range alarms {
					a := &alarms[i]
					require.Equal(t, a.due != Never, a.timer.Running())
					if a.timer.Running() {
						require.Less(t, now, a.due+1<<tickShift)
						require.LessOrEqual(t, w.next(), a.due+1<<tickShift)
					}
				}
			},
		})
	})
}

func TestCrowdedSlotIsSweptOverSeveralCalls(t *testing.T) {
	var w wheel
	alarms, rung := make([]alarm, 3*maxSweep), 0
	const due = Instant(15 * time.Second)
	for i := range alarms {
		a := &alarms[i]
		a.timer.owner, a.ring = a, func() { rung++ }
		w.fireBy(&a.timer, due)
	}
	now := due + 1<<tickShift
	w.advance(now)
	w.stop(&alarms[0].timer) // still in the slot being swept
	for calls := 0; w.next() <= now; calls++ {
		require.Less(t, calls, 20)
		before := rung
		w.advance(now)
		require.LessOrEqual(t, rung-before, maxSweep)
	}
	require.Equal(t, len(alarms)-1, rung)
	require.Equal(t, Never, w.next())
}
