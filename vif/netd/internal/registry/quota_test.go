package registry

import (
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/vif/internal/control"
)

// leaseAll admits a program that leases blocks until it is refused.
func leaseAll(t *testing.T, r *Registry, uid int) *Tenant {
	t.Helper()
	tenant := admit(t, r, Tenant{UID: uid})
	for {
		if none, err := r.Lease(tenant); err != nil {
			require.Equal(t, syscall.EADDRNOTAVAIL, err.Errno)
			require.Zero(t, none)
			return tenant
		}
	}
}

func TestQuotaOfBoundPortsIsPerUser(t *testing.T) {
	r := newRegistry(control.BlockSize + 1)
	first, second, other := admit(t, r, Tenant{UID: 1}), admit(t, r, Tenant{UID: 1}), admit(t, r, Tenant{UID: 2})
	// One bound port keeps a whole block from everyone, and costs as much.
	require.Nil(t, r.Bind(first, tcp(40000)))
	require.Nil(t, r.Bind(second, tcp(40001)))
	block, err := r.Lease(second)
	require.Nil(t, err)
	assert.Equal(t, syscall.EADDRINUSE, errno(r.Bind(other, tcp(block+1))))
	require.Nil(t, r.Bind(first, tcp(8080)))
	assert.Equal(t, syscall.EADDRNOTAVAIL, errno(r.Bind(second, tcp(8081))))
	assert.Nil(t, r.Bind(other, tcp(8081)))
	r.Return(second, block)
	r.Release(first, tcp(40000))
	r.Release(second, tcp(40001))
	assert.Nil(t, r.Bind(first, tcp(50000)))
	assert.Equal(t, syscall.EADDRNOTAVAIL, errno(r.Bind(first, tcp(51000))))
	requireInStep(t, r)
}

func TestDialsLeavePortsForTheUsersOtherPrograms(t *testing.T) {
	const quota = 8192
	r := newRegistry(quota)
	var held []int
	for range 9 {
		held = append(held, leaseAll(t, r, 1).Ephemeral())
	}
	assert.Equal(t, []int{quota, 2048, 1024, 512, 256, 128, 64, 64, 0}, held)
	assert.Nil(t, r.Bind(admit(t, r, Tenant{UID: 1}), tcp(8080)), "listeners have a quota of their own")
	assert.Equal(t, quota, leaseAll(t, r, 2).Ephemeral(), "so has another user")
	requireInStep(t, r)
}

func TestNextKeeperGrantsTheReserveInAnyOrder(t *testing.T) {
	const quota = 1024
	r := newRegistry(quota)
	saved := []Tenant{*leaseAll(t, r, 1), *leaseAll(t, r, 1)}
	slices.Reverse(saved)
	restored, reconciled := newRegistry(quota), newRegistry(quota)
	for i, tenant := range restored.Restore(saved) {
		assert.Equal(t, saved[i].Blocks, tenant.Blocks)
		_, lost := reconciled.Reconcile(admit(t, reconciled, Tenant{UID: 1}), nil, saved[i].Blocks)
		assert.Empty(t, lost)
	}

	lowered := newRegistry(quota / 2)
	lowered.Restore(saved)
	assert.Equal(t, lowered.ephemeralLimit(), lowered.ephemeralOfUser(1))
}

func TestSuccessorDialsWhileAFinisherHoldsTheQuota(t *testing.T) {
	r := newRegistry(8192)
	handToFinisher(r, leaseAll(t, r, 1))
	assert.Equal(t, 2048, leaseAll(t, r, 1).Ephemeral())
}
