package tcp_test

import (
	"errors"
	"os"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/nvme"
)

func TestTargetTellsDuetFromTheKernel(t *testing.T) {
	testenv.NeedRoot(t)
	const kernelNQN = "nqn.2014-08.org.nvmexpress:uuid:11111111-2222-4333-8444-555555555555"
	// The thread gets an /etc of its own, and ends with the test.
	runtime.LockOSThread()
	require.NoError(t, unix.Unshare(unix.CLONE_NEWNS))
	require.NoError(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	require.NoError(t, unix.Mount("tmpfs", "/etc", "tmpfs", 0, ""))
	require.NoError(t, errors.Join(os.Mkdir("/etc/nvme", 0o755), os.WriteFile("/etc/nvme/hostnqn", []byte(kernelNQN+"\n"), 0o600)))

	forKernel := newTarget(t, profile{onlyHost: kernelNQN})
	assert.ErrorContains(t, openError(t, forKernel.url()), "does not admit the host "+nvme.DefaultHostNQN())
	forKernel.open("hostnqn=" + kernelNQN)
	newTarget(t, profile{onlyHost: nvme.DefaultHostNQN()}).open("")
}
