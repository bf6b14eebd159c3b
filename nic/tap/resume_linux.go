package tap

import (
	"fmt"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/driver/handover"
	"github.com/duet/duet/nic/driver/netdev"
	"github.com/duet/duet/nic/driver/vlan"
)

// Resume runs a link that [Hold] opened, by the rules of [driver.Holder].
func Resume(h driver.Handover) (nic.Link, error) {
	l := &link{}
	if err := l.resume(h); err != nil {
		_ = l.Close()
		return nil, fmt.Errorf("resume a tap: link: %w", err)
	}
	return l, nil
}

func (l *link) resume(h driver.Handover) error {
	s, err := handover.Unpack[state](format, h)
	if err != nil {
		return err
	}
	if len(h.Descriptors) <= queuesAt || s.MTU > nic.MaxMTU || s.VLAN > vlan.MaxID {
		return handover.ErrState
	}
	endSignal := h.Descriptors[endSignalAt]
	if handover.HasEnded(endSignal) {
		return handover.ErrEnded
	}
	l.info, l.network.ID = infoFor(s.MAC, int(s.MTU)), s.VLAN
	l.probe, err = netdev.ProbeThrough(endSignal, int(s.Index))
	if err != nil {
		return err
	}
	if err := l.addQueues(h.Descriptors[queuesAt:]); err != nil {
		return err
	}
	l.startCounting(int(s.Index))
	l.watch()
	l.listener, err = handover.Listen(endSignal, func() {
		for _, q := range l.queues {
			q.sleeper.Fail(handover.ErrEnded)
		}
	})
	return err
}
