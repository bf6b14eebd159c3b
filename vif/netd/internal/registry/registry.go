package registry

import (
	"cmp"
	"iter"
	"net/netip"
	"slices"
	"syscall"

	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/portmap"
)

// MaxAppsPerUser keeps one user from taking every slot.
const MaxAppsPerUser = 256

// Config is the server's policy.
type Config struct {
	// Pool is the addresses that can be dedicated.
	Pool []netip.Addr
	// Quota bounds one user's bound ports, and separately its ephemeral ports.
	Quota int
	// FirstUnprivileged is the lowest port that anyone may bind.
	FirstUnprivileged uint16
	// Host is set if the addresses are the host's. Each port is reserved there before a tenant gets it.
	Host driver.PortFilterer
}

// A Tenant is netd's record of one program or finisher, with the ports and addresses that it holds. The fields that
// have JSON names are saved for the next keeper.
type Tenant struct {
	Token string `json:"token"`
	Name  string `json:"name"`
	UID   int    `json:"uid"`
	PID   int    `json:"pid"`
	// Addr is valid if it has a dedicated address. If it has two, SecondAddr is the IPv6 one.
	Addr       netip.Addr `json:"addr,omitzero"`
	SecondAddr netip.Addr `json:"second_addr,omitzero"`
	Ports      []*Holding `json:"ports,omitzero"`
	Blocks     []uint16   `json:"blocks,omitzero"`
	// VF names the direct link that it has, if any. Auto says that netd decides when it switches.
	VF   string `json:"vf,omitzero"`
	Auto bool   `json:"auto,omitzero"`

	Slot       portmap.Slot `json:"-"`
	GID        int          `json:"-"`
	Privileged bool         `json:"-"`
	Takeover   bool         `json:"-"`
	// Finisher says that the tenant is a finisher. It holds the ports or addresses of dead programs until their streams
	// have ended, or until a program wants them.
	Finisher bool `json:"-"`

	holdsFreePorts bool
}

// A Holding is a tenant's hold on a bound port.
type Holding struct {
	control.Claim
	// Order grows with each bind. Among a port's listeners the latest gets new connections.
	Order  uint64 `json:"order"`
	tenant *Tenant
}

// Ephemeral returns the number of ports in the tenant's blocks.
func (t *Tenant) Ephemeral() int { return len(t.Blocks) * control.BlockSize }

// A Registry is the record of all tenants.
type Registry struct {
	config     Config
	portmap    *portmap.Map
	tenants    [portmap.MaxSlot + 1]*Tenant
	holdings   map[control.Port][]*Holding
	blocks     map[uint16]*Tenant
	order      uint64
	preference []netip.Addr // It is the pool, with the address that is offered first at the end.
}

// New returns an empty registry that writes to an empty port map.
func New(config Config, ports *portmap.Map) *Registry {
	return &Registry{config: config, portmap: ports, preference: slices.Clone(config.Pool), holdings: map[control.Port][]*Holding{}, blocks: map[uint16]*Tenant{}}
}

// Tenants yields all tenants, in the order of their slots.
func (r *Registry) Tenants() iter.Seq[*Tenant] {
	return func(yield func(*Tenant) bool) {
		for _, t := range &r.tenants {
			if t != nil && !yield(t) {
				return
			}
		}
	}
}

func (r *Registry) ofUser(uid int) iter.Seq[*Tenant] {
	return func(yield func(*Tenant) bool) {
		for t := range r.Tenants() {
			if t.UID == uid && !yield(t) {
				return
			}
		}
	}
}

// Admit gives a slot to a tenant that holds nothing.
func (r *Registry) Admit(t *Tenant) *control.Error {
	apps := len(slices.DeleteFunc(slices.Collect(r.ofUser(t.UID)), func(other *Tenant) bool { return other.Finisher }))
	if apps >= MaxAppsPerUser && !t.Finisher {
		return control.Refuse(syscall.EUSERS, "user %d has %d programs attached, which is the limit; stop one", t.UID, apps)
	}
	free := slices.Index(r.tenants[1:], nil)
	if free < 0 {
		return control.Refuse(syscall.EUSERS, "%d programs are attached, which is the limit; stop one", portmap.MaxSlot)
	}
	t.Slot = portmap.Slot(free + 1)
	r.tenants[t.Slot] = t
	return nil
}

// Evict frees all that a tenant holds.
func (r *Registry) Evict(t *Tenant) {
	if r.tenants[t.Slot] != t {
		return // It has been evicted already, and another tenant may have its slot.
	}
	r.keepFreePorts(t, func(uint16) bool { return false })
	for len(t.Ports) > 0 {
		r.Release(t, t.Ports[0].Port)
	}
	for len(t.Blocks) > 0 {
		r.Return(t, t.Blocks[0])
	}
	r.portmap.Retire(t.Slot)
	r.tenants[t.Slot] = nil
}

// Restore admits the tenants of an earlier keeper with what they held, as far
// as today's policy allows, and returns those that it admitted.
func (r *Registry) Restore(saved []Tenant) (restored []*Tenant) {
	var holdings []*Holding
	for _, old := range saved {
		t := &Tenant{Token: old.Token, Name: old.Name, UID: old.UID, PID: old.PID, VF: old.VF, Auto: old.Auto, Privileged: true, Takeover: true, Finisher: old.Finisher}
		if r.Admit(t) != nil {
			continue
		}
		if old.Addr.IsValid() && r.Dedicate(t, old.Addrs()...) != nil {
			r.Evict(t)
			continue
		}
		restored = append(restored, t)
		for _, block := range old.Blocks {
			r.regainBlock(t, block)
		}
		for _, h := range old.Ports {
			if h != nil {
				holdings = append(holdings, &Holding{Claim: h.Claim, Order: h.Order, tenant: t})
			}
		}
	}
	slices.SortFunc(holdings, func(a, b *Holding) int { return cmp.Compare(a.Order, b.Order) })
	for _, h := range holdings {
		_ = r.claim(h.tenant, h.Claim)
	}
	return restored
}

// Reconcile gives a program that attaches again the ports and blocks that it says it has, and frees its others. It
// returns those that it cannot have.
func (r *Registry) Reconcile(t *Tenant, claims []control.Claim, blocks []uint16) (lostPorts []control.Port, lostBlocks []uint16) {
	for _, h := range slices.Clone(t.Ports) {
		if !slices.ContainsFunc(claims, func(c control.Claim) bool { return c.Port == h.Port }) {
			r.Release(t, h.Port)
		}
	}
	for _, block := range slices.Clone(t.Blocks) {
		if !slices.Contains(blocks, block) {
			r.Return(t, block)
		}
	}
	for _, block := range blocks {
		if r.blocks[block] != t && !r.regainBlock(t, block) {
			lostBlocks = append(lostBlocks, block)
		}
	}
	for _, c := range claims {
		if r.claim(t, c) != nil {
			lostPorts = append(lostPorts, c.Port)
		}
	}
	return lostPorts, lostBlocks
}
