package netd

import (
	"context"
	"net/netip"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/registry"
	"github.com/duet/duet/vif/netd/placement"
)

// switchPatience is how long an application has to switch, besides the drain.
const switchPatience = 15 * time.Second

func (k *keeper) switchFor(ctx context.Context, c caller, name string, mode control.Mode) control.Reply {
	s, err := k.prepareSwitch(c, name, mode)
	if err != nil || mode == control.Auto {
		return control.Reply{Error: err}
	}
	pause, err := k.move(ctx, s, mode, "asked by user "+strconv.Itoa(c.UID))
	if err == nil {
		k.mu.Lock()
		_ = k.setAuto(s.tenant, false)
		k.save()
		k.mu.Unlock()
	}
	return control.Reply{Error: err, Outcome: &control.Outcome{Pause: pause}}
}

func (k *keeper) prepareSwitch(c caller, name string, mode control.Mode) (*session, *control.Error) {
	defer k.lockFor(c)()
	found := k.sessionsCalled(name)
	switch {
	case mode != control.Direct && mode != control.Shared && mode != control.Auto:
		return nil, control.Refuse(syscall.EINVAL, "%.32q is not a mode; use direct, shared or auto", mode)
	case len(found) == 0:
		return nil, control.Refuse(syscall.ESRCH, "no program is called %.64q; see `duet status`", name)
	case len(found) > 1 && found[0].tenant.Addr.IsValid():
		return nil, control.Refuse(syscall.EINVAL, "%d programs answer to %q; give a pid or an address from `duet status`, or each its own DUET_NAME", len(found), name)
	case !c.isOperator() && c.UID != found[0].UID:
		return nil, control.Refuse(syscall.EPERM, "%q is another user's; run this as that user, or as root", name)
	}
	s := found[0]
	if mode == control.Auto {
		defer k.save()
		return s, k.setAuto(s.tenant, true)
	}
	if mode == control.Direct || !s.tenant.Addr.IsValid() {
		return s, k.mayHaveVF(s.tenant)
	}
	return s, nil
}

// sessionsCalled matches a name, a pid or a dedicated address. It leaves out
// those on the shared address if there are others, since only those can be meant.
func (k *keeper) sessionsCalled(name string) []*session {
	var dedicated, sharing []*session
	for _, s := range k.sessions {
		if s.tenant.Finisher {
			continue
		}
		named := s.tenant.Name == name || strconv.Itoa(s.PID) == name
		if addr, _ := netip.ParseAddr(name); s.tenant.Addr.IsValid() && (named || slices.Contains(s.tenant.Addrs(), addr)) {
			dedicated = append(dedicated, s)
		} else if named {
			sharing = append(sharing, s)
		}
	}
	if len(dedicated) > 0 {
		return dedicated
	}
	return sharing
}

func (k *keeper) setAuto(t *registry.Tenant, on bool) (err *control.Error) {
	if on {
		err = k.mayHaveVF(t)
	}
	if err == nil {
		t.Auto = on
	}
	return err
}

// move orders a switch and waits for its outcome.
func (k *keeper) move(ctx context.Context, s *session, mode control.Mode, reason string) (time.Duration, *control.Error) {
	outcome := make(chan control.Outcome, 1)
	k.mu.Lock()
	name, busy := s.tenant.Name, s.outcome != nil
	if !busy {
		s.outcome = outcome
	}
	k.mu.Unlock()
	if busy {
		return 0, control.Refuse(syscall.EBUSY, "%q is switching already; try again when that is done", name)
	}
	_ = s.Send(control.Reply{Order: mode}) // if that fails the session ends
	var failure string
	select {
	case o := <-outcome:
		if failure = printableText(o.Error, 512); failure == "" {
			if o.Pause > 0 {
				k.log.Info("switched", "name", name, "pid", s.PID, "mode", mode, "pause", o.Pause, "reason", reason)
			}
			return o.Pause, nil
		}
	case <-s.ended:
		failure = "it has left netd; see whether it is still running"
	case <-time.After(switchPatience + k.config.Drain):
		failure = "it does not answer, and may yet obey; see whether it is stopped"
	case <-ctx.Done():
		failure = "netd is stopping"
	}
	k.log.Warn("a switch failed", "name", name, "pid", s.PID, "mode", mode, "cause", failure, "reason", reason)
	return 0, control.Refuse(syscall.EIO, "%q did not switch: %s", name, failure)
}

// note takes the messages that get no reply.
func (k *keeper) note(s *session, request control.Request) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if request.Op == control.OpLoad {
		s.load, s.loadAt = request.Load, time.Now()
	} else if s.outcome != nil && request.Outcome != nil {
		s.outcome <- *request.Outcome
		s.outcome = nil
	}
}

// balance asks the policy, and makes its moves.
func (k *keeper) balance(ctx context.Context) {
	ticker, began := time.NewTicker(placement.Interval), time.Now()
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		apps, sessions, free := k.candidates()
		for _, m := range k.config.Policy(time.Since(began), apps, free) {
			mode := control.Shared
			if m.Direct {
				mode = control.Direct
			}
			// An earlier move takes a while, in which this program may have been pinned.
			s := sessions[m.ID]
			if s == nil || !k.isAuto(s) {
				break
			}
			if _, err := k.move(ctx, s, mode, m.Reason); err != nil {
				break
			}
		}
	}
}

func (k *keeper) isAuto(s *session) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return s.tenant.Auto
}

func (k *keeper) candidates() (apps []placement.Candidate, sessions map[string]*session, free int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	sessions = map[string]*session{}
	for t := range k.registry.Tenants() {
		s := k.sessions[t.Slot]
		if s == nil || !t.Auto || s.outcome != nil {
			continue
		}
		app := placement.Candidate{ID: t.Name + "/" + t.Addr.String(), Direct: t.VF != ""}
		if time.Since(s.loadAt) < 3*placement.Interval { // an idle application says nothing
			app.Load = s.load
		}
		apps, sessions[app.ID] = append(apps, app), s
	}
	for _, v := range k.freeVFs() {
		if time.Since(v.failedAt) > restFor {
			free++
		}
	}
	return apps, sessions, free
}
