//go:build dpdk && linux && cgo

package dpdk

import (
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
)

// runQuietChild runs cmd, a process in which DPDK has yet to start, beside a
// link of this process. DPDK must print nothing there and leave no file.
func runQuietChild(t *testing.T, cmd *exec.Cmd) {
	ours := openIn(t, testrig.Namespace(t), tapDevice, options)
	defer ours.Close()
	runtimeDir := t.TempDir()
	cmd.Env = append(cmd.Environ(), "RUNTIME_DIRECTORY="+runtimeDir)
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	for line := range strings.Lines(string(output)) {
		assert.Regexp(t, `^(=== |--- |PASS|coverage)`, line)
	}
	left, err := os.ReadDir(runtimeDir)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestEALLeavesAffinityAndSignalsAlone(t *testing.T) {
	var allowed unix.CPUSet
	require.NoError(t, unix.SchedGetaffinity(0, &allowed))
	if !testrig.IsChild(t) {
		testenv.NeedPrograms(t, "taskset")
		all := cpuList(&allowed)
		for _, mask := range []string{all, all[strings.LastIndex(all, ",")+1:]} {
			child := testrig.Child(t)
			self, err := os.Executable()
			require.NoError(t, err)
			cmd := exec.Command("taskset", append([]string{"-c", mask, self}, child.Args[1:]...)...)
			cmd.Env = child.Env
			runQuietChild(t, cmd)
		}
		return
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGTERM)
	keepOpen(t, testrig.Namespace(t), tapDevice, options)

	threads, err := filepath.Glob("/proc/self/task/*")
	require.NoError(t, err)
	for _, thread := range threads {
		id, _ := strconv.Atoi(filepath.Base(thread))
		var cpus unix.CPUSet
		if unix.SchedGetaffinity(id, &cpus) == nil { // the thread may have ended
			assert.Equal(t, allowed, cpus)
		}
	}
	require.NoError(t, unix.Kill(os.Getpid(), unix.SIGTERM))
	select {
	case <-signals:
	case <-time.After(patience):
		assert.Fail(t, "SIGTERM did not reach Go")
	}
	var nowhere *link
	assert.Panics(t, func() { _ = nowhere.Info() }, "a fault is still a Go panic")
}

func TestBadEALArgumentsAreAnErrorThatCanBeMended(t *testing.T) {
	if !testrig.IsChild(t) {
		runQuietChild(t, testrig.Child(t))
		return
	}
	ns := testrig.Namespace(t)
	for _, args := range []string{"--no-such-option", "--help", "-m", "--iova-mode=sideways", "--lcores=0@1023"} {
		t.Setenv(argsVariable, args)
		assertExplains(t, openError(ns, tapDevice), args, "correct or unset")
	}
	t.Setenv(argsVariable, "--no-huge -m 16")
	assertExplains(t, openError(ns, memifServer+",mtu=9000"), "cannot allocate memory", "raise -m")
	assert.NoError(t, openError(ns, tapDevice))
}

func TestWarmStartsTheEALAndLeavesTheDevice(t *testing.T) {
	if !testrig.IsChild(t) {
		runQuietChild(t, testrig.Child(t))
		return
	}
	t.Setenv(argsVariable, "--vdev=net_null0")
	Warm(tapDevice)
	require.False(t, eal.tried, "the user's arguments may name a device")
	t.Setenv(argsVariable, "")
	Warm(tapDevice)
	assert.True(t, eal.tried || hugeMiB("/sys", allPages) >= hugeStartMiB, "only huge pages are worth waiting for")
	assert.Empty(t, attached)
	assert.NoError(t, openError(testrig.Namespace(t), tapDevice))
}
