package netd

import (
	"log/slog"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/folder"
	"github.com/duet/duet/vif/netd/internal/portmap"
	"github.com/duet/duet/vif/netd/internal/registry"
)

func idleKeeper(t *testing.T) *keeper {
	shared := &common{config: Config{Dir: t.TempDir()}, log: slog.New(slog.DiscardHandler)}
	dir, err := folder.Open(shared.config.Dir, shared.log)
	require.NoError(t, err)
	t.Cleanup(dir.Close)
	k := &keeper{
		common: shared, folder: dir, registry: registry.New(registry.Config{}, new(portmap.Map)),
		network: &network{common: shared}, forwarders: &forwarders{common: shared},
	}
	k.assemble()
	return k
}

// A frozen program looks like a running one, and one in another pid namespace has no pid here.
func TestAProgramThatCannotBeSeenToBeStoppedKeepsItsPorts(t *testing.T) {
	k := idleKeeper(t)
	for _, pid := range []int{os.Getpid(), 0} {
		isKept := func(token string) bool {
			tenant := &registry.Tenant{PID: pid, Token: token}
			require.Nil(t, k.registry.Admit(tenant))
			k.tenants.absent[tenant] = time.Now().Add(-time.Second)
			k.admission.expireAbsent(t.Context())
			return k.tenants.absent[tenant].After(time.Now())
		}
		marks := control.MarkPresent(k.config.Dir, "frozen")
		assert.True(t, isKept("frozen"))
		assert.False(t, isKept("another"))
		require.NoError(t, marks[0].Close())
		assert.False(t, isKept("frozen"))
	}
}

func TestAStoppedProgramKeepsItsPortsPastTheHoldTime(t *testing.T) {
	k := idleKeeper(t)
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
