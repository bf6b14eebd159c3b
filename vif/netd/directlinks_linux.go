package netd

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/links"
	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/registry"
)

// restFor is how long a direct link that has failed is left out of automatic moves.
const restFor = 5 * time.Second

// A vf is a direct link. Its lease is the VF field of a tenant. A keeper that
// stops leaves leased links open, so that they go on working without it.
type vf struct {
	name     links.Name
	failedAt time.Time // under the keeper's lock

	// Opening and closing take a while, so they have a lock of their own, taken before the keeper's.
	mu     sync.Mutex
	holder driver.Holder
	heldBy *registry.Tenant
}

func (k *keeper) configureVFs() error {
	for _, text := range k.config.VFs {
		name, err := links.Parse(text)
		switch {
		case err != nil:
			return fmt.Errorf("--vf: %w", err)
		case name == k.setup.Link || slices.ContainsFunc(k.vfs, func(v *vf) bool { return v.name == name }):
			return fmt.Errorf("--vf: %q is given twice; name each link once", name)
		case len(k.config.Pool) == 0:
			return errors.New("--vf is of no use without addresses that can move; add --pool FIRST-LAST")
		}
		k.vfs = append(k.vfs, &vf{name: name})
	}
	k.vfUsers = []int{0}
	for _, name := range k.config.VFUsers {
		uid, err := control.LookupUser(name)
		if err != nil {
			return fmt.Errorf("--vf-user: %w", err)
		}
		k.vfUsers = append(k.vfUsers, uid)
	}
	return nil
}

func (k *keeper) lessee(v *vf) *registry.Tenant {
	for t := range k.registry.Tenants() {
		if t.VF != "" && t.VF == v.name.String() {
			return t
		}
	}
	return nil
}

func (k *keeper) vfNamed(name string) *vf {
	if i := slices.IndexFunc(k.vfs, func(v *vf) bool { return v.name.String() == name }); i >= 0 {
		return k.vfs[i]
	}
	return nil
}

// freeVFs lists first those that have gone longest without failing.
func (k *keeper) freeVFs() []*vf {
	free := slices.DeleteFunc(slices.Clone(k.vfs), func(v *vf) bool { return k.lessee(v) != nil })
	slices.SortStableFunc(free, func(a, b *vf) int { return a.failedAt.Compare(b.failedAt) })
	return free
}

// smallestMTU is what an address that can move may promise its peers.
func (k *keeper) smallestMTU() int {
	mtu := k.mtu()
	for _, v := range k.vfs {
		mtu = min(mtu, v.name.ExpectedMTU())
	}
	return mtu
}

// mayHaveVF holds because a direct link bypasses all of netd's checks.
func (k *keeper) mayHaveVF(t *registry.Tenant) *control.Error {
	switch {
	case !t.Addr.IsValid():
		return control.Refuse(syscall.EINVAL, "%q is on the shared address, which cannot move; start it with DUET_LINK=shared:dedicated", t.Name)
	case len(k.vfs) == 0:
		return control.Refuse(syscall.ENODEV, "netd has no direct links; start it with --vf LINK")
	case !slices.Contains(k.vfUsers, t.UID):
		return control.Refuse(syscall.EPERM, "user %d may not have a direct link; start netd with --vf-user %d", t.UID, t.UID)
	}
	return nil
}

func (k *keeper) reserveVF(t *registry.Tenant) (*vf, *control.Error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if err := k.mayHaveVF(t); err != nil {
		return nil, err
	}
	if t.VF != "" {
		return nil, control.Refuse(syscall.EALREADY, "%q has %s already", t.Name, t.VF)
	}
	free := k.freeVFs()
	if len(free) == 0 {
		return nil, control.Refuse(syscall.EBUSY, "no direct link is free; see `duet status`, and switch a holder to shared")
	}
	t.VF = free[0].name.String()
	k.save()
	return free[0], nil
}

// acquire opens the link afresh for each lease, so that no holder shares sockets or memory with the last.
func (k *keeper) acquire(t *registry.Tenant) (control.Reply, []int) {
	v, refusal := k.reserveVF(t)
	if refusal != nil {
		return control.Reply{Error: refusal}, nil
	}
	handover, err := v.hold(t, k.config.VLAN)
	if err != nil {
		k.yield(t, true)
		return control.Reply{Error: control.Refuse(syscall.EIO, "%v", err)}, nil
	}
	return control.Reply{Grant: &control.Grant{Link: control.LinkName(v.name), Held: handover.State, Drain: k.config.Drain, VLAN: k.config.VLAN}}, handover.Descriptors
}

func (v *vf) hold(t *registry.Tenant, vlan uint16) (driver.Handover, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.closeHolder()
	holder, err := v.name.Hold(driver.Options{Addrs: t.Addrs(), VLAN: vlan})
	if errors.Is(err, errors.ErrUnsupported) {
		return driver.Handover{}, nil
	}
	if err != nil {
		return driver.Handover{}, err
	}
	v.holder, v.heldBy = holder, t
	return holder.Handover(), nil
}

// release closes a link whose lease has ended. It may run late, when the link has been leased again.
func (k *keeper) release(v *vf) {
	v.mu.Lock()
	defer v.mu.Unlock()
	k.mu.Lock()
	leased := k.lessee(v) == v.heldBy
	k.mu.Unlock()
	if !leased {
		v.closeHolder()
	}
}

func (v *vf) closeHolder() {
	if v.holder != nil {
		_ = v.holder.Close()
	}
	v.holder, v.heldBy = nil, nil
}

func (k *keeper) yield(t *registry.Tenant, broken bool) {
	k.mu.Lock()
	v := k.vfNamed(t.VF)
	t.VF = ""
	if v != nil && broken {
		v.failedAt = time.Now()
		k.log.Warn("a direct link has failed", "link", v.name.String(), "name", t.Name, "pid", t.PID)
	}
	k.save()
	k.briefAll() // it hears groups through netd again
	k.mu.Unlock()
	if v != nil {
		k.release(v)
	}
}

// dropVF ends a lease, under the keeper's lock.
func (k *keeper) dropVF(t *registry.Tenant) {
	if v := k.vfNamed(t.VF); v != nil {
		go k.release(v)
	}
	t.VF = ""
}

func (k *keeper) evict(t *registry.Tenant) {
	k.dropVF(t)
	k.setMemory(t, nil)
	k.registry.Evict(t)
}

// reconcileVF makes the lease of a returning tenant what it says it is.
func (k *keeper) reconcileVF(t *registry.Tenant, has string) {
	if t.VF == has {
		return
	}
	k.dropVF(t)
	if v := k.vfNamed(has); v != nil && k.lessee(v) == nil && k.mayHaveVF(t) == nil {
		t.VF = has
	}
}
