package registry

import (
	"cmp"
	"slices"
	"syscall"

	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/portmap"
)

func (t *Tenant) holding(port control.Port) *Holding {
	if i := slices.IndexFunc(t.Ports, func(h *Holding) bool { return h.Port == port }); i >= 0 {
		return t.Ports[i]
	}
	return nil
}

// Holds reports whether the tenant has a port of the shared addresses, bound or in a block.
func (t *Tenant) Holds(port control.Port) bool {
	return t.holding(port) != nil || slices.Contains(t.Blocks, blockOf(port.Number))
}

// Bind makes a tenant the listener on a port.
func (r *Registry) Bind(t *Tenant, port control.Port) *control.Error {
	return r.claim(t, control.Claim{Port: port, Listening: true})
}

// Unlisten keeps a port for the tenant's existing connections, and lets the same user's other programs listen on it.
func (r *Registry) Unlisten(t *Tenant, port control.Port) {
	if h := t.holding(port); h != nil {
		h.Listening = false
		r.publish(port)
	}
}

func (r *Registry) claim(t *Tenant, c control.Claim) *control.Error {
	h := t.holding(c.Port)
	if h != nil && h.Listening == c.Listening || r.blocks[blockOf(c.Number)] == t {
		return nil
	}
	if err := r.mayClaim(t, c, h == nil); err != nil {
		return err
	}
	r.displace(t, c.Port)
	if len(r.holdings[c.Port]) == 0 {
		if err := r.takeFromHost(rangeOf(c.Port)); err != nil {
			return err
		}
	}
	if h == nil {
		h = &Holding{tenant: t}
		t.Ports, r.holdings[c.Port] = append(t.Ports, h), append(r.holdings[c.Port], h)
	}
	r.order++
	h.Claim, h.Order = c, r.order
	r.publish(c.Port)
	return nil
}

func (r *Registry) mayClaim(t *Tenant, c control.Claim, fresh bool) *control.Error {
	blockHolder := r.blocks[blockOf(c.Number)]
	programs := slices.DeleteFunc(slices.Clone(r.holdings[c.Port]), func(h *Holding) bool { return h.tenant.Finisher })
	switch {
	case c.Number == 0 || c.Proto != wire.ProtoTCP && c.Proto != wire.ProtoUDP || t.Addr.IsValid():
		return control.Refuse(syscall.EINVAL, "only TCP and UDP ports of the shared address can be bound")
	case fresh && c.Number < r.config.FirstUnprivileged && !t.Privileged:
		return control.Refuse(syscall.EACCES, "ports below %d need root or CAP_NET_BIND_SERVICE; or start netd with a lower --first-unprivileged-port", r.config.FirstUnprivileged)
	case blockHolder != nil && !blockHolder.Finisher:
		return control.Refuse(syscall.EADDRINUSE, "%s is leased to another program as an ephemeral port; listen below %d", c.Port, firstEphemeral)
	}
	for _, other := range programs {
		switch {
		case other.tenant == t:
		case other.tenant.UID != t.UID:
			return control.Refuse(syscall.EADDRINUSE, "%s belongs to another user's program; see `duet status`", c.Port)
		case other.Listening && c.Listening && !t.Takeover:
			return control.Refuse(syscall.EADDRINUSE, "%q (pid %d) has %s; set DUET_TAKEOVER=1 to take it over", other.tenant.Name, other.tenant.PID, c.Port)
		}
	}
	switch {
	case !fresh:
		return nil
	case len(programs) == portmap.MaxHolders:
		return control.Refuse(syscall.EADDRINUSE, "%d processes still hold %s; stop the oldest", portmap.MaxHolders, c.Port)
	case len(t.Ports) == control.MaxPorts:
		return control.Refuse(syscall.ENOBUFS, "a program may bind %d ports; close some", control.MaxPorts)
	}
	return r.mayBindAnother(t, c.Number)
}

// Release ends a tenant's hold on a port.
func (r *Registry) Release(t *Tenant, port control.Port) {
	h := t.holding(port)
	if h == nil {
		return
	}
	isIt := func(other *Holding) bool { return other == h }
	t.Ports, r.holdings[port] = slices.DeleteFunc(t.Ports, isIt), slices.DeleteFunc(r.holdings[port], isIt)
	r.publish(port)
	if len(r.holdings[port]) == 0 {
		delete(r.holdings, port)
		r.returnToHost(rangeOf(port))
	}
}

// publish writes a port's holders to the port map. Listeners come first, the latest of them at the front, and a
// finisher comes last.
func (r *Registry) publish(port control.Port) {
	holders := r.holdings[port]
	slices.SortFunc(holders, func(a, b *Holding) int {
		switch {
		case a.tenant.Finisher:
			return 1
		case b.tenant.Finisher:
			return -1
		case a.Listening == b.Listening:
			return cmp.Compare(b.Order, a.Order)
		case a.Listening:
			return -1
		}
		return 1
	})
	var slots []portmap.Slot
	for _, h := range holders {
		slots = append(slots, h.tenant.Slot)
	}
	r.portmap.Set(port.Proto, port.Number, portmap.Join(slots...))
}
