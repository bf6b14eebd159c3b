package nvmetest

import (
	"fmt"
	"os"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testkit/testenv"
)

// SmallDir returns a folder that holds only size bytes. It is a tmpfs that is
// mounted nowhere, so it cannot outlive the test.
func SmallDir(t *testing.T, size int) string {
	t.Helper()
	testenv.NeedRoot(t)
	setup, err := unix.Fsopen("tmpfs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		testenv.Missing(t, "cannot make a tmpfs: "+err.Error())
	}
	defer func() { _ = unix.Close(setup) }()
	require.NoError(t, unix.FsconfigSetString(setup, "size", strconv.Itoa(size)))
	require.NoError(t, unix.FsconfigCreate(setup))
	root, err := unix.Fsmount(setup, unix.FSMOUNT_CLOEXEC, 0)
	require.NoError(t, err)
	t.Cleanup(func() { _ = unix.Close(root) })
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), root)
}
