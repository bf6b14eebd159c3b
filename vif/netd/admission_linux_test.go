package netd

import (
	"log/slog"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/vif/netd/internal/folder"
	"github.com/duet/duet/vif/netd/internal/portmap"
	"github.com/duet/duet/vif/netd/internal/registry"
)

func TestAStoppedProgramKeepsItsPortsPastTheHoldTime(t *testing.T) {
	shared := &common{log: slog.New(slog.DiscardHandler)}
	dir, err := folder.Open(t.TempDir(), shared.log)
	require.NoError(t, err)
	defer dir.Close()
	k := &keeper{
		common: shared, folder: dir, registry: registry.New(registry.Config{}, new(portmap.Map)),
		network: &network{common: shared}, forwarders: &forwarders{common: shared},
	}
	k.assemble()
	overdue := func(signal syscall.Signal) *registry.Tenant {
		program := exec.Command("sleep", "60")
		require.NoError(t, program.Start())
		t.Cleanup(func() { _, _ = program.Process.Kill(), program.Wait() })
		require.NoError(t, program.Process.Signal(signal))
		tenant := &registry.Tenant{PID: program.Process.Pid}
		require.Nil(t, k.registry.Admit(tenant))
		k.tenants.absent[tenant] = time.Now().Add(-time.Second)
		return tenant
	}
	stopped, running := overdue(syscall.SIGSTOP), overdue(syscall.SIGCONT)
	require.Eventually(t, func() bool { return isStopped(stopped.PID) }, 30*time.Second, time.Millisecond)

	k.admission.expireAbsent(t.Context())
	assert.True(t, k.tenants.absent[stopped].After(time.Now()))
	assert.NotContains(t, k.tenants.absent, running)
}
