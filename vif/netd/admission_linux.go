package netd

import (
	"context"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/duet/duet/internal/addressing"
	"github.com/duet/duet/vif/internal/control"
)

// checkPatience ends the checks of one lease while the application is still listening for a refusal.
const checkPatience = control.Timeout * 4 / 5

// reserve finds a new program addresses of the pool that no other machine has (RFC 5227; RFC 4862
// section 5.4). It leaves them with an absent tenant, whose token it puts in attach.
func (k *keeper) reserve(ctx context.Context, c caller, attach *control.Attach) *control.Error {
	if !attach.Dedicated || len(k.config.Pool) == 0 {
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
		addr, known := k.agent.firstDuplicate(ctx, t.Addrs(), tried)
		if !addr.IsValid() {
			for _, free := range t.Addrs() {
				delete(k.duplicates, free)
			}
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

// firstDuplicate returns the first of addrs that is not free, if there is one, and whether its holder has answered.
// Those in taken are not asked for again. It releases the keeper's lock while it waits for answers.
func (a *agent) firstDuplicate(ctx context.Context, addrs []netip.Addr, taken map[netip.Addr]bool) (first netip.Addr, answered bool) {
	if i := slices.IndexFunc(addrs, func(addr netip.Addr) bool { return taken[addr] }); i >= 0 {
		return addrs[i], true
	}
	firstAmong := func(list []netip.Addr) int {
		return slices.IndexFunc(addrs, func(addr netip.Addr) bool { return slices.Contains(list, addr) })
	}
	for _, addr := range addrs {
		a.machine.BeginCheck(addr)
		defer a.machine.EndCheck(addr)
	}
	a.keeper.mu.Unlock()
	state := a.machine.Await(ctx, func(s *addressing.State) bool { return firstAmong(s.Duplicates) >= 0 || firstAmong(s.Tentative) < 0 })
	a.keeper.mu.Lock()
	if i := firstAmong(state.Duplicates); i >= 0 {
		return addrs[i], true
	}
	if i := firstAmong(state.Tentative); i >= 0 {
		return addrs[i], false
	}
	return netip.Addr{}, false
}
