package registry

import (
	"net/netip"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/portmap"
)

// handToFinisher does for a dead tenant what the keeper does, and returns its finisher.
func handToFinisher(r *Registry, dead *Tenant) *Tenant {
	if finisher := r.FinisherFor(dead); finisher != nil {
		r.Merge(dead, finisher)
		return finisher
	}
	if r.MakeFinisher(dead) {
		return dead
	}
	return nil
}

// die has a user's program bind a port and die, and returns its finisher.
func die(t *testing.T, r *Registry, uid int, port uint16) *Tenant {
	t.Helper()
	dead := admit(t, r, Tenant{UID: uid})
	require.Nil(t, r.Bind(dead, tcp(port)))
	return handToFinisher(r, dead)
}

func TestCrashLoopLeavesOneHolderBehindTheListener(t *testing.T) {
	r := newRegistry(100)
	finisher := die(t, r, 1, 8080)
	for range 3 * portmap.MaxHolders {
		require.Same(t, finisher, die(t, r, 1, 8080))
	}
	successor := admit(t, r, Tenant{UID: 1})
	loser, _ := r.Displaces(successor, tcp(8080))
	assert.Nil(t, loser)
	require.Nil(t, r.Bind(successor, tcp(8080)))
	r.Unlisten(successor, tcp(8080))
	assert.Equal(t, []*Tenant{successor, finisher}, r.holders(tcp(8080)))
	requireInStep(t, r)
}

func TestFinisherKeepsOnlyTCPPortsThatAreInUse(t *testing.T) {
	r := newRegistry(1000)
	var finisher *Tenant
	var blocks []uint16
	for i := range uint16(2) { // the second is merged into the first
		dead := admit(t, r, Tenant{UID: 1, Token: "known"})
		block, err := r.Lease(dead)
		require.Nil(t, err)
		require.Nil(t, r.Bind(dead, tcp(2000+i)))
		require.Nil(t, r.Bind(dead, control.Port{Proto: wire.ProtoUDP, Number: 3000 + i}))
		finisher, blocks = handToFinisher(r, dead), append(blocks, block)
	}
	assert.NotEqual(t, "known", finisher.Token)
	assert.Len(t, finisher.Ports, 2)
	assert.Equal(t, blocks, finisher.Blocks)
	requireInStep(t, r)

	assert.True(t, r.Trim(finisher, func(port uint16) bool { return port == 2001 || port == blocks[1]+63 }))
	var want control.PortSet
	want.Add(2001, 1)
	want.Add(blocks[1], control.BlockSize)
	assert.Equal(t, want, finisher.TCPPorts())
	requireInStep(t, r)
}

func TestFinisherGivesWay(t *testing.T) {
	requireDisplaced := func(t *testing.T, r *Registry, finisher, by *Tenant, port uint16) {
		t.Helper()
		loser, lost := r.Displaces(by, tcp(port))
		require.Same(t, finisher, loser)
		require.True(t, lost.Has(port))
		require.Nil(t, r.Bind(by, tcp(port)))
		require.NotContains(t, r.holders(tcp(port)), finisher)
		requireInStep(t, r)
	}
	t.Run("to another user", func(t *testing.T) {
		r := newRegistry(100)
		requireDisplaced(t, r, die(t, r, 1, 8080), admit(t, r, Tenant{UID: 2}), 8080)
	})
	t.Run("to the last program that fits", func(t *testing.T) {
		r := newRegistry(100)
		finisher := die(t, r, 1, 8080)
		for range portmap.MaxHolders - 1 {
			require.Nil(t, r.Bind(admit(t, r, Tenant{UID: 1, Takeover: true}), tcp(8080)))
		}
		requireDisplaced(t, r, finisher, admit(t, r, Tenant{UID: 1, Takeover: true}), 8080)
	})
	t.Run("in a block", func(t *testing.T) {
		r := newRegistry(100)
		dead := admit(t, r, Tenant{UID: 1})
		block, err := r.Lease(dead)
		require.Nil(t, err)
		requireDisplaced(t, r, handToFinisher(r, dead), admit(t, r, Tenant{UID: 2}), block+1)
	})
	t.Run("but not to a bind that fails", func(t *testing.T) {
		r := newRegistry(100)
		dead, other := admit(t, r, Tenant{UID: 1, Privileged: true}), admit(t, r, Tenant{UID: 2})
		require.Nil(t, r.Bind(dead, tcp(80)))
		finisher := handToFinisher(r, dead)
		loser, _ := r.Displaces(other, tcp(80))
		assert.Nil(t, loser)
		assert.Equal(t, syscall.EACCES, errno(r.Bind(other, tcp(80))))
		assert.Equal(t, []*Tenant{finisher}, r.holders(tcp(80)))
	})
}

func TestFinisherCountsOnlyAgainstEphemeralPorts(t *testing.T) {
	r := newRegistry(control.BlockSize)
	dead := admit(t, r, Tenant{UID: 1})
	_, err := r.Lease(dead)
	require.Nil(t, err)
	handToFinisher(r, dead)
	successor := admit(t, r, Tenant{UID: 1})
	_, err = r.Lease(successor)
	assert.Equal(t, syscall.EADDRNOTAVAIL, errno(err))
	assert.Nil(t, r.Bind(successor, tcp(8080)))
}

func TestFinishersAreBounded(t *testing.T) {
	addrs := []netip.Addr{pool[0]}
	for len(addrs) <= MaxFinishersPerUser {
		addrs = append(addrs, addrs[len(addrs)-1].Next())
	}
	r := New(Config{Pool: addrs, Quota: 100}, new(portmap.Map))
	for i := range addrs {
		dead := admit(t, r, Tenant{})
		require.Nil(t, r.Dedicate(dead))
		require.Equal(t, i < MaxFinishersPerUser, handToFinisher(r, dead) != nil)
	}
	for i := MaxFinishersPerUser; i <= MaxFinishers; i++ {
		require.Equal(t, i < MaxFinishers, die(t, r, i, uint16(i)) != nil)
	}
}

func TestWhoGetsAFinishersAddress(t *testing.T) {
	r := newRegistry(100)
	dead := admit(t, r, Tenant{UID: 1})
	require.Nil(t, r.Dedicate(dead))
	finisher := handToFinisher(r, dead)
	for _, c := range []struct {
		uid    int
		wanted []netip.Addr
		gets   netip.Addr
	}{{1, nil, pool[1]}, {2, nil, pool[0]}, {2, pool[1:], pool[1]}} {
		chosen, conflictingFinisher := r.PreviewAddrs(c.uid, c.wanted...)
		assert.Equal(t, []netip.Addr{c.gets}, chosen)
		assert.Equal(t, c.gets == pool[1], slices.Contains(conflictingFinisher, finisher))
	}
	require.Nil(t, r.Dedicate(admit(t, r, Tenant{UID: 3})))
	_, conflictingFinisher := r.PreviewAddrs(2)
	assert.Equal(t, []*Tenant{finisher}, conflictingFinisher, "the last address is not kept from another user")
}
