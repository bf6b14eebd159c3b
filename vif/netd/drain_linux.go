package netd

import "time"

const (
	// drainTimeout is how long a dead program's rings are kept for the forwarder. That usually empties them at once,
	// but it may be waiting for a processor, or may have hung and be in the course of being replaced.
	drainTimeout   = 2 * maxMissedBeats * heartbeat
	firstDrainPoll = 100 * time.Microsecond
	lastDrainPoll  = 2 * time.Millisecond
)

// drain waits until the forwarder has sent a dead program's last frames, while the program still has its ports. This
// matters for a reset among them, of which the finisher would find no record.
func (ps *programs) drain(s *session) {
	ps.mu.Lock()
	s.draining = true
	ps.mu.Unlock()
	deadline, woken := time.Now().Add(drainTimeout), false
	for delay := firstDrainPoll; !s.rings.drained() && time.Now().Before(deadline); delay = min(2*delay, lastDrainPoll) {
		ps.mu.Lock()
		woken = woken || ps.forwarders.wakeFor(s) // The program may have died after writing a frame and before ringing the doorbell.
		ps.mu.Unlock()
		time.Sleep(delay)
	}
}
