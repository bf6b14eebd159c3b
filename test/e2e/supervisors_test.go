//go:build linux

package e2e

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/internal/testkit/testnet"
)

// inContainer makes the first word of wrapper, or else the command itself, the first process of a PID namespace that has its own /proc.
func inContainer(t *testing.T, cmd *exec.Cmd, wrapper ...string) *exec.Cmd {
	testenv.NeedPrograms(t, "unshare")
	contained := exec.Command("unshare", append(append([]string{"--mount-proc"}, wrapper...), cmd.Args...)...)
	contained.Env, contained.SysProcAttr = cmd.Env, &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID}
	return contained
}

func TestDuetRunKeepsAContainerUntilItsStreamsHaveEnded(t *testing.T) {
	t.Parallel()
	onAllLinksAtOnce(t, func(t *testing.T, l link) {
		r := newRig(t, l, testnet.VethOptions{})
		container := r.startCommand(t, inContainer(t, r.leaver(t), filepath.Join(binDir, "duet"), "run", "--"))
		stream := r.stalledStream(t, container, duetIP)
		require.NoError(t, container.cmd.Process.Signal(syscall.SIGTERM))
		namespace := namespaceName(t, r)
		require.Eventually(t, func() bool { return inventoryOf(r, namespace)["the process "+filepath.Join(binDir, "leaver")+" "] == 0 }, patience, pollStep)
		require.True(t, container.running())
		requireWhole(t, stream)
		assert.Equal(t, 128+int(syscall.SIGTERM), container.awaitExit(t))
		assert.NotContains(t, container.stderr.String(), "duet run")
	})
}

func TestDuetRunDoesNotWaitForAPeerThatNeverCloses(t *testing.T) {
	r := newParallelRig(t, xdpLink)
	container := r.startCommand(t, inContainer(t, r.leaver(t), filepath.Join(binDir, "duet"), "run", "--"))
	stream := r.stalledStream(t, container, duetIP)
	require.NoError(t, container.cmd.Process.Signal(syscall.SIGTERM))
	got, err := io.ReadAll(moving{stream})
	require.NoError(t, err)
	assert.Len(t, got, leaverBytes)
	require.Eventually(t, func() bool { return !container.running() }, patience/2, pollStep, "other finishers wait for a minute")
}

func TestDuetRunPassesTheStatusOnAndWaitsForNoOtherOrphan(t *testing.T) {
	r := newParallelRig(t, xdpLink)
	const script = `(true &); sleep 600 >/dev/null 2>&1 &
		while grep -qs '^State:.Z' /proc/[0-9]*/status; do sleep 0.01; done; exit 7`
	run := spawn(t, r.server.Namespace, inContainer(t, command(nil, "duet", "run", "sh", "-c", script)))
	assert.Equal(t, 7, run.awaitExit(t))

	missing := spawn(t, r.server.Namespace, command(nil, "duet", "run", "--", "/nonexistent"))
	assert.Equal(t, 1, missing.awaitExit(t))
	assert.Contains(t, missing.stderr.String(), "/nonexistent")
}

func TestProgramSaysOnceThatItsContainerWillNotWait(t *testing.T) {
	t.Parallel()
	for name, wrapper := range map[string][]string{"first": nil, "wrapped": {"sh", "-c", `"$0"; true`}} {
		t.Run(name, func(t *testing.T) {
			r := newParallelRig(t, xdpLink)
			container := r.startCommand(t, inContainer(t, r.leaver(t), wrapper...))
			assert.Equal(t, 1, strings.Count(container.stderr.String(), "duet run -- PROGRAM"))
		})
	}
}

func TestSystemdAcceptsTheDropIn(t *testing.T) {
	t.Parallel()
	testenv.NeedPrograms(t, "systemd-analyze")
	dropIn, err := os.ReadFile(filepath.Join(moduleRoot, "packaging/duet-finisher.conf"))
	require.NoError(t, err)
	unit := filepath.Join(t.TempDir(), "program.service")
	require.NoError(t, os.WriteFile(unit, append([]byte("[Service]\nExecStart=/bin/true\n"), dropIn...), 0o644))
	complaints, err := exec.Command("systemd-analyze", "verify", "--man=no", unit).CombinedOutput()
	require.NoError(t, err, "%s", complaints)
	require.NotContains(t, string(complaints), "program.service")
}
