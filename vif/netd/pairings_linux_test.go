package netd

import (
	"net/netip"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/portmap"
	"github.com/duet/duet/vif/netd/internal/registry"
)

func pairOf(local, remote string) control.Pair {
	return control.Pair{Local: netip.MustParseAddrPort(local), Remote: netip.MustParseAddrPort(remote), Size: 4096}
}

func TestAProgramMayPairOnlyItsOwnPorts(t *testing.T) {
	shared := &network{current: netconf.Network{Addrs: []netip.Prefix{netip.MustParsePrefix("198.18.0.2/24")}}}
	ps := &programs{common: new(common), network: shared, registry: registry.New(registry.Config{Quota: 10}, new(portmap.Map))}
	s := &session{caller: caller{account: new(account)}, tenant: new(registry.Tenant)}
	require.Nil(t, ps.registry.Admit(s.tenant))
	require.Nil(t, ps.registry.Bind(s.tenant, control.Port{Proto: wire.ProtoTCP, Number: 8080}))
	for local, may := range map[string]bool{"198.18.0.2:8080": true, "198.18.0.2:8081": false, "198.18.0.10:8080": false} {
		assert.Equal(t, may, ps.holdsLocalEnd(s, new(pairOf(local, "198.18.0.2:40000"))), local)
	}
}

func TestOnlyTheTwoEndsGetAPairsMemory(t *testing.T) {
	var p pairings
	first, second := new(session), new(session)
	there, back := pairOf("198.18.0.2:1", "198.18.0.2:2"), pairOf("198.18.0.2:2", "198.18.0.2:1")
	inode := func(s *session, asked control.Pair) uint64 {
		memory, refusal := p.ask(s, asked)
		require.Nil(t, refusal)
		var stat unix.Stat_t
		if memory >= 0 {
			require.NoError(t, unix.Fstat(memory, &stat))
			require.NoError(t, unix.Close(memory))
		}
		return stat.Ino
	}
	require.Zero(t, inode(first, there))
	given := inode(second, back)
	require.NotZero(t, given)
	assert.Equal(t, given, inode(first, there))
	assert.Empty(t, p.waiting)

	require.Zero(t, inode(first, there))
	require.NotZero(t, inode(second, back))
	assert.Zero(t, inode(new(session), there), "a later holder of the port")
}

func TestAUsersRequestsToPairAreBounded(t *testing.T) {
	var p pairings
	s, asked := new(session), pairOf("198.18.0.2:1", "198.18.0.2:2")
	var refusal *control.Error
	for ; refusal == nil; asked.Size++ {
		require.Less(t, asked.Size, 1<<20)
		_, refusal = p.ask(s, asked)
	}
	assert.ErrorIs(t, refusal, syscall.EBUSY)
	other := new(session)
	other.UID = 1000
	_, refusal = p.ask(other, asked)
	assert.Nil(t, refusal)
}
