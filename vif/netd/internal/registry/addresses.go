package registry

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"syscall"

	"github.com/duet/duet/vif/internal/control"
)

// Addrs returns the tenant's dedicated addresses, if it has any.
func (t *Tenant) Addrs() []netip.Addr {
	return slices.DeleteFunc([]netip.Addr{t.Addr, t.SecondAddr}, func(addr netip.Addr) bool { return !addr.IsValid() })
}

// Dedicate gives a tenant an address of each family in the pool: the one that is wanted,
// or else the highest that is free, which leaves the low ones for those that ask by name.
func (r *Registry) Dedicate(t *Tenant, wanted ...netip.Addr) *control.Error {
	chosen, err := r.choose(r.addrHolders(), wanted)
	if err != nil {
		return err
	}
	t.Addr = chosen[0]
	if len(chosen) > 1 {
		t.SecondAddr = chosen[1]
	}
	return nil
}

// PreviewAddrs returns the addresses that a user would get if finishers gave theirs up, and the finishers that have any of
// them. Another user's finisher would lose its streams, so its addresses are the last choice.
func (r *Registry) PreviewAddrs(uid int, wanted ...netip.Addr) (chosen []netip.Addr, finishers []*Tenant) {
	all := r.addrHolders()
	taken := maps.Clone(all)
	maps.DeleteFunc(taken, func(_ netip.Addr, t *Tenant) bool { return t.Finisher && t.UID == uid })
	chosen, err := r.choose(taken, wanted)
	if err != nil {
		maps.DeleteFunc(taken, func(_ netip.Addr, t *Tenant) bool { return t.Finisher })
		chosen, _ = r.choose(taken, wanted)
	}
	for _, addr := range chosen {
		if t := all[addr]; t != nil && !slices.Contains(finishers, t) {
			finishers = append(finishers, t)
		}
	}
	return chosen, finishers
}

func (r *Registry) addrHolders() map[netip.Addr]*Tenant {
	addrHolders := map[netip.Addr]*Tenant{}
	for t := range r.Tenants() {
		for _, addr := range t.Addrs() {
			addrHolders[addr] = t
		}
	}
	return addrHolders
}

// choose returns an address of each family in the pool, IPv4 first.
func (r *Registry) choose(taken map[netip.Addr]*Tenant, wanted []netip.Addr) ([]netip.Addr, *control.Error) {
	pool := r.config.Pool
	if len(pool) == 0 {
		return nil, control.Refuse(syscall.EADDRNOTAVAIL, "netd has no addresses to dedicate; start it with --pool FIRST-LAST")
	}
	chosen := map[int]netip.Addr{} // The key is the address's length in bits, which tells its family.
	for _, addr := range wanted {
		switch other := taken[addr]; {
		case !slices.Contains(pool, addr):
			return nil, control.Refuse(syscall.EADDRNOTAVAIL, "%.64q is not in netd's pool; set DUET_ADDR within %s, or unset it", addr, ranges(pool))
		case other != nil:
			return nil, control.Refuse(syscall.EADDRINUSE, "%q (pid %d) has %s; stop it, or ask for another address", other.Name, other.PID, addr)
		case chosen[addr.BitLen()].IsValid():
			return nil, control.Refuse(syscall.EINVAL, "%s and %s are of one family; ask for one address of each", chosen[addr.BitLen()], addr)
		}
		chosen[addr.BitLen()] = addr
	}
	for _, addr := range slices.Backward(r.preference) {
		if taken[addr] == nil && !chosen[addr.BitLen()].IsValid() {
			chosen[addr.BitLen()] = addr
		}
	}
	for _, addr := range pool {
		if !chosen[addr.BitLen()].IsValid() {
			family := slices.DeleteFunc(slices.Clone(pool), func(other netip.Addr) bool { return other.Is4() != addr.Is4() })
			return nil, control.Refuse(syscall.EADDRNOTAVAIL, "all %d addresses of netd's pool %s are leased; stop a program, or widen --pool", len(family), ranges(family))
		}
	}
	return slices.SortedFunc(maps.Values(chosen), netip.Addr.Compare), nil
}

// OfferLast makes an address of the pool the last choice for those that ask for any.
func (r *Registry) OfferLast(addr netip.Addr) {
	if i := slices.Index(r.preference, addr); i > 0 {
		r.preference = slices.Insert(slices.Delete(r.preference, i, i+1), 0, addr)
	}
}

// ranges formats addresses in the form that --pool takes.
func ranges(addrs []netip.Addr) string {
	var runs []string
	for len(addrs) > 0 {
		last := 0
		for last+1 < len(addrs) && addrs[last+1] == addrs[last].Next() {
			last++
		}
		runs, addrs = append(runs, addrs[0].String()+"-"+addrs[last].String()), addrs[last+1:]
	}
	return fmt.Sprintf("%.200s", strings.Join(runs, ","))
}
