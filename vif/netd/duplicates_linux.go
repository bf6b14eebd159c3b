package netd

import (
	"context"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/duet/duet/tcpip"
	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/registry"
)

// checkPatience ends the checks of one lease while the application is still listening for a refusal.
const checkPatience = control.Timeout * 4 / 5

// reserve finds a new application an IPv6 address of the pool that no other host has (RFC 4862
// section 5.4). It leaves that with an absent tenant, whose token it puts in attach.
func (k *keeper) reserve(ctx context.Context, c caller, attach *control.Attach) *control.Error {
	if !attach.Dedicated || !slices.ContainsFunc(k.config.Pool, netip.Addr.Is6) {
		return nil
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.expireAbsent(ctx)
	ctx, cancel := context.WithTimeout(ctx, checkPatience)
	defer cancel()
	// One that is on a direct link would itself answer for its address.
	if k.returning(c.Peer, attach) != nil || attach.VF != "" && (c.UID == 0 || slices.Contains(k.vfUsers, c.UID)) {
		return nil
	}
	for tried := map[netip.Addr]bool{}; ; {
		t, refusal := k.newTenant(c.Peer, attach)
		if refusal != nil {
			return refusal
		}
		t.Name, t.PID = printableText(attach.Name, control.MaxNameLen), c.PID
		addr := ipv6Of(t)
		free, known := false, true
		if !tried[addr] {
			free, known = k.agent.check(ctx, addr)
		}
		if free {
			delete(k.duplicates, addr)
			k.absent[t], attach.Token = time.Now().Add(control.Timeout), t.Token
			return nil
		}
		k.registry.Evict(t)
		switch _, reported := k.duplicates[addr]; {
		case !known:
			return control.Refuse(syscall.ETIMEDOUT, "netd could not check %s for duplicates; see its log, and try again", addr)
		case tried[addr]:
			return control.Refuse(syscall.EADDRINUSE, "another host on netd's link has %s; ask for another address, or change --pool or that host", addr)
		case !reported:
			k.log.Error("another host on the link has an address of the pool; change --pool, or that host", "addr", addr)
		}
		tried[addr], k.duplicates[addr] = true, struct{}{}
		k.registry.OfferLast(addr)
	}
}

// ipv6Of is for a dedicated tenant of a pool that has that family.
func ipv6Of(t *registry.Tenant) netip.Addr {
	addrs := t.Addrs()
	return addrs[len(addrs)-1]
}

// check asks the link for an address's holder. It releases the keeper's lock meanwhile.
func (a *agent) check(ctx context.Context, addr netip.Addr) (free, known bool) {
	a.checking[addr] = struct{}{}
	a.configure()
	known = a.await(ctx, func(n tcpip.Network) bool { return !slices.Contains(n.Tentative, addr) })
	free = known && !slices.Contains(a.stack.Network().Duplicates, addr)
	delete(a.checking, addr)
	a.configure()
	return free, known
}
