//go:build guest && linux

package guest

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/ext4"
	"github.com/duet/duet/internal/testkit/testdisk"
	"github.com/duet/duet/internal/testkit/testnet/guest"
)

const exportedDevice = "/dev/nvme0n1"

var nfsTree, killedCopy = testdisk.Tree(4, 40), testdisk.Bytes(4, 4<<20)

func TestNFSServesLinuxsClient(t *testing.T) {
	if guest.Inside() {
		useNFS(t)
		return
	}
	duet, image := filepath.Join(t.TempDir(), "duet"), testdisk.Format(t, 64<<20, 4096)
	output, err := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s", "-o", duet, "../../cmd/duet").CombinedOutput()
	require.NoError(t, err, "%s", output)
	guest.Run(t, guest.Machine{
		Modules: []string{"nvme", "nfsv3"}, Files: map[string]string{"/bin/duet": duet, "/bin/sh": "/bin/sh"},
		Devices: append(guest.Image("volume", image), guest.NVMe(1, "drive=volume")...),
	})
	testdisk.Check(t, image)
	testdisk.With(t, image, func(fsys *ext4.FS) {
		assert.Equal(t, testdisk.Describe(t, nfsTree, "."), testdisk.Describe(t, fsys, "tree"))
		stored, err := fsys.ReadFile("copy")
		require.NoError(t, err)
		assert.True(t, bytes.Equal(killedCopy, stored))
	})
}

// prepareExport forks at once, and runs the export when asked. A fork while a file
// of the mount is open would flush that file, and wait for the server that it is to start.
func prepareExport(t *testing.T) (start func() *exec.Cmd) {
	cmd := exec.CommandContext(t.Context(), "sh", "-c", "read go; exec duet disk export file:"+exportedDevice)
	signal, err := cmd.StdinPipe()
	require.NoError(t, err)
	messages, err := cmd.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	return func() *exec.Cmd {
		require.NoError(t, signal.Close())
		for lines := bufio.NewReader(io.TeeReader(messages, os.Stdout)); ; {
			line, err := lines.ReadString('\n')
			require.NoError(t, err)
			if strings.Contains(line, "ready address=") {
				go func() { _, _ = lines.WriteTo(io.Discard) }()
				return cmd
			}
		}
	}
}

// mounted names no port, so the kernel asks the portmapper. Each mount starts with an empty cache.
func mounted(t *testing.T, use func(*os.Root)) {
	dir := t.TempDir()
	require.NoError(t, unix.Mount("127.0.0.1:/", dir, "nfs", 0, "vers=3,addr=127.0.0.1,proto=tcp,mountproto=tcp,nolock"))
	defer func() { require.NoError(t, unix.Unmount(dir, 0)) }()
	root, err := os.OpenRoot(dir)
	require.NoError(t, err)
	defer root.Close()
	use(root)
}

func useNFS(t *testing.T) {
	useDir(t)
	loopback, err := netlink.LinkByName("lo")
	require.NoError(t, err)
	require.NoError(t, netlink.LinkSetUp(loopback))
	guest.AwaitFile(t, exportedDevice)
	export, restart := prepareExport(t)(), prepareExport(t)

	mounted(t, func(root *os.Root) {
		mounts, err := os.ReadFile("/proc/mounts")
		require.NoError(t, err)
		assert.Contains(t, string(mounts), "rsize=1048576,wsize=1048576")
		testdisk.Write(t, root, "new", nfsTree)
		require.NoError(t, errors.Join(root.Rename("new", "tree"), root.Link("tree/a/1", "link"), root.Remove("link")))

		// The middle is written but not committed, so the client must see the new verifier and send it again.
		f, err := root.OpenFile("copy", os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
		require.NoError(t, err)
		defer f.Close()
		write := func(data []byte) {
			_, err := f.Write(data)
			require.NoError(t, err)
		}
		write(killedCopy[:1<<20])
		require.NoError(t, f.Sync())
		write(killedCopy[1<<20 : 3<<20])
		require.NoError(t, unix.SyncFileRange(int(f.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE|unix.SYNC_FILE_RANGE_WAIT_AFTER))
		require.NoError(t, export.Process.Kill())
		_ = export.Wait()
		export = restart()
		write(killedCopy[3<<20:])
		require.NoError(t, f.Close())
	})
	mounted(t, func(root *os.Root) {
		assert.Equal(t, testdisk.Describe(t, nfsTree, "."), testdisk.Describe(t, root.FS(), "tree"))
		returned, err := root.ReadFile("copy")
		require.NoError(t, err)
		assert.True(t, bytes.Equal(killedCopy, returned))
	})
	require.NoError(t, export.Process.Signal(syscall.SIGTERM))
	require.NoError(t, export.Wait())
}
