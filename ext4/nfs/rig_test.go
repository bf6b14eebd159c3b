package nfs

import (
	"context"
	"net"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/ext4"
	"github.com/duet/duet/internal/testkit/testdisk"
	v3 "github.com/duet/duet/internal/testkit/testdisk/nfsclient"
)

// The statuses, as RFC 1813 numbers them.
const (
	errPerm, errNoEnt, errIO, errAccess, errExist, errNotDir, errIsDir, errInval = 1, 2, 5, 13, 17, 20, 21, 22
	errFBig, errNoSpace, errROFS, errNameTooLong, errNotEmpty, errStale          = 27, 28, 30, 63, 66, 70
	errBadHandle, errNotSync, errTooSmall, errBadType                            = 10001, 10002, 10005, 10007
)

var noSettings = v3.Args{false, false, false, false, 0, 0}

// A rig is an export, with a client who is root.
type rig struct {
	*v3.Client
	fsys *ext4.FS
	addr net.Addr
	root []byte
	stop func()
}

func listen(t testing.TB) net.Listener {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return ln
}

func open(t testing.TB, dev ext4.Device) *ext4.FS {
	fsys, err := ext4.Config{Volatile: true}.Open(dev)
	require.NoError(t, err)
	t.Cleanup(func() { _ = fsys.Close() })
	return fsys
}

func emptyDisk() *testdisk.Memory { return testdisk.NewMemory(testdisk.Empty()) }

func serve(t testing.TB, config Config, ln net.Listener, fsys *ext4.FS) (stop func() error) {
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() { ended <- config.Serve(ctx, ln, fsys) }()
	stop = sync.OnceValue(func() error {
		cancel()
		return <-ended
	})
	t.Cleanup(func() { _ = stop() })
	return stop
}

func dial(t testing.TB, addr net.Addr, uid int) *v3.Client {
	conn, err := net.Dial(addr.Network(), addr.String())
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return &v3.Client{T: t, Conn: conn, UID: uid}
}

func export(t testing.TB, config Config, fsys *ext4.FS) *rig {
	ln := listen(t)
	config.Insecure = true // so that the tests need no root
	stop := serve(t, config, ln, fsys)
	r := &rig{Client: dial(t, ln.Addr(), 0), fsys: fsys, addr: ln.Addr(), stop: func() { assert.NoError(t, stop()) }}
	r.root = r.Root()
	return r
}

func newRig(t testing.TB) *rig { return export(t, Config{}, open(t, emptyDisk())) }

func (r *rig) as(uid int) *v3.Client { return dial(r.T, r.addr, uid) }

func (r *rig) create(dir []byte, name string, mode int) []byte {
	return r.Make(v3.Create, dir, name, guarded, v3.Mode(mode))
}

func (r *rig) attr(file []byte) v3.Attr { return r.OK(v3.Getattr, file).Attr() }
