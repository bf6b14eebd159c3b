package vif

import (
	"fmt"
	"slices"
	"syscall"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/vif/internal/control"
)

// SetFilter implements [nic.Filterer]. It does not wait for an answer, because the goroutine that reads answers also
// calls it, when the network changes.
func (l *link) SetFilter(f nic.Filter) error {
	want := control.Subscription{BroadcastPorts: slices.Clone(f.BroadcastPorts[:min(len(f.BroadcastPorts), control.MaxPorts)])}
	for _, group := range f.Groups {
		if control.IsJoinable(group) {
			want.Groups = append(want.Groups, group)
		}
	}
	switch {
	case !l.canSubscribe && len(want.Groups) > 0:
		return fmt.Errorf("%w: netd leaves groups to the kernel under --addr host; join with package net", syscall.EOPNOTSUPP)
	case !l.canSubscribe:
		return nil
	case len(want.Groups) > control.MaxGroups:
		return fmt.Errorf("%w: netd allows a program %d multicast groups; leave some", syscall.ENOBUFS, control.MaxGroups)
	}
	l.subscribing.Lock()
	defer l.subscribing.Unlock()
	if !slices.Equal(want.Groups, l.subscribed.Groups) || !slices.Equal(want.BroadcastPorts, l.subscribed.BroadcastPorts) {
		// If a hung keeper's socket is full, the next call sends the subscription again.
		if l.session.send(control.Request{Op: control.OpSubscribe, Subscription: &want}) {
			l.subscribed = want
		}
	}
	return nil
}
