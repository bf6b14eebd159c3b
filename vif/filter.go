package vif

import (
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"syscall"
	"time"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/vif/internal/control"
)

// SetFilter implements [nic.Filterer]. It waits for netd's answer only if the filter has a group that netd has yet to join.
func (l *link) SetFilter(f nic.Filter) error {
	var want control.Subscription
	want.BroadcastPorts, want.MorePorts = control.SplitPorts(slices.Clone(f.BroadcastPorts))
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
	if l.answersJoins && slices.ContainsFunc(want.Groups, func(group netip.Addr) bool { return !slices.Contains(l.joined, group) }) {
		return l.join(want)
	}
	l.joined = want.Groups
	// If a hung keeper's socket is full, the next call sends the subscription again.
	if !reflect.DeepEqual(want, l.subscribed) && l.session.send(control.Request{Op: control.OpSubscribe, Subscription: &want}) {
		l.subscribed = want
	}
	return nil
}

// join sends a subscription, and waits to hear whether netd has room for its groups.
func (l *link) join(want control.Subscription) error {
	l.joinID++
	l.subscribed = want
	// A keeper that has gone shows below. After a timeout this subscription may be lost, but the next one differs from it.
	l.session.send(control.Request{Op: control.OpSubscribe, Subscription: &want, JoinID: l.joinID})
	for timeout := time.After(control.Timeout); ; {
		select {
		case <-l.session.done:
			return nil // The next link subscribes again.
		case <-timeout:
			return fmt.Errorf("%w: netd does not answer a request to join a group; see whether it is stopped", syscall.ETIMEDOUT)
		case result := <-l.session.joins:
			if result.ID != l.joinID {
				continue
			}
			l.joined = slices.DeleteFunc(slices.Clone(want.Groups), func(group netip.Addr) bool { return slices.Contains(result.Refused, group) })
			if len(result.Refused) > 0 {
				return fmt.Errorf("%w: netd allows all its programs together %d multicast groups, and has no room for %v; leave some",
					syscall.ENOBUFS, control.MaxGroupsInAll, result.Refused)
			}
			return nil
		}
	}
}
