package registry

import (
	"flag"
	"math/rand/v2"
	"net/netip"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/portmap"
)

var pool = []netip.Addr{netip.MustParseAddr("198.18.0.10"), netip.MustParseAddr("198.18.0.11")}

func tcp(number uint16) control.Port { return control.Port{Proto: wire.ProtoTCP, Number: number} }

func newRegistry(quota int) *Registry {
	return New(Config{Pool: pool, Quota: quota, FirstUnprivileged: 1024}, new(portmap.Map))
}

func admit(t require.TestingT, r *Registry, tenant Tenant) *Tenant {
	require.Nil(t, r.Admit(&tenant))
	return &tenant
}

func errno(err *control.Error) syscall.Errno {
	if err == nil {
		return 0
	}
	return err.Errno
}

func (r *Registry) holders(port control.Port) (tenants []*Tenant) {
	for h := r.portmap.Holders(port.Proto, port.Number); h != 0; h = h.Rest() {
		tenants = append(tenants, r.tenants[h.First()])
	}
	return tenants
}

// requireInStep holds the whole portmap to what the tenants say they have.
func requireInStep(t require.TestingT, r *Registry) {
	listed, held := 0, 0
	for tenant := range r.Tenants() {
		ports := []control.Port{}
		for _, h := range tenant.Ports {
			ports = append(ports, h.Port)
		}
		for _, block := range tenant.Blocks {
			for i := range uint16(control.BlockSize) {
				ports = append(ports, tcp(block+i), control.Port{Proto: wire.ProtoUDP, Number: block + i})
			}
		}
		for _, port := range ports {
			holders := r.holders(port)
			require.True(t, slices.Contains(holders, tenant) && holders[0].UID == tenant.UID && port.Number != 0, port)
		}
		held += len(ports)
	}
	for number := range 1 << 16 {
		listed += len(r.holders(tcp(uint16(number)))) + len(r.holders(control.Port{Proto: wire.ProtoUDP, Number: uint16(number)}))
	}
	require.Equal(t, held, listed)
}

type modelHold struct {
	tenant    *Tenant
	listening bool
}

// A model lists each port's holders, the latest to bind first.
type model map[control.Port][]modelHold

func (m model) without(port control.Port, t *Tenant) []modelHold {
	return slices.DeleteFunc(slices.Clone(m[port]), func(h modelHold) bool { return h.tenant == t })
}

func (m model) bind(t *Tenant, port control.Port) syscall.Errno {
	others := m.without(port, t)
	switch {
	case slices.Contains(m[port], modelHold{t, true}):
		return 0
	case port.Number < 1024 && !t.Privileged:
		return syscall.EACCES
	case len(others) == portmap.MaxHolders,
		slices.ContainsFunc(others, func(h modelHold) bool { return h.tenant.UID != t.UID || h.listening && !t.Takeover }):
		return syscall.EADDRINUSE
	}
	m[port] = append([]modelHold{{t, true}}, others...)
	return 0
}

func (m model) holders(port control.Port) (tenants []*Tenant) {
	for _, listening := range []bool{true, false} {
		for _, h := range m[port] {
			if h.listening == listening {
				tenants = append(tenants, h.tenant)
			}
		}
	}
	return tenants
}

func TestRegistryFollowsModel(t *testing.T) {
	ports := []control.Port{tcp(8080), tcp(80), {Proto: wire.ProtoUDP, Number: 8080}}
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		require.NoError(t, seed.Set("1"))
	}
	rapid.Check(t, func(t *rapid.T) {
		r, m := newRegistry(1<<16), model{}
		fresh := func() *Tenant {
			return admit(t, r, Tenant{UID: rapid.IntRange(0, 4).Draw(t, "user") / 4, Privileged: rapid.Bool().Draw(t, "privileged"), Takeover: rapid.Bool().Draw(t, "takeover")})
		}
		for range 8 {
			fresh()
		}
		for range 100 {
			tenant, port := r.tenants[rapid.IntRange(1, 8).Draw(t, "slot")], rapid.SampledFrom(ports).Draw(t, "port")
			switch rapid.SampledFrom([]string{"bind", "bind", "bind", "unlisten", "release", "lease", "return", "evict"}).Draw(t, "op") {
			case "bind":
				require.Equal(t, m.bind(tenant, port), errno(r.Bind(tenant, port)))
			case "unlisten":
				r.Unlisten(tenant, port)
				if i := slices.Index(m[port], modelHold{tenant, true}); i >= 0 {
					m[port][i].listening = false
				}
			case "release":
				r.Release(tenant, port)
				m[port] = m.without(port, tenant)
			case "lease":
				_, err := r.Lease(tenant)
				require.Nil(t, err)
			case "return":
				if blocks := r.tenants[1].Blocks; len(blocks) > 0 {
					r.Return(tenant, blocks[0])
					require.Equal(t, tenant.Slot == 1, len(r.tenants[1].Blocks) < len(blocks))
				}
			case "evict":
				generation := r.portmap.Generation(tenant.Slot)
				r.Evict(tenant)
				require.Equal(t, tenant.Slot, fresh().Slot)
				r.Evict(tenant) // must not touch the next occupant
				require.Equal(t, generation+1, r.portmap.Generation(tenant.Slot))
				for _, port := range ports {
					m[port] = m.without(port, tenant)
				}
			}
			for _, port := range ports {
				require.True(t, slices.Equal(m.holders(port), r.holders(port)), port)
			}
		}
		requireInStep(t, r)

		var saved []Tenant
		for tenant := range r.Tenants() {
			saved = append(saved, *tenant)
		}
		next := newRegistry(1 << 16)
		next.Restore(saved)
		for _, tenant := range saved {
			require.Equal(t, len(tenant.Blocks), len(next.tenants[tenant.Slot].Blocks))
		}
		for _, port := range ports {
			require.Equal(t, r.portmap.Holders(port.Proto, port.Number), next.portmap.Holders(port.Proto, port.Number), "the next keeper keeps the order")
		}
	})
}

func TestLimits(t *testing.T) {
	r := newRegistry(1 << 16)
	tenant := admit(t, r, Tenant{})
	assert.Equal(t, syscall.EACCES, errno(r.Bind(tenant, tcp(1023))))
	assert.Equal(t, syscall.EINVAL, errno(r.Bind(tenant, tcp(0))))
	assert.Equal(t, syscall.EINVAL, errno(r.Bind(tenant, control.Port{Proto: wire.ProtoICMP, Number: 2000})))
	for i := range uint16(control.MaxPorts) {
		require.Nil(t, r.Bind(tenant, tcp(1024+i)))
	}
	assert.Equal(t, syscall.ENOBUFS, errno(r.Bind(tenant, tcp(9000))))
	for range blockCount {
		_, err := r.Lease(tenant)
		require.Nil(t, err)
	}
	_, err := r.Lease(tenant)
	assert.Equal(t, syscall.EADDRNOTAVAIL, errno(err))

	for range portmap.MaxHolders - 1 {
		require.Nil(t, r.Bind(admit(t, r, Tenant{Takeover: true}), tcp(1024)))
	}
	assert.Equal(t, syscall.EADDRINUSE, errno(r.Bind(admit(t, r, Tenant{Takeover: true}), tcp(1024))))
	requireInStep(t, r)

	r = newRegistry(1)
	for i := range portmap.MaxSlot {
		if i == MaxAppsPerUser {
			assert.Equal(t, syscall.EUSERS, errno(r.Admit(&Tenant{})))
		}
		admit(t, r, Tenant{UID: i / MaxAppsPerUser})
	}
	assert.Equal(t, syscall.EUSERS, errno(r.Admit(&Tenant{UID: 99})))
}

func TestDedicate(t *testing.T) {
	r := newRegistry(100)
	first, second, third := admit(t, r, Tenant{}), admit(t, r, Tenant{}), admit(t, r, Tenant{})
	require.Nil(t, r.Dedicate(first))
	assert.Equal(t, pool[1], first.Addr)
	assert.Equal(t, syscall.EADDRINUSE, errno(r.Dedicate(second, pool[1])))
	assert.Equal(t, syscall.EADDRNOTAVAIL, errno(r.Dedicate(second, pool[1].Next())))
	require.Nil(t, r.Dedicate(second, pool[0]))
	assert.Equal(t, syscall.EADDRNOTAVAIL, errno(r.Dedicate(third)))
	assert.Equal(t, syscall.EINVAL, errno(r.Bind(first, tcp(8080))))
	_, err := r.Lease(first)
	assert.Equal(t, syscall.EINVAL, errno(err))
	r.Evict(first)
	assert.Nil(t, r.Dedicate(third, pool[1]))
}

func TestReconcileGrantsNoMoreThanBindWould(t *testing.T) {
	r := newRegistry(80) // With the reserve, that is room for one block.
	restored := r.Restore([]Tenant{
		{UID: 1, Ports: []*Holding{{Claim: control.Claim{Port: tcp(80), Listening: true}}, {Claim: control.Claim{Port: tcp(8000)}}}},
		{UID: 2, Ports: []*Holding{{Claim: control.Claim{Port: tcp(9000)}}}, Blocks: []uint16{firstEphemeral}},
	})
	require.Len(t, restored, 2)
	tenant := restored[0]
	tenant.Privileged = false
	ports, blocks := r.Reconcile(tenant, []control.Claim{{Port: tcp(80)}, {Port: tcp(81)}, {Port: tcp(9000)}, {Port: tcp(9001)}},
		[]uint16{firstEphemeral, 0, 40001, 40000, 40000, 40064})
	assert.Equal(t, []control.Port{tcp(81), tcp(9000)}, ports)
	assert.Equal(t, []uint16{firstEphemeral, 0, 40001, 40064}, blocks)
	assert.Empty(t, r.holders(tcp(8000)))
	requireInStep(t, r)
}

func TestNonsenseLeavesTheRegistrySound(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	number := func() uint16 {
		numbers := []uint16{0, 80, 8080, firstEphemeral, firstEphemeral + 1, 40000, 60992, 65472, 65535}
		return numbers[random.IntN(len(numbers))]
	}
	claim := func() control.Claim {
		return control.Claim{Port: control.Port{Proto: []wire.Protocol{0, 6, 17}[random.IntN(3)], Number: number()}, Listening: random.IntN(2) == 0}
	}
	for range 50 {
		r, saved := newRegistry(random.IntN(300)), make([]Tenant, 10)
		for i := range saved {
			saved[i] = Tenant{UID: random.IntN(2), Slot: 5000, Blocks: []uint16{number(), number()}, Ports: []*Holding{nil, {Claim: claim()}, {Claim: claim()}}}
			saved[i].Addr = []netip.Addr{{}, {}, {}, pool[0], netip.IPv6Loopback()}[random.IntN(5)]
		}
		for _, tenant := range r.Restore(saved) {
			if random.IntN(2) == 0 {
				r.Reconcile(tenant, []control.Claim{claim(), claim(), claim()}, []uint16{number(), number()})
			}
		}
		requireInStep(t, r)
	}
}

func TestADedicatedTenantHasAnAddressOfEachFamily(t *testing.T) {
	var pool []netip.Addr
	for _, text := range []string{"2001:2::10", "2001:2::11", "198.18.0.10", "198.18.0.11", "198.18.0.12"} {
		pool = append(pool, netip.MustParseAddr(text))
	}
	r := New(Config{Pool: pool}, new(portmap.Map))
	var tenants [3]Tenant
	for i := range tenants {
		require.Nil(t, r.Admit(&tenants[i]))
	}
	assert.Equal(t, syscall.EINVAL, errno(r.Dedicate(&tenants[0], pool[0], pool[1])))
	require.Nil(t, r.Dedicate(&tenants[0], pool[0]))
	require.Nil(t, r.Dedicate(&tenants[1]))
	assert.ErrorContains(t, r.Dedicate(&tenants[2]), "2001:2::10-2001:2::11 are leased")
	assert.Empty(t, tenants[2].Addrs())
	restored := New(Config{Pool: pool}, new(portmap.Map)).Restore(tenants[:2])
	assert.Equal(t, []netip.Addr{pool[4], pool[0]}, restored[0].Addrs())
	assert.Equal(t, []netip.Addr{pool[3], pool[1]}, restored[1].Addrs())
}

// A fakeHost uses every UDP port below a line itself.
type fakeHost struct {
	line  uint16
	taken map[driver.PortRange]bool
}

func (h fakeHost) TakePorts(r driver.PortRange) error {
	if r.UDP && r.First < h.line {
		return syscall.EADDRINUSE
	}
	h.taken[r] = true
	return nil
}

func (h fakeHost) ReturnPorts(r driver.PortRange) error {
	delete(h.taken, r)
	return nil
}

func TestPortsAreBorrowedFromTheHostWhileAnyoneHoldsThem(t *testing.T) {
	const lastBlock = firstEphemeral + (blockCount-1)*control.BlockSize
	host := fakeHost{lastBlock, map[driver.PortRange]bool{}}
	r := New(Config{Quota: 1000, Host: host}, new(portmap.Map))
	old, next := &Tenant{}, &Tenant{Takeover: true}
	for _, tenant := range []*Tenant{old, next} {
		require.Nil(t, r.Admit(tenant))
		require.Nil(t, r.Bind(tenant, control.Port{Proto: wire.ProtoTCP, Number: 8080}))
	}
	assert.Equal(t, syscall.EADDRINUSE, errno(r.Bind(old, control.Port{Proto: wire.ProtoUDP, Number: 8080})))
	block, err := r.Lease(old)
	require.Nil(t, err)
	assert.EqualValues(t, lastBlock, block)
	assert.Len(t, host.taken, 3)
	r.Evict(old)
	assert.Equal(t, map[driver.PortRange]bool{{First: 8080, Count: 1}: true}, host.taken)
	r.Evict(next)
	assert.Empty(t, host.taken)
}
