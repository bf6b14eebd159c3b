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

// failedLinkDelay is how long a direct link that has failed is left out of automatic moves.
const failedLinkDelay = 5 * time.Second

// directLinks leases the links of --vf to programs that have a dedicated address.
type directLinks struct {
	*common
	registry   *registry.Registry
	state      *stateFile
	network    *network
	forwarders *forwarders

	links []*directLink
	users []int // The users who may have a direct link.
}

// A directLink is one of the links of --vf. Its lease is recorded in the VF field of a tenant. A keeper that stops
// leaves leased links open, so that they go on working without it.
type directLink struct {
	name     links.Name
	failedAt time.Time // The keeper's lock guards it.

	// Opening and closing take a while, so they have a lock of their own, taken before the keeper's.
	mu     sync.Mutex
	holder driver.Holder
	heldBy *registry.Tenant
}

func (dl *directLinks) configure() error {
	for _, text := range dl.config.VFs {
		name, err := links.Parse(text)
		switch {
		case err != nil:
			return fmt.Errorf("--vf: %w", err)
		case name == dl.network.setup.Link || slices.ContainsFunc(dl.links, func(v *directLink) bool { return v.name == name }):
			return fmt.Errorf("--vf: %q is given twice; name each link once", name)
		case len(dl.config.Pool) == 0:
			return errors.New("--vf is of no use without addresses that can move; add --pool FIRST-LAST")
		}
		dl.links = append(dl.links, &directLink{name: name})
	}
	dl.users = []int{0}
	for _, name := range dl.config.VFUsers {
		uid, err := control.LookupUser(name)
		if err != nil {
			return fmt.Errorf("--vf-user: %w", err)
		}
		dl.users = append(dl.users, uid)
	}
	return nil
}

func (dl *directLinks) holderOf(v *directLink) *registry.Tenant {
	for t := range dl.registry.Tenants() {
		if t.VF != "" && t.VF == v.name.String() {
			return t
		}
	}
	return nil
}

func (dl *directLinks) named(name string) *directLink {
	if i := slices.IndexFunc(dl.links, func(v *directLink) bool { return v.name.String() == name }); i >= 0 {
		return dl.links[i]
	}
	return nil
}

// free returns the links that are not leased. Those that have gone longest without failing come first.
func (dl *directLinks) free() []*directLink {
	free := slices.DeleteFunc(slices.Clone(dl.links), func(v *directLink) bool { return dl.holderOf(v) != nil })
	slices.SortStableFunc(free, func(a, b *directLink) int { return a.failedAt.Compare(b.failedAt) })
	return free
}

// smallestMTU is the MTU for a dedicated address. It must suit every link to which the address may move.
func (dl *directLinks) smallestMTU() int {
	mtu := dl.network.mtu()
	for _, v := range dl.links {
		mtu = min(mtu, v.name.ExpectedMTU())
	}
	return mtu
}

// mayLease checks that a tenant may have a direct link. Few users may, because such a link bypasses all of netd's
// checks.
func (dl *directLinks) mayLease(t *registry.Tenant) *control.Error {
	switch {
	case !t.Addr.IsValid():
		return control.Refuse(syscall.EINVAL, "%q is on the shared address, which cannot move; start it with DUET_LINK=shared:dedicated", t.Name)
	case len(dl.links) == 0:
		return control.Refuse(syscall.ENODEV, "netd has no direct links; start it with --vf LINK")
	case !slices.Contains(dl.users, t.UID):
		return control.Refuse(syscall.EPERM, "user %d may not have a direct link; start netd with --vf-user %d", t.UID, t.UID)
	}
	return nil
}

func (dl *directLinks) reserve(t *registry.Tenant) (*directLink, *control.Error) {
	dl.mu.Lock()
	defer dl.mu.Unlock()
	if err := dl.mayLease(t); err != nil {
		return nil, err
	}
	if t.VF != "" {
		return nil, control.Refuse(syscall.EALREADY, "%q has %s already", t.Name, t.VF)
	}
	free := dl.free()
	if len(free) == 0 {
		return nil, control.Refuse(syscall.EBUSY, "no direct link is free; see `duet status`, and switch a holder to shared")
	}
	t.VF = free[0].name.String()
	dl.state.save()
	return free[0], nil
}

// acquire leases a direct link. It opens the link afresh for each lease, so that no holder shares sockets or memory
// with the last.
func (dl *directLinks) acquire(t *registry.Tenant) (control.Reply, []int) {
	v, refusal := dl.reserve(t)
	if refusal != nil {
		return control.Reply{Error: refusal}, nil
	}
	handover, err := v.hold(t, dl.config.VLAN)
	if err != nil {
		dl.release(t, true)
		return control.Reply{Error: control.Refuse(syscall.EIO, "%v", err)}, nil
	}
	return control.Reply{Grant: &control.Grant{Link: control.LinkName(v.name), Held: handover.State, Drain: dl.config.Drain, VLAN: dl.config.VLAN}}, handover.Descriptors
}

func (v *directLink) hold(t *registry.Tenant, vlan uint16) (driver.Handover, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.closeHolder()
	holder, err := v.name.Hold(driver.Options{Addrs: t.Addrs(), VLAN: vlan, Lent: true})
	if errors.Is(err, errors.ErrUnsupported) {
		return driver.Handover{}, nil
	}
	if err != nil {
		return driver.Handover{}, err
	}
	v.holder, v.heldBy = holder, t
	return holder.Handover(), nil
}

// closeIfUnleased closes a link whose lease has ended. It may run so late that the link has been leased again, and
// then does nothing.
func (dl *directLinks) closeIfUnleased(v *directLink) {
	v.mu.Lock()
	defer v.mu.Unlock()
	dl.mu.Lock()
	leased := dl.holderOf(v) == v.heldBy
	dl.mu.Unlock()
	if !leased {
		v.closeHolder()
	}
}

func (v *directLink) closeHolder() {
	if v.holder != nil {
		_ = v.holder.Close()
	}
	v.holder, v.heldBy = nil, nil
}

func (dl *directLinks) release(t *registry.Tenant, broken bool) {
	dl.mu.Lock()
	v := dl.named(t.VF)
	t.VF = ""
	if v != nil && broken {
		v.failedAt = time.Now()
		dl.log.Warn("a direct link has failed", "link", v.name.String(), "name", t.Name, "pid", t.PID)
	}
	dl.state.save()
	dl.forwarders.updateAll() // The program gets multicast through netd again.
	dl.mu.Unlock()
	if v != nil {
		dl.closeIfUnleased(v)
	}
}

// endLease ends a lease, under the keeper's lock.
func (dl *directLinks) endLease(t *registry.Tenant) {
	if v := dl.named(t.VF); v != nil {
		go dl.closeIfUnleased(v)
	}
	t.VF = ""
}

// reconcile gives a program that attaches again the direct link that it says it has, if it may have that.
func (dl *directLinks) reconcile(t *registry.Tenant, has string) {
	if t.VF == has {
		return
	}
	dl.endLease(t)
	if v := dl.named(has); v != nil && dl.holderOf(v) == nil && dl.mayLease(t) == nil {
		t.VF = has
	}
}

func (dl *directLinks) setAuto(t *registry.Tenant, on bool) (err *control.Error) {
	if on {
		err = dl.mayLease(t)
	}
	if err == nil {
		t.Auto = on
	}
	return err
}
