package netd

import (
	"net/netip"
	"slices"
	"time"

	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/registry"
)

// vacatePatience is how long a finisher has to give way before it is ended. A sound one takes milliseconds.
const vacatePatience = 2 * time.Second

// await lets a finisher carry out an order, and releases the keeper's lock meanwhile. It returns the memory that came of it.
func (k *keeper) await(f *finisherProcess, order control.FinishOrder) (memory []int) {
	if f.ended {
		return nil
	}
	t := f.assign(order, nil)
	k.mu.Unlock()
	select {
	case <-t.done:
	case <-time.After(vacatePatience):
	}
	k.mu.Lock()
	if slices.Contains(f.tasks, t) {
		k.log.Warn("a finisher does not give way, so its streams are lost", "name", f.tenant.Name, "pid", f.tenant.PID)
		k.endFinisher(f)
	}
	return t.memory
}

// vacatePort has a finisher reset the streams that would lose their port to an
// application's bind. The resets must leave while the port is still the finisher's.
func (k *keeper) vacatePort(s *session, port control.Port) {
	k.lockAfterDeaths(s.caller, func(dead *registry.Tenant) bool { return dead.Holds(port) })
	defer k.mu.Unlock()
	if t, lost := k.registry.Displaces(s.tenant, port); t != nil {
		k.await(k.finishers[t], control.FinishOrder{Reset: lost})
	}
}

// An inheritance is the streams that a finisher has handed over, for whoever gets their addresses.
type inheritance struct {
	addrs  []netip.Addr
	memory []int
	taken  bool // by a tenant, whose memory it now is
}

func (i *inheritance) close() {
	if !i.taken {
		unixmsg.CloseAll(i.memory)
	}
}

// vacateAddrs ends the finishers whose dedicated addresses an application is about to get. Frames for
// such an address may later bypass netd, so the streams must move into the application's stack, or be reset.
func (k *keeper) vacateAddrs(c caller, attach *control.Attach) *inheritance {
	inherited := new(inheritance)
	if !attach.Dedicated {
		return inherited
	}
	k.lockAfterDeaths(c, func(dead *registry.Tenant) bool {
		if len(attach.Addrs) == 0 {
			return dead.Addr.IsValid()
		}
		return slices.ContainsFunc(dead.Addrs(), func(addr netip.Addr) bool { return slices.Contains(attach.Addrs, addr) })
	})
	defer k.mu.Unlock()
	if k.returning(c.Peer, attach) != nil {
		return inherited
	}
	chosen, tenants := k.registry.Foresee(c.UID, attach.Addrs...)
	for _, t := range tenants {
		f := k.finishers[t]
		switch {
		case f == nil: // it ended while the other was awaited
			continue
		case attach.Inherits && t.UID == c.UID && slices.Equal(t.Addrs(), chosen):
			inherited.addrs, inherited.memory = chosen, k.await(f, control.FinishOrder{HandOver: true})
		default:
			k.await(f, control.FinishOrder{Reset: control.AllPorts()})
		}
		k.endFinisher(f)
	}
	if len(inherited.memory) > 0 {
		attach.Addrs = chosen
	}
	return inherited
}
