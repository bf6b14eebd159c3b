package inspect

import (
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testenv"
)

// dialAs changes the user of one thread, which ends with its goroutine.
func dialAs(uid uintptr, path string) (c *net.UnixConn, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		if _, _, errno := syscall.RawSyscall(syscall.SYS_SETRESUID, 0, uid, 0); errno != 0 {
			err = os.NewSyscallError("setresuid", errno)
			return
		}
		c, err = net.DialUnix("unix", nil, &net.UnixAddr{Name: path})
		_, _, _ = syscall.RawSyscall(syscall.SYS_SETRESUID, 0, 0, 0)
	}()
	<-done
	return c, err
}

func TestAFolderMayHaveALongPath(t *testing.T) {
	dir := filepath.Join(t.TempDir(), strings.Repeat("x", 200))
	serve(t, dir, "web")
	_, err := Choose(t.Context(), dir, "web")
	assert.NoError(t, err)
}

func TestAnotherUserIsRefusedWhateverTheMode(t *testing.T) {
	testenv.NeedRoot(t)
	const nobody = 65534
	s := serve(t, newDir(t), "web")
	_, err := dialAs(nobody, s.path)
	require.ErrorIs(t, err, syscall.EACCES)

	require.NoError(t, os.Chmod(s.path, 0o666))
	c, err := dialAs(nobody, s.path)
	require.NoError(t, err)
	defer c.Close()
	_, _, err = (&messageConn{UnixConn: c}).reply(maxReport)
	assert.ErrorContains(t, err, "run as the program's user or as root")
}
