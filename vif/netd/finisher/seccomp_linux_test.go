//go:build amd64 || arm64

package finisher

import (
	"os"
	"os/exec"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// The filter cannot be taken off again, so the test runs in a process of its own.
func TestFilterLeavesOnlyWhatAFinisherNeeds(t *testing.T) {
	const inChild = "DUET_TEST_FILTERED"
	if os.Getenv(inChild) == "" {
		cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), inChild+"=1")
		output, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", output)
		return
	}
	runtime.LockOSThread()
	require.NoError(t, unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
	parent := os.Getppid()
	require.NoError(t, filterSystemCalls())

	_, err := os.Open(os.Args[0])
	assert.ErrorIs(t, err, unix.ENOSYS)
	_, err = unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	assert.ErrorIs(t, err, unix.ENOSYS)
	assert.ErrorIs(t, unix.Tgkill(parent, parent, 0), unix.ENOSYS)
	_, err = unix.FcntlInt(0, unix.F_GETOWN, 0)
	assert.ErrorIs(t, err, unix.ENOSYS)
	_, err = os.StartProcess(os.Args[0], nil, new(os.ProcAttr))
	assert.ErrorIs(t, err, unix.ENOSYS)

	memory, err := unix.MemfdCreate("test", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	assert.NoError(t, err)
	assert.NoError(t, unix.Ftruncate(memory, 1<<20))
	var started, ended sync.WaitGroup
	started.Add(8)
	for range 8 { // each needs a thread of its own
		ended.Go(func() {
			runtime.LockOSThread()
			started.Done()
			started.Wait()
			runtime.GC()
		})
	}
	ended.Wait()
	if !t.Failed() {
		unix.Exit(0) // before a build with coverage tries to write its files
	}
}
