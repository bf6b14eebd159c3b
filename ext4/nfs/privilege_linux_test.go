package nfs

import (
	"net"
	"os"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	v3 "github.com/duet/duet/internal/testkit/testdisk/nfsclient"
	"github.com/duet/duet/internal/testkit/testenv"
)

func assertDenied(t *testing.T, c *v3.Client, program, procedure int, args ...any) {
	t.Helper()
	const reply, denied, authError, tooWeak = 1, 1, 1, 5
	c.Send(c.Record(program, 3, procedure, args...))
	assert.Equal(t, v3.Args{c.XID, reply, denied, authError, tooWeak}.Encode(), c.Receive().Rest)
}

func TestOnlyAReservedPortMayNameAUser(t *testing.T) {
	fsys := open(t, emptyDisk())
	from := func(config Config, address string) *v3.Client {
		ln := listen(t)
		serve(t, config, disguised{ln, address}, fsys)
		return dial(t, ln.Addr(), 0)
	}
	root := from(Config{}, "127.0.0.1:1023").Root()
	for _, address := range []string{"127.0.0.1:1024", "[::1]:40000", "127.0.0.1:0"} {
		c := from(Config{}, address)
		assertDenied(t, c, v3.Mount, 1, "/")
		for procedure := v3.Getattr; procedure <= v3.Commit; procedure++ {
			assertDenied(t, c, v3.NFS, procedure, root, "file", guarded, v3.Mode(0o644))
		}
		// What rpcinfo and showmount ask needs no privilege.
		const export = 5
		assert.Empty(t, c.Call(v3.NFS, 3, v3.Null).Rest)
		assert.NotEmpty(t, c.Call(v3.Mount, 3, export).Rest)
		assert.NotZero(t, c.Call(v3.Portmap, 2, 3, v3.NFS, 3, protocolTCP, 0).Int())
	}
	_, err := fsys.Stat("file")
	require.ErrorIs(t, err, os.ErrNotExist)
	from(Config{Insecure: true}, "127.0.0.1:40000").Make(v3.Create, root, "file", guarded, v3.Mode(0o644))
}

func TestAnotherUserOnAUnixSocketMayNotNameAUser(t *testing.T) {
	testenv.NeedRoot(t)
	t.Chdir(t.TempDir()) // a socket's path must be short
	ln, err := net.Listen("unix", "socket")
	require.NoError(t, err)
	require.NoError(t, os.Chmod(".", 0o755))
	require.NoError(t, os.Chmod("socket", 0o666))
	serve(t, Config{}, ln, open(t, emptyDisk()))

	runtime.LockOSThread() // only this thread changes its user
	defer runtime.UnlockOSThread()
	_, _, errno := syscall.RawSyscall(syscall.SYS_SETRESUID, 0, nobody, 0)
	require.Zero(t, errno)
	defer func() { _, _, _ = syscall.RawSyscall(syscall.SYS_SETRESUID, 0, 0, 0) }()
	assertDenied(t, dial(t, ln.Addr(), 0), v3.Mount, 1, "/")
}
