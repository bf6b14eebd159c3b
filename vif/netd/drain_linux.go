package netd

import "time"

const (
	// drainPatience is how long a dead application's rings are kept for the forwarder. That is
	// mostly done with them at once, but it may be short of a processor, or hang and be replaced.
	drainPatience  = 2 * maxSilence * heartbeat
	firstDrainPoll = 100 * time.Microsecond
	lastDrainPoll  = 2 * time.Millisecond
)

// drain lets a dead application's last frames leave while it still has its ports. No record is kept of a reset that is among them.
func (ps *programs) drain(s *session) {
	ps.mu.Lock()
	s.draining = true
	ps.mu.Unlock()
	deadline, woken := time.Now().Add(drainPatience), false
	for delay := firstDrainPoll; !s.rings.drained() && time.Now().Before(deadline); delay = min(2*delay, lastDrainPoll) {
		ps.mu.Lock()
		woken = woken || ps.forwarders.wakeFor(s) // it may have died between a frame and its bell
		ps.mu.Unlock()
		time.Sleep(delay)
	}
}
