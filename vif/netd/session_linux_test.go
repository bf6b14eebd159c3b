package netd

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/system/peercred"
	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/portmap"
	"github.com/duet/duet/vif/netd/internal/registry"
)

func TestWhoMayReturnAsATenant(t *testing.T) {
	for _, c := range []struct {
		was, is int
		returns bool
	}{{1000, 1000, true}, {0, 1000, true}, {1000, 1001, false}} {
		ts := &tenants{registry: registry.New(registry.Config{}, new(portmap.Map)), absent: map[*registry.Tenant]time.Time{}}
		old := ts.registry.Restore([]registry.Tenant{{Token: "secret", UID: c.was}})[0]
		ts.absent[old] = time.Now().Add(control.HoldTime)
		got, err := ts.tenantFor(peercred.Peer{UID: c.is}, &control.Attach{Token: "secret"})
		require.Nil(t, err)
		require.Equal(t, c.returns, got == old, "user %d as user %d", c.is, c.was)
	}
}
