package netd

import (
	"time"

	"github.com/duet/duet/vif/netd/internal/orders"
	"github.com/duet/duet/vif/netd/internal/registry"
)

const (
	// drainPatience is how long a dead application's rings are kept for the forwarder. That is
	// mostly done with them at once, but it may be short of a processor, or hang and be replaced.
	drainPatience  = 2 * maxSilence * heartbeat
	firstDrainPoll = 100 * time.Microsecond
	lastDrainPoll  = 2 * time.Millisecond
)

// drain lets a dead application's last frames leave while it still has its ports. No record is kept of a reset that is among them.
func (k *keeper) drain(s *session) {
	k.mu.Lock()
	s.draining = true
	k.mu.Unlock()
	deadline, woken := time.Now().Add(drainPatience), false
	for delay := firstDrainPoll; !s.rings.drained() && time.Now().Before(deadline); delay = min(2*delay, lastDrainPoll) {
		k.mu.Lock()
		woken = woken || k.wakeFor(s) // it may have died between a frame and its bell
		k.mu.Unlock()
		time.Sleep(delay)
	}
}

// wakeFor tells the forwarder to look at an application's rings, if it has room for an order.
func (k *keeper) wakeFor(s *session) (told bool) {
	for c := range k.children {
		if c.cmd.Process.Pid == k.forwarderPID && c.unanswered < maxUnanswered {
			c.send(orders.Order{Wake: s.tenant.Slot})
			return true
		}
	}
	return false
}

// lockAfterDeaths takes the keeper's lock once the dead applications that are in the way have been drained.
func (k *keeper) lockAfterDeaths(c caller, inTheWay func(*registry.Tenant) bool) {
	var dead []*session
	unlock := k.lockFor(c)
	for _, s := range k.sessions {
		if s.draining && inTheWay(s.tenant) {
			dead = append(dead, s)
		}
	}
	unlock()
	for _, s := range dead {
		<-s.ended
	}
	c.account.turn.Lock()
	defer c.account.turn.Unlock()
	k.mu.Lock()
}
