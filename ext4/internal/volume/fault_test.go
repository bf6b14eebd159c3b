package volume

import (
	"errors"
	"fmt"
	"io/fs"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/ext4/internal/directory"
	"github.com/duet/duet/ext4/internal/e2fs"
	"github.com/duet/duet/ext4/internal/layout"
	"github.com/duet/duet/internal/testkit/faultdisk"
)

func patch(t testing.TB, d *faultdisk.Disk, off int64, change func(*byte)) {
	sector, at := make([]byte, faultdisk.SectorSize), off%faultdisk.SectorSize
	_, err := d.ReadAt(sector, off-at)
	require.NoError(t, err)
	change(&sector[at])
	_, err = d.WriteAt(sector, off-at)
	require.NoError(t, err)
}

func flip(t testing.TB, d *faultdisk.Disk, off int64) { patch(t, d, off, func(b *byte) { *b ^= 1 }) }

// populated is a volume with every kind of metadata in it.
func populated(t testing.TB, r recipe) fixture {
	f := fresh(t, r)
	file, dir := f.create("file", nil), f.make(f.Root(), "dir", fs.ModeDir|0o755)
	f.scatter(file, 90)
	for i := range 12 {
		f.link(file, dir, longName(100+i))
	}
	f.make(f.make(dir, "sub", fs.ModeDir), "leaf", 0)
	for name, target := range map[string]string{"short": "file", "long": longName(60)} {
		_, err := f.Make(f.Root(), name, Template{Mode: fs.ModeSymlink, Target: target})
		require.NoError(t, err)
	}
	return f
}

// exercise reads and changes everything, whatever the errors, and returns them.
func exercise(v *Volume) error {
	var errs []error
	note := func(err error) { errs = append(errs, err) }
	page, budget, seen := make([]byte, 3*kib), 60, map[Node]bool{}
	var walk func(dir Node)
	walk = func(dir Node) {
		var names []string
		note(v.ReadDir(dir, directory.DotDotCookie, func(e Entry) bool {
			names = append(names, e.Name)
			return len(names) < 30
		}))
		for i, mode := range []fs.FileMode{0, fs.ModeDir, 0} {
			_, err := v.Make(dir, longName(237+i), Template{Mode: mode})
			note(err)
		}
		for _, name := range names {
			a, err := v.Lookup(dir, name)
			if budget--; err != nil || budget < 0 {
				note(err)
				continue
			}
			switch {
			case a.Mode.IsDir():
				walk(a.Node)
				note(v.Rename(dir, name, v.Root(), name+"-moved"))
				_ = v.Rmdir(v.Root(), name+"-moved") // not empty, unless damaged
				continue
			case a.Mode.IsRegular() && !seen[a.Node]:
				seen[a.Node] = true
				_, _ = v.ReadAt(a.Node, page, a.Size/2)
				_, err = v.WriteAt(a.Node, page, a.Size/3)
				note(err)
				_, err = v.Change(a.Node, Change{Size: new(a.Size - a.Size/5)})
			case a.Mode&fs.ModeSymlink != 0:
				_, err = v.Readlink(a.Node)
			}
			note(err)
			note(v.Unlink(dir, name))
		}
	}
	walk(v.Root())
	return errors.Join(append(errs, v.Sync(), v.Close())...)
}

// forbidWritesAfterFault fails the test if a volume writes once it knows better, other than to mark the damage.
func forbidWritesAfterFault(t testing.TB, v *Volume, d *faultdisk.Disk) {
	d.SetHook(func(op faultdisk.Op, off int64, size int) error {
		if op == faultdisk.Write && (v.readOnly != nil || errors.Is(v.disk.Fault(), ErrDamaged) && !isSuperblock(d, off, size)) {
			t.Error("a write on top of damage")
		}
		return nil
	})
}

// isSuperblock reports that a write on a volume with blocks of 1 KiB is to its superblock, or to the journal's.
func isSuperblock(d *faultdisk.Disk, off int64, size int) bool {
	old := make([]byte, kib)
	_, _ = d.Clone().ReadAt(old, off)
	return size == kib && (off == layout.SuperOffset || string(old[:8]) == journalMagic+"\x00\x00\x00\x04")
}

func TestChecksumsCatchDamage(t *testing.T) {
	f := populated(t, small1K)
	file, dir := f.at("file").Node, f.at("dir").Node
	f.mu.Lock()
	in, err := f.load(file)
	require.NoError(t, err)
	inodeBlock, offset := f.inodes.Locate(f.geo.InodePlace(file.Ino))
	places := map[string]int64{
		"superblock": layout.SuperOffset + 0x78, "descriptor": f.geo.Bytes(f.geo.DescriptorBlock(0)) + 0x10,
		"block bitmap": f.geo.Bytes(f.alloc.Group(0).BlockBitmap()) + 100, "inode bitmap": f.geo.Bytes(f.alloc.Group(0).InodeBitmap()) + 10,
		"inode": f.geo.Bytes(inodeBlock) + int64(offset) + 2, "extent block": f.geo.Bytes(layout.TreeNode(in.Map()).Child(0)) + 20,
	}
	f.mu.Unlock()
	places["index root"], places["leaf"] = f.geo.Bytes(f.mapping(dir, 0).Start)+40, f.geo.Bytes(f.mapping(dir, 1).Start)+12
	require.NoError(t, f.Close())
	require.NoError(t, exercise(mount(t, f.dev.Clone(), Options{}).Volume))

	for what, off := range places {
		d := f.dev.Clone()
		flip(t, d, off)
		requireDamageFound(t, d, what)
	}
}

func requireDamageFound(t *testing.T, d *faultdisk.Disk, what string) {
	v, err := openWithoutTimer(d, Options{})
	if err == nil {
		forbidWritesAfterFault(t, v, d)
		require.Error(t, exercise(v), what)
		err = v.ReadOnlyReason()
	}
	require.ErrorIs(t, err, ErrDamaged, what)
	if !errors.Is(err, errSuperChecksum) {
		requireMarked(t, d.Crash(1), what)
	}
}

// requireMarked requires that the next opener does not write, and that e2fsck -p checks the volume.
func requireMarked(t *testing.T, d *faultdisk.Disk, what string) {
	require.ErrorIs(t, whyUnwritable(d), ErrDamaged, what)
	require.Zero(t, d.Counts().Writes, what)
	output, _ := e2fs.Save(t, d).Run("e2fsck", "-p")
	require.NotContains(t, output, ": clean,", what)
}

func TestDamageIsMarkedEvenIfTheJournalHoldsAnOlderSuperblock(t *testing.T) {
	f := fresh(t, small1K)
	f.make(f.Root(), "dir", fs.ModeDir)
	require.NoError(t, f.Close())
	f = mount(t, e2fs.Save(t, f.dev).Edit("zap_block -f dir 0").Load(), Options{})
	require.NoError(t, f.Hold(f.create("held", nil)))
	require.NoError(t, f.Unlink(f.Root(), "held")) // the list of orphans starts in the superblock
	require.NoError(t, f.Sync())

	for _, options := range []Options{{ReadOnly: true}, {}} {
		before := f.dev.Counts().Writes
		finder := f
		if options.ReadOnly {
			finder = mount(t, f.dev, options)
		}
		a, err := finder.Lookup(finder.Root(), "dir")
		require.ErrorIs(t, err, ErrDamaged, a)
		require.Equal(t, options.ReadOnly, before == f.dev.Counts().Writes)
	}
	requireMarked(t, f.dev.Crash(1), "")
	output, _ := e2fs.Save(t, f.dev).Run("e2fsck", "-p")
	require.Contains(t, output, "contains a file system with errors")
	mount(t, e2fs.Save(t, f.dev).Follow(f.ReadOnlyReason()).Load(), Options{}).create("new", nil)
}

func TestDamageWithRightChecksums(t *testing.T) {
	f := fresh(t, small1K)
	start, table := f.mapping(f.create("file", noise(1, 5*kib)), 0).Start, f.alloc.Group(0).InodeTable()
	f.make(f.make(f.Root(), "dir", fs.ModeDir), "sub", fs.ModeDir)
	require.NoError(t, f.Close())
	for what, request := range map[string]string{
		"an extent in an inode table": fmt.Sprint("sif file block[5] ", table),
		"an extent past the end":      "sif file block[5] 999999",
		"a used block that is free":   fmt.Sprint("freeb ", start),
		"a named inode that is free":  "freei file",
		"a loop of directories":       "link dir dir/sub/loop",
		"a huge directory":            "sif dir size 0x10000000000",
		"the root as an orphan":       "ssv last_orphan 2",
		"a loop of orphans":           "ssv last_orphan 12\nsif <12> dtime @12",
	} {
		d := e2fs.Save(t, f.dev).Edit(request).Load()
		requireDamageFound(t, d, what)
	}
}

func TestDeviceErrorStopsWritingAndLeavesASoundVolume(t *testing.T) {
	f := populated(t, small1K)
	require.NoError(t, f.Sync())
	errDrive := errors.New("the drive failed")
	for nth := int64(1); ; nth += 1 + nth/10 {
		d := f.dev.Clone()
		var calls atomic.Int64
		d.SetHook(func(faultdisk.Op, int64, int) error {
			if calls.Add(1) == nth {
				return errDrive
			}
			return nil
		})
		v, err := openWithoutTimer(d, Options{})
		if err == nil {
			err = exercise(v)
		}
		if calls.Load() < nth {
			require.NoError(t, err)
			return
		}
		require.ErrorIs(t, err, errDrive, "call %d", nth)
		after := mount(t, d.Crash(uint64(nth)), Options{})
		after.tree()
		if nth%3 == 0 {
			after.finish()
		}
	}
}

func TestAfterAFailedSyncReadsGoOnAndWritesDoNot(t *testing.T) {
	f := fresh(t, small1K)
	n := f.create("file", noise(1, 5000))
	f.dev.SetHook(func(op faultdisk.Op, _ int64, _ int) error {
		if op == faultdisk.Flush {
			return syscall.EIO
		}
		return nil
	})
	require.ErrorIs(t, f.SyncNode(n), syscall.EIO)
	f.dev.SetHook(nil)
	require.ErrorIs(t, f.SyncData(n), syscall.EIO, "a second sync must not claim success")
	require.ErrorIs(t, f.Unlink(f.Root(), "file"), syscall.EROFS)
	f.holds(n, noise(1, 5000))
	require.ErrorIs(t, f.Close(), syscall.EIO)
}
