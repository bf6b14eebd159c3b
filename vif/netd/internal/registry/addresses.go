package registry

import (
	"net/netip"
	"slices"
	"syscall"

	"github.com/duet/duet/vif/internal/control"
)

// Dedicate gives a tenant an address from the pool: wanted, or else the highest
// that is free, which leaves the low ones for those that ask by name.
func (r *Registry) Dedicate(t *Tenant, wanted netip.Addr) *control.Error {
	pool := r.config.Pool
	if len(pool) == 0 {
		return control.Refuse(syscall.EADDRNOTAVAIL, "netd has no addresses to dedicate; start it with --pool FIRST-LAST")
	}
	taken := map[netip.Addr]*Tenant{}
	for other := range r.Tenants() {
		taken[other.Addr] = other
	}
	if wanted.IsValid() {
		if !slices.Contains(pool, wanted) {
			return control.Refuse(syscall.EADDRNOTAVAIL, "%s is not in netd's pool; set DUET_ADDR within %s-%s, or unset it", wanted, pool[0], pool[len(pool)-1])
		}
		if other := taken[wanted]; other != nil {
			return control.Refuse(syscall.EADDRINUSE, "%q (pid %d) has %s; stop it, or ask for another address", other.Name, other.PID, wanted)
		}
		t.Addr = wanted
		return nil
	}
	for _, addr := range slices.Backward(pool) {
		if taken[addr] == nil {
			t.Addr = addr
			return nil
		}
	}
	return control.Refuse(syscall.EADDRNOTAVAIL, "all %d addresses of netd's pool are leased; stop a program, or widen --pool", len(pool))
}
