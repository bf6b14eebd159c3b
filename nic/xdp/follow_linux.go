package xdp

import (
	"fmt"

	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/driver/netdev"
)

var errMoreQueues = fmt.Errorf("xdp: frames arrive on a queue that has been added: %w", driver.ErrReconfigured)

// follow applies the interface's settings. The buffers are made for the MTU with which the link was opened, and for any lower one.
func (l *running) follow(s netdev.Settings) {
	switch {
	case s.Gone:
		l.fail(errRemoved) // the sockets would never poll as ready or in error
	case s.MTU > l.info.MTU:
		if !l.openedHere || isPrivileged() { // otherwise nobody could open the link again
			l.fail(fmt.Errorf("xdp: the MTU has grown from %d to %d: %w", l.info.MTU, s.MTU, driver.ErrReconfigured))
		}
		s.MTU = l.info.MTU
	}
	info := l.info
	info.MAC = s.MAC
	if l.firewall != nil {
		l.firewall.device.Store(&s.MAC)
	}
	l.SetState(s.State(info))
}

// noteUnserved hears of a frame for which the program found no socket. That is how the link learns of new queues:
// the kernel's notice of them cannot be had in another network namespace, and a driver may add some without one.
func (l *running) noteUnserved(queue uint32) {
	if queue >= uint32(len(l.queues)) { // any other is from before the sockets were bound
		l.fail(errMoreQueues)
	}
}
