package nfs

import (
	"io/fs"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testdisk"
	v3 "github.com/duet/duet/internal/testkit/testdisk/nfsclient"
)

func TestAPowerCutAfterAReplyLosesNothing(t *testing.T) {
	disk := emptyDisk()
	r := export(t, Config{}, open(t, disk))
	var dir, file []byte
	for i, step := range []func(){
		func() { dir = r.Make(v3.Mkdir, r.root, "dir", noSettings) },
		func() { file = r.Make(v3.Create, dir, "file", exclusive, uint64(1)) },
		func() { r.Write(file, 0, fileSync, []byte("stable")) },
		func() { r.Write(file, 5000, unstable, []byte("committed")); r.Commit(file) },
		func() { r.Write(file, 0, unstable, []byte("over")); r.Commit(file) },
		func() { r.OK(v3.Setattr, file, true, 0o640, false, false, true, uint64(3), 0, 0, false) },
		func() { r.Make(v3.Symlink, dir, "link", noSettings, "file") },
		func() { r.Make(v3.Mknod, dir, "pipe", 7, noSettings) },
		func() { r.OK(v3.Link, file, r.root, "second") },
		func() { r.OK(v3.Rename, dir, "link", r.root, "moved") },
		func() { r.OK(v3.Remove, dir, "file") },
		func() { r.OK(v3.Remove, dir, "pipe") },
		func() { r.OK(v3.Rmdir, r.root, "dir") },
	} {
		step()
		survivor := open(t, testdisk.NewMemory(disk.Durable()))
		require.Equal(t, testdisk.Describe(t, r.fsys, "."), testdisk.Describe(t, survivor, "."), "step %d", i)
	}
	r.Write(file, 0, dataSync, []byte("data alone"))
	data, err := fs.ReadFile(open(t, testdisk.NewMemory(disk.Durable())), "second")
	require.NoError(t, err)
	assert.Equal(t, "data alone", string(data))
}

func TestARestartKeepsHandlesAndChangesTheVerifier(t *testing.T) {
	disk := emptyDisk()
	first := export(t, Config{}, open(t, disk))
	file := first.create(first.root, "file", 0o644)
	verifier := first.Write(file, 0, unstable, []byte("kept"))
	first.stop() // which syncs

	second := export(t, Config{}, open(t, testdisk.NewMemory(disk.Durable())))
	assert.Equal(t, first.root, second.root)
	data, _ := second.Read(file, 0, 100)
	assert.Equal(t, "kept", string(data))
	assert.NotEqual(t, verifier, second.Commit(file))
	assert.Equal(t, second.Write(file, 0, unstable, data), second.Commit(file))
}

func TestAFailedFlushIsAnError(t *testing.T) {
	var broken atomic.Bool
	disk := emptyDisk()
	disk.BeforeSync = func() error { return map[bool]error{true: syscall.EIO}[broken.Load()] }
	r := export(t, Config{}, open(t, disk))
	file := r.create(r.root, "file", 0o644)
	broken.Store(true) // before the write, which the periodic commit might flush
	r.Write(file, 0, unstable, []byte("x"))
	for range 2 { // trying again does not make it durable
		assert.Equal(t, errIO, r.Status(v3.Commit, file, uint64(0), 0))
	}
}
