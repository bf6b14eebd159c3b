package vif

import (
	"fmt"
	"slices"
	"syscall"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/vif/internal/control"
)

// SetFilter implements [nic.Filterer]. It awaits no answer, since the goroutine
// that reads answers comes here too when the network changes.
func (l *link) SetFilter(f nic.Filter) error {
	want := control.Interest{BroadcastPorts: slices.Clone(f.BroadcastPorts[:min(len(f.BroadcastPorts), control.MaxPorts)])}
	for _, group := range f.Groups {
		if control.IsJoinable(group) {
			want.Groups = append(want.Groups, group)
		}
	}
	switch {
	case !l.hears && len(want.Groups) > 0:
		return fmt.Errorf("%w: netd leaves groups to the kernel under --addr host; join with package net", syscall.EOPNOTSUPP)
	case !l.hears:
		return nil
	case len(want.Groups) > control.MaxGroups:
		return fmt.Errorf("%w: netd allows a program %d multicast groups; leave some", syscall.ENOBUFS, control.MaxGroups)
	}
	l.telling.Lock()
	defer l.telling.Unlock()
	if !slices.Equal(want.Groups, l.told.Groups) || !slices.Equal(want.BroadcastPorts, l.told.BroadcastPorts) {
		// What a keeper that hangs had no room for goes with the next call.
		if l.session.tell(control.Request{Op: control.OpHear, Interest: &want}) {
			l.told = want
		}
	}
	return nil
}
