package netd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"syscall"
	"time"

	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/registry"
)

const stateVersion = 1

// savedState is what a keeper leaves for the next. It need not outlast the
// machine, since the applications do not, so it is not synced.
type savedState struct {
	Version int               `json:"version"`
	Addr    netip.Addr        `json:"addr"`
	Tenants []registry.Tenant `json:"tenants"`
}

// save is called with the lock, before an application is told of a change.
func (k *keeper) save() {
	state := savedState{Version: stateVersion, Addr: k.anchor()}
	for t := range k.registry.Tenants() {
		state.Tenants = append(state.Tenants, *t)
	}
	data, err := json.Marshal(state)
	if err == nil {
		err = k.folder.WriteState(append(data, '\n'))
	}
	if err != nil && !k.unsaved {
		k.log.Error("cannot save the leases; if netd restarts, connections may be reset", "cause", err)
	}
	k.unsaved = err != nil
}

func (k *keeper) readState() (state savedState, err error) {
	data, err := k.folder.ReadState()
	if err == nil {
		err = json.Unmarshal(data, &state)
	}
	if err == nil && state.Version != stateVersion {
		err = fmt.Errorf("netd.state has version %d, and this netd reads %d", state.Version, stateVersion)
	}
	return state, err
}

// restore is not fatal: applications claim their ports again in any case.
func (k *keeper) restore(ctx context.Context) {
	state, err := k.readState()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		k.log.Error("cannot read the saved leases; starting without them", "cause", err)
	}
	if err != nil || state.Addr != k.anchor() {
		state.Tenants = nil
	}
	unclaimed := k.folder.Finishers()
	for i, t := range state.Tenants {
		state.Tenants[i].Finisher = unclaimed[t.Token]
	}
	for _, t := range k.registry.Restore(state.Tenants) {
		delete(unclaimed, t.Token)
		if t.Finisher {
			k.finishers[t] = newFinisherProcess(t)
			k.restored = append(k.restored, k.finishers[t])
		} else {
			k.absent[t] = time.Now().Add(joinPatience + control.HoldTime)
		}
	}
	for token := range unclaimed {
		k.folder.RemoveFinisher(token)
	}
	k.expireAbsent(ctx)
}

// startHolding counts the time for absent tenants from when they can return.
func (k *keeper) startHolding() {
	k.mu.Lock()
	defer k.mu.Unlock()
	for t := range k.absent {
		k.absent[t] = time.Now().Add(control.HoldTime)
	}
}

// expireAbsent gives up on tenants that are overdue or dead. One in another pid namespace has pid zero.
func (k *keeper) expireAbsent(ctx context.Context) {
	before := len(k.absent)
	for t, until := range k.absent {
		// A direct link stays with its holder for as long as that lives, since it may have it open.
		overdue := time.Now().After(until) && (t.VF == "" || t.PID == 0)
		dead := t.PID > 0 && errors.Is(syscall.Kill(t.PID, 0), syscall.ESRCH)
		if overdue || dead {
			k.log.Info("a program did not return", "name", t.Name, "pid", t.PID)
			delete(k.absent, t)
			if !dead || !k.finish(ctx, t) {
				k.evict(t)
			}
		}
	}
	if len(k.absent) != before {
		k.save()
	}
}
