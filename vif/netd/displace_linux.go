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

// orderAndWait lets a finisher carry out an order, and releases the keeper's lock meanwhile. It returns the memory that came of it.
func (fs *finishers) orderAndWait(f *finisherProcess, order control.FinishOrder) (memory []int) {
	if f.ended {
		return nil
	}
	t := f.assign(order, nil)
	fs.mu.Unlock()
	select {
	case <-t.done:
	case <-time.After(vacatePatience):
	}
	fs.mu.Lock()
	if slices.Contains(f.tasks, t) {
		fs.log.Warn("a finisher does not give way, so its streams are lost", "name", f.tenant.Name, "pid", f.tenant.PID)
		fs.end(f)
	}
	return t.memory
}

// freePort has a finisher reset the streams that would lose their port to an
// application's bind. The resets must leave while the port is still the finisher's.
func (fs *finishers) freePort(s *session, port control.Port) {
	fs.tenants.lockAfterDraining(s.caller, func(dead *registry.Tenant) bool { return dead.Holds(port) })
	defer fs.mu.Unlock()
	if t, lost := fs.registry.Displaces(s.tenant, port); t != nil {
		fs.orderAndWait(fs.byTenant[t], control.FinishOrder{Reset: lost})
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

// freeAddrs ends the finishers whose dedicated addresses an application is about to get. Frames for
// such an address may later bypass netd, so the streams must move into the application's stack, or be reset.
func (fs *finishers) freeAddrs(c caller, attach *control.Attach) *inheritance {
	inherited := new(inheritance)
	if !attach.Dedicated {
		return inherited
	}
	fs.tenants.lockAfterDraining(c, func(dead *registry.Tenant) bool {
		if len(attach.Addrs) == 0 {
			return dead.Addr.IsValid()
		}
		return slices.ContainsFunc(dead.Addrs(), func(addr netip.Addr) bool { return slices.Contains(attach.Addrs, addr) })
	})
	defer fs.mu.Unlock()
	if fs.tenants.returning(c.Peer, attach) != nil {
		return inherited
	}
	chosen, tenants := fs.registry.Foresee(c.UID, attach.Addrs...)
	for _, t := range tenants {
		f := fs.byTenant[t]
		switch {
		case f == nil: // it ended while the other was awaited
			continue
		case attach.Inherits && t.UID == c.UID && slices.Equal(t.Addrs(), chosen):
			inherited.addrs, inherited.memory = chosen, fs.orderAndWait(f, control.FinishOrder{HandOver: true})
		default:
			fs.orderAndWait(f, control.FinishOrder{Reset: control.AllPorts()})
		}
		fs.end(f)
	}
	if len(inherited.memory) > 0 {
		attach.Addrs = chosen
	}
	return inherited
}
