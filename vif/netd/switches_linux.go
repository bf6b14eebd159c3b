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

// switchTimeout is how long a program has to switch, besides the drain.
const switchTimeout = 15 * time.Second

// switches orders programs to switch, for `duet switch` and for the placement policy.
type switches struct {
	*common
	registry *registry.Registry
	sessions sessionTable
	state    *stateFile
	direct   *directLinks
}

func (sw *switches) switchByName(ctx context.Context, c caller, name string, mode control.Mode) control.Reply {
	s, err := sw.prepare(c, name, mode)
	if err != nil || mode == control.Auto {
		return control.Reply{Error: err}
	}
	pause, err := sw.move(ctx, s, mode, "asked by user "+strconv.Itoa(c.UID))
	if err == nil {
		sw.mu.Lock()
		_ = sw.direct.setAuto(s.tenant, false)
		sw.state.save()
		sw.mu.Unlock()
	}
	return control.Reply{Error: err, Outcome: &control.Outcome{Pause: pause}}
}

func (sw *switches) prepare(c caller, name string, mode control.Mode) (*session, *control.Error) {
	defer sw.lockFor(c)()
	found := sw.sessionsNamed(name)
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
		defer sw.state.save()
		return s, sw.direct.setAuto(s.tenant, true)
	}
	if mode == control.Direct || !s.tenant.Addr.IsValid() {
		return s, sw.direct.mayLease(s.tenant)
	}
	return s, nil
}

// sessionsNamed returns the sessions that have a name, a pid or a dedicated address. It leaves out those on the shared
// address if any other matches, because only the others can switch.
func (sw *switches) sessionsNamed(name string) []*session {
	var dedicated, sharing []*session
	for _, s := range sw.sessions {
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

// move orders a switch and waits for its outcome.
func (sw *switches) move(ctx context.Context, s *session, mode control.Mode, reason string) (time.Duration, *control.Error) {
	outcome := make(chan control.Outcome, 1)
	sw.mu.Lock()
	name, busy := s.tenant.Name, s.outcome != nil
	if !busy {
		s.outcome = outcome
	}
	sw.mu.Unlock()
	if busy {
		return 0, control.Refuse(syscall.EBUSY, "%q is switching already; try again when that is done", name)
	}
	_ = s.Send(control.Reply{Order: mode}) // If this fails, the session ends.
	var failure string
	select {
	case o := <-outcome:
		failure = printableText(o.Error, 512)
		if failure == "" {
			if o.Pause > 0 {
				sw.log.Info("switched", "name", name, "pid", s.PID, "mode", mode, "pause", o.Pause, "reason", reason)
			}
			return o.Pause, nil
		}
	case <-s.ended:
		failure = "it has left netd; see whether it is still running"
	case <-time.After(switchTimeout + sw.config.Drain):
		failure = "it does not answer, and may yet obey; see whether it is stopped"
	case <-ctx.Done():
		failure = "netd is stopping"
	}
	sw.log.Warn("a switch failed", "name", name, "pid", s.PID, "mode", mode, "cause", failure, "reason", reason)
	return 0, control.Refuse(syscall.EIO, "%q did not switch: %s", name, failure)
}

// handleReport takes a program's report of its load, or of the outcome of a switch.
func (sw *switches) handleReport(s *session, request control.Request) {
	sw.mu.Lock()
	defer sw.mu.Unlock()
	if request.Op == control.OpLoad {
		s.load, s.loadAt = request.Load, time.Now()
	} else if s.outcome != nil && request.Outcome != nil {
		s.outcome <- *request.Outcome
		s.outcome = nil
	}
}

// balance asks the policy, and makes its moves.
func (sw *switches) balance(ctx context.Context) {
	ticker, began := time.NewTicker(placement.Interval), time.Now()
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		apps, sessions, free := sw.candidates()
		for _, m := range sw.config.Policy(time.Since(began), apps, free) {
			mode := control.Shared
			if m.Direct {
				mode = control.Direct
			}
			// An earlier move takes a while, during which this program may have left mode auto.
			s := sessions[m.ID]
			if s == nil || !sw.isAuto(s) {
				break
			}
			if _, err := sw.move(ctx, s, mode, m.Reason); err != nil {
				break
			}
		}
	}
}

func (sw *switches) isAuto(s *session) bool {
	sw.mu.Lock()
	defer sw.mu.Unlock()
	return s.tenant.Auto
}

func (sw *switches) candidates() (apps []placement.Candidate, sessions map[string]*session, free int) {
	sw.mu.Lock()
	defer sw.mu.Unlock()
	sessions = map[string]*session{}
	for t := range sw.registry.Tenants() {
		s := sw.sessions[t.Slot]
		if s == nil || !t.Auto || s.outcome != nil {
			continue
		}
		app := placement.Candidate{ID: t.Name + "/" + t.Addr.String(), Direct: t.VF != ""}
		if time.Since(s.loadAt) < 3*placement.Interval { // An idle program sends no reports.
			app.Load = s.load
		}
		apps, sessions[app.ID] = append(apps, app), s
	}
	for _, v := range sw.direct.free() {
		if time.Since(v.failedAt) > failedLinkDelay {
			free++
		}
	}
	return apps, sessions, free
}
