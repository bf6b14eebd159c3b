package main

import (
	"bytes"
	"encoding/binary"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testdisk"
	"github.com/duet/duet/internal/testkit/testenv"
)

// An interlude is an empty reader that runs when a copy gets to it.
type interlude func()

func (f interlude) Read([]byte) (int, error) {
	f()
	return 0, io.EOF
}

// qcow2BackEnd converts an image, and returns a function that starts to serve it by vhost-user.
func qcow2BackEnd(t *testing.T, raw string) (socket, qcow2 string, start func() (kill func())) {
	testenv.NeedPrograms(t, "qemu-img", "qemu-storage-daemon")
	dir, err := os.MkdirTemp("", "vhost") //nolint:usetesting // a socket's path must be short
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	socket, qcow2 = filepath.Join(dir, "socket"), filepath.Join(dir, "disk.qcow2")
	pidFile := filepath.Join(dir, "pid")
	testdisk.Tool(t, "qemu-img", "convert", "-O", "qcow2", raw, qcow2)
	return socket, qcow2, func() (kill func()) {
		_ = os.Remove(pidFile) // the daemon writes it once it listens
		daemon := exec.CommandContext(t.Context(), "qemu-storage-daemon", "--pidfile", pidFile,
			"--blockdev", "driver=qcow2,node-name=disk,file.driver=file,file.filename="+qcow2,
			"--export", "type=vhost-user-blk,id=e,node-name=disk,writable=on,addr.type=unix,addr.path="+socket)
		assert.NoError(t, daemon.Start())
		assert.Eventually(t, func() bool { _, err := os.Stat(pidFile); return err == nil }, time.Minute, 5*time.Millisecond)
		return func() {
			_ = daemon.Process.Kill()
			_ = daemon.Wait()
		}
	}
}

func TestDiskPutOutlivesAKilledQcow2BackEnd(t *testing.T) {
	raw := testdisk.Format(t, 64<<20, 4096)
	socket, qcow2, start := qcow2BackEnd(t, raw)
	kill, want := start(), testdisk.Bytes(1, 16<<20)
	restart := interlude(func() {
		kill()
		kill = start()
	})
	_, err := runDisk(io.MultiReader(bytes.NewReader(want[:13<<20]), restart, bytes.NewReader(want[13<<20:])), "put", "vhost-user:"+socket, "file")
	kill()
	require.NoError(t, err)

	testdisk.Tool(t, "qemu-img", "convert", "-O", "raw", qcow2, raw)
	assert.True(t, string(want) == mustDisk(t, "", "get", raw, "file"))
	testdisk.Check(t, raw)
}

// setACL gives a file a list in which user 1000 may do anything, and its group and others nothing.
func setACL(t *testing.T, image, name, attribute string) {
	const version, noID = 2, 0xffffffff
	list := binary.LittleEndian.AppendUint32(nil, version)
	for _, e := range [][3]uint32{{0x01, 7, noID}, {0x02, 7, 1000}, {0x04, 0, noID}, {0x10, 7, noID}, {0x20, 0, noID}} {
		list = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(list, e[0]|e[1]<<16), e[2])
	}
	value := filepath.Join(t.TempDir(), "acl")
	require.NoError(t, os.WriteFile(value, list, 0o600))
	testdisk.Tool(t, "debugfs", "-w", "-R", "ea_set -f "+value+" "+name+" "+attribute, image)
}

func TestDiskPutDoesNotWidenAnAccessControlList(t *testing.T) {
	image := testdisk.Format(t, 8<<20, 4096)
	attributes := func(name string) string {
		_, list, _ := strings.Cut(testdisk.Tool(t, "debugfs", "-R", "ea_list "+name, image), "Extended attributes:")
		return list
	}
	mustDisk(t, "old", "put", image, "dir/listed")
	mustDisk(t, "old", "put", image, "dir/plain")
	setACL(t, image, "dir/listed", "system.posix_acl_access")
	testdisk.Tool(t, "debugfs", "-w", "-R", "set_inode_field dir/listed mode 0100770", image)
	setACL(t, image, "dir", "system.posix_acl_default")
	before := attributes("dir/listed")
	require.Contains(t, before, "posix_acl_access")

	for _, name := range []string{"dir/listed", "dir/plain", "dir/new"} {
		mustDisk(t, "new", "put", image, name)
	}
	assert.Equal(t, before, attributes("dir/listed"))
	assert.Empty(t, attributes("dir/plain"), "a file that is replaced does not inherit the default list")
	assert.Contains(t, attributes("dir/new"), "posix_acl_access")
	assert.Regexp(t, `^-rwxrwx--- .* listed\n-rw-rw---- .* new\n-rw-r--r-- .* plain\n$`, mustDisk(t, "", "ls", image, "dir"))
	testdisk.Check(t, image)
}
