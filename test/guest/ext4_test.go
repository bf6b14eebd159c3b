//go:build guest && linux

package guest

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/ext4"
	"github.com/duet/duet/internal/testkit/testdisk"
	"github.com/duet/duet/internal/testkit/testnet/guest"
)

// An exchange is a volume that goes from Duet to Linux and back.
type exchange struct {
	blockSize int
	// crash has each side leave its last changes in the journal, and an open file without a name.
	crash bool
	// syncs is how many small appends Duet syncs. Many make it log contents too, with another kind of checksum.
	syncs int
}

var exchanges = []exchange{{1024, false, 1}, {4096, false, 60}, {1024, true, 60}, {4096, true, 1}, {4096, true, 60}}

// record starts with the journal's magic number, which must be escaped in the log.
var record = append([]byte{0xc0, 0x3b, 0x39, 0x98}, testdisk.Bytes(1, 2044)...)

// Each side writes a tree of its own, and adds to the other's hashed directory.
var duetTree, linuxTree, addedTree = testdisk.Tree(1, 120), testdisk.Tree(2, 120), testdisk.Tree(3, 0)

func TestExt4GoesToLinuxAndBack(t *testing.T) {
	if guest.Inside() {
		for i, e := range exchanges {
			e.inLinux(t, fmt.Sprintf("/dev/nvme0n%d", i+1))
		}
		return
	}
	const slot guest.Slot = 1
	machine := guest.Machine{Modules: []string{"nvme", "crc32c_generic", "ext4"}, Devices: guest.NVMe(slot)}
	var images []string
	for i, e := range exchanges {
		image, id := e.fromDuet(t), fmt.Sprint("volume", i)
		images = append(images, image)
		machine.Devices = append(append(machine.Devices, guest.Image(id, image)...), guest.Namespace(slot, i+1, id, 512)...)
	}
	guest.Run(t, machine)
	for i, e := range exchanges {
		e.backInDuet(t, images[i])
	}
}

func (e exchange) fromDuet(t *testing.T) (image string) {
	image = testdisk.Format(t, 64<<20, e.blockSize)
	testdisk.With(t, image, func(fsys *ext4.FS) {
		testdisk.Write(t, fsys, "duet", duetTree)
		log, err := fsys.Create("log")
		require.NoError(t, err)
		for range e.syncs {
			_, err := log.Write(record)
			require.NoError(t, errors.Join(err, log.SyncData()))
		}
		if !e.crash {
			return
		}
		orphan, err := fsys.Create("orphan")
		require.NoError(t, err)
		_, err = orphan.Write(make([]byte, 100_000))
		require.NoError(t, errors.Join(err, fsys.Remove("orphan"), fsys.Sync()))
		const torn = "a record that is only in the journal"
		if e.syncs > 1 {
			_, err = log.WriteString(torn)
			require.NoError(t, errors.Join(err, log.SyncData()))
		}
		snapshot, err := os.ReadFile(image)
		require.NoError(t, err)
		if e.syncs > 1 { // Linux must drop this last transaction, and keep those before it
			require.Equal(t, 1, bytes.Count(snapshot, []byte(torn)), "%+v", e)
			snapshot[bytes.Index(snapshot, []byte(torn))]++
		}
		image += ".crashed"
		require.NoError(t, os.WriteFile(image, snapshot, 0o600))
	})
	e.requireJournal(t, image)
	if e.crash {
		require.Equal(t, e.syncs > 1, strings.Contains(testdisk.Tool(t, "dumpe2fs", "-h", image), "journal_async_commit"), "%+v", e)
	}
	return image
}

func (e exchange) inLinux(t *testing.T, device string) {
	guest.AwaitFile(t, device)
	dir := t.TempDir()
	require.NoError(t, unix.Mount(device, dir, "ext4", 0, "errors=remount-ro,noinit_itable"))
	defer func() { require.NoError(t, unix.Unmount(dir, 0)) }()
	root, err := os.OpenRoot(dir)
	require.NoError(t, err)
	defer root.Close()
	assert.Equal(t, testdisk.Describe(t, duetTree, "."), testdisk.Describe(t, root.FS(), "duet"), "%+v", e)
	log, err := root.ReadFile("log")
	require.NoError(t, err)
	assert.True(t, bytes.Equal(bytes.Repeat(record, e.syncs), log), "%+v", e)

	testdisk.Write(t, root, "linux", linuxTree)
	testdisk.Write(t, root, "duet/many/added", addedTree)
	if !e.crash {
		return
	}
	orphan, err := root.Create("orphan")
	require.NoError(t, err)
	defer orphan.Close()
	_, err = orphan.Write(make([]byte, 100_000))
	require.NoError(t, errors.Join(err, root.Remove("orphan")))
	// Unlike sync, fsync leaves the metadata in the journal alone.
	require.NoError(t, fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		f, err := root.Open(name)
		if err != nil {
			return err
		}
		return errors.Join(f.Sync(), f.Close())
	}))
	const shutdown, commitFirst = 0x8004587d, 1 // EXT4_IOC_SHUTDOWN, EXT4_GOING_FLAGS_LOGFLUSH
	require.NoError(t, unix.IoctlSetPointerInt(int(orphan.Fd()), shutdown, commitFirst))
}

func (e exchange) backInDuet(t *testing.T, image string) {
	e.requireJournal(t, image)
	testdisk.With(t, image, func(fsys *ext4.FS) {
		assert.Equal(t, testdisk.Describe(t, linuxTree, "."), testdisk.Describe(t, fsys, "linux"), "%+v", e)
		assert.Equal(t, testdisk.Describe(t, addedTree, "."), testdisk.Describe(t, fsys, "duet/many/added"), "%+v", e)
		require.NoError(t, fsys.RemoveAll("linux/many"))
	})
	testdisk.Check(t, image)
}

// requireJournal checks that there is something to replay after a crash, and only then.
func (e exchange) requireJournal(t *testing.T, image string) {
	require.Equal(t, e.crash, strings.Contains(testdisk.Tool(t, "dumpe2fs", "-h", image), "needs_recovery"), "%+v", e)
	require.Equal(t, e.crash, strings.Contains(testdisk.Tool(t, "debugfs", "-c", "-R", "logdump", image), "commit block"), "%+v", e)
}
