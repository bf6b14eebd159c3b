package netd

import (
	"net/netip"
	"slices"
	"time"

	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/registry"
)

// orderTimeout is how long a finisher has to carry out an order before it is killed. A healthy one takes milliseconds.
const orderTimeout = 2 * time.Second

// orderAndWait gives a finisher an order, and releases the keeper's lock until it has been carried out. For an order
// to hand over, it returns the finisher's connection memory.
func (fs *finishers) orderAndWait(f *finisherProcess, order control.FinishOrder) (memory []int) {
	if f.ended {
		return nil
	}
	t := f.assign(order, nil)
	fs.mu.Unlock()
	select {
	case <-t.done:
	case <-time.After(orderTimeout):
	}
	fs.mu.Lock()
	if slices.Contains(f.tasks, t) {
		fs.log.Warn("a finisher does not answer, so it is ended and its streams are lost", "name", f.tenant.Name, "pid", f.tenant.PID)
		fs.end(f)
	}
	return t.memory
}

// freePort has a finisher reset the streams whose port a program is about to bind, if the two cannot share it. The
// resets must be sent while the finisher still holds the port.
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
	taken  bool // A tenant has taken the memory, and will close it.
}

func (i *inheritance) close() {
	if !i.taken {
		unixmsg.CloseAll(i.memory)
	}
}

// freeAddrs ends the finishers whose dedicated addresses a program is about to get. Frames for
// such an address may later bypass netd, so the streams must move into the program's stack, or be reset.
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
	chosen, tenants := fs.registry.PreviewAddrs(c.UID, attach.Addrs...)
	for _, t := range tenants {
		f := fs.byTenant[t]
		switch {
		case f == nil: // It ended while the keeper waited for the other finisher.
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
