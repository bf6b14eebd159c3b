package registry

import (
	"syscall"

	"github.com/duet/duet/vif/internal/control"
)

// A user has two quotas of [Config.Quota] ports each, one for bound ports and one for
// ephemeral ports, so that no number of dials keeps a program from listening.

// mayBindAnother checks the quota of bound ports. A port in the ephemeral range counts as its whole
// block, which nobody can then lease. A finisher's ports do not count, so no successor waits to listen.
func (r *Registry) mayBindAnother(t *Tenant, wanted uint16) *control.Error {
	if t.Finisher {
		return nil // It has only what programs had.
	}
	var charged [blockCount]bool
	ports := 0
	charge := func(port uint16) {
		if !isEphemeral(port) {
			ports++
		} else if i := (port - firstEphemeral) / control.BlockSize; !charged[i] {
			charged[i] = true
			ports += control.BlockSize
		}
	}
	for other := range r.ofUser(t.UID) {
		// Ports in the ephemeral range always count, or a series of deaths could use that range up.
		for _, h := range other.Ports {
			if !other.Finisher || isEphemeral(h.Number) && isEphemeral(wanted) {
				charge(h.Number)
			}
		}
	}
	charge(wanted)
	if ports > r.config.Quota {
		return control.Refuse(syscall.EADDRNOTAVAIL, "user %d has used its quota of %d bound ports; close listeners, or raise netd's --port-quota", t.UID, r.config.Quota)
	}
	return nil
}

// ephemeralLimit is the most ephemeral ports that a user can ever hold: the quota, and a reserve of half as many.
func (r *Registry) ephemeralLimit() int { return r.config.Quota + r.config.Quota/2 }

func (r *Registry) ephemeralOfUser(uid int) (ports int) {
	for t := range r.ofUser(uid) {
		ports += t.Ephemeral()
	}
	return ports
}

// mayLeaseAnother checks the quota of ephemeral ports. Once that is used up, a program gets a block from
// the reserve only while it holds fewer ports than remain there. So the program that used up the quota
// gets none of the reserve, and each of the others leaves about half of what it found for the next.
func (r *Registry) mayLeaseAnother(t *Tenant) *control.Error {
	held := r.ephemeralOfUser(t.UID)
	remaining := r.ephemeralLimit() - held
	if held+control.BlockSize <= r.config.Quota || remaining >= control.BlockSize && t.Ephemeral() < remaining {
		return nil
	}
	return control.Refuse(syscall.EADDRNOTAVAIL, "user %d has used its quota of %d ephemeral ports; close connections, or raise netd's --port-quota", t.UID, r.config.Quota)
}

// mayKeepAnother is the check for a block that a tenant had from an earlier keeper.
// Tenants return in any order, so only the user's limit applies.
func (r *Registry) mayKeepAnother(t *Tenant) bool {
	return t.Finisher || r.ephemeralOfUser(t.UID)+control.BlockSize <= r.ephemeralLimit()
}
