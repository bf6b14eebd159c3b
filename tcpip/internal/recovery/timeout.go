package recovery

import (
	"github.com/duet/duet/tcpip/internal/clock"
	"github.com/duet/duet/tcpip/internal/rtt"
)

// TimeoutAt returns when the retransmission timer expires or, if nothing is outstanding, the persist timer.
func (t *Tracker) TimeoutAt() clock.Instant { return t.timeoutAt }

// SetTimeoutAt moves that timer. [clock.Never] stops it.
func (t *Tracker) SetTimeoutAt(at clock.Instant) { t.timeoutAt = at }

// StartTimer starts that timer afresh.
func (t *Tracker) StartTimer(now clock.Instant) {
	t.timeoutAt = now.Add(min(t.rtt.Timeout()<<max(t.rtt.Backoff(), t.windowBackoff), rtt.MaxTimeout))
}

// WindowBackoff returns how often the time between window probes has been doubled.
func (t *Tracker) WindowBackoff() uint8 { return t.windowBackoff }

// OnWindowProbe doubles that time.
func (t *Tracker) OnWindowProbe() { t.windowBackoff = min(t.windowBackoff+1, rtt.MaxBackoff) }

// OnTimeout takes as lost all that is not known to have arrived (RFC 5681 section 3.1).
func (t *Tracker) OnTimeout(env Env) {
	t.beginEpisode(timeoutRecovery, env)
	t.congestion.OnTimeout(env.MSS)
	t.congestion.OnLimited(t.nxt)
	t.alarmAt, t.probe.due = clock.Never, false
	if t.sack {
		t.scoreboard(env.Pool).loseAll()
	} else {
		t.newReno, t.nxt = newReno{threshold: duplicateThreshold}, t.una
	}
}

// AlarmAt returns when OnAlarm is due, for a tail-loss probe or the end of a reordering window.
func (t *Tracker) AlarmAt() clock.Instant { return t.alarmAt }

// OnAlarm may make a retransmission or a probe due.
func (t *Tracker) OnAlarm(env Env) {
	late := env.Now.Since(t.alarmAt)
	t.alarmAt = clock.Never
	if t.probe.armed {
		t.onProbeAlarm(late, env.Now)
	} else if t.board != nil {
		t.detectLoss(0, false, env)
	}
}
