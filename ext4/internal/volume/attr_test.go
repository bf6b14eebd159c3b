package volume

import (
	"fmt"
	"io/fs"
	"math"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/ext4/internal/e2fs"
	"github.com/duet/duet/ext4/internal/layout"
)

func TestAttributesAreThoseThatDebugfsSees(t *testing.T) {
	f := fresh(t, small1K)
	when := time.Date(2200, 1, 2, 3, 4, 5, 678, time.UTC).Local()
	want := map[string][]string{
		"small": {"character special", "number: 01:03"}, "large": {"block special", "number: 4095:1048575"},
		"fifo": {"FIFO"}, "socket": {"socket"},
		"file": {"Mode:  07751", "User: 70000", "Group: 80000", "Thu Jan  2 03:04:05 2200", ":00000a9a"},
	}
	for name, template := range map[string]Template{
		"small": {Mode: fs.ModeDevice | fs.ModeCharDevice, Major: 1, Minor: 3},
		"large": {Mode: fs.ModeDevice, Major: layout.MaxMajor, Minor: layout.MaxMinor},
		"fifo":  {Mode: fs.ModeNamedPipe}, "socket": {Mode: fs.ModeSocket},
		"file": {Mode: fs.ModeSetuid | fs.ModeSetgid | fs.ModeSticky | 0o751, UID: 70000, GID: 80000},
	} {
		a, err := f.Make(f.Root(), name, template)
		require.NoError(t, err)
		require.Equal(t, template, Template{Mode: a.Mode, UID: a.UID, GID: a.GID, Major: a.Major, Minor: a.Minor})
	}
	for set, got := range map[time.Time]time.Time{
		time.Unix(-5, 1): time.Unix(-5, 1), time.Unix(1<<31, 2): time.Unix(1<<31, 2),
		time.Unix(-1<<40, 3): time.Unix(math.MinInt32, 0), time.Unix(1<<40, 4): time.Unix(3<<32+math.MaxInt32, 0),
	} {
		a, err := f.Change(f.at("file").Node, Change{Atime: &set, Mtime: &when})
		require.NoError(t, err)
		require.Equal(t, got, a.Atime)
		require.Equal(t, when, a.Mtime)
	}
	f.finish()
	image := e2fs.Save(t, f.dev)
	for name, parts := range want {
		stat := string(image.Ask("stat " + name))
		for _, part := range parts {
			require.Contains(t, stat, part)
		}
	}
}

func TestExtendedAttributesAreKeptAndReleased(t *testing.T) {
	long := strings.Repeat("v", 500)
	f := fresh(t, small1K)
	empty := f.Usage()
	first, second := f.create("first", nil), f.create("second", nil)
	require.NoError(t, f.Close())
	f = mount(t, e2fs.Save(t, f.dev).Edit("ea_set first user.short inside", "ea_set first user.long "+long).Load(), Options{})

	// Share the block, as Linux does when two files have the same attributes.
	f.mu.Lock()
	in, err := f.load(first)
	require.NoError(t, err)
	block := f.geo.XattrBlock(in.Inode)
	f.mu.Unlock()
	image := e2fs.Save(t, f.dev).Edit(fmt.Sprint("sif second file_acl ", block), "sif second blocks 2")
	output, status := image.Run("e2fsck", "-fy")
	require.Equal(t, 1, status, output)
	require.Contains(t, output, "should be 2")

	// A change to one file's attributes must not reach the other's.
	f = mount(t, image.Load(), Options{})
	require.NoError(t, f.CopyAccess(second, f.create("plain", nil)))
	f.finish()
	require.Contains(t, string(e2fs.Save(t, f.dev).Ask("ea_get first user.long")), long)
	require.NotContains(t, string(e2fs.Save(t, f.dev).Ask("stat second")), "user.long")

	f = mount(t, image.Load(), Options{})
	f.put(first, noise(1, 9000), 0)
	f.setSize(first, 0)
	require.NoError(t, f.Rename(f.Root(), "first", f.Root(), "second"))
	require.Equal(t, syscall.ESTALE, f.Hold(second))
	f.finish()
	image = e2fs.Save(t, f.dev)
	require.Contains(t, string(image.Ask("ea_get second user.short")), "inside")
	require.Contains(t, string(image.Ask("ea_get second user.long")), long)

	f = mount(t, f.dev, Options{})
	require.NoError(t, f.Unlink(f.Root(), "second"))
	require.Equal(t, empty, f.Usage())
	f.finish()
}

func TestRefusalsAreThoseOfLinux(t *testing.T) {
	f := fresh(t, small1K)
	root := f.Root()
	dir := f.make(root, "dir", fs.ModeDir)
	sub, file := f.make(dir, "sub", fs.ModeDir), f.create("file", nil)
	f.create("fixed", nil)
	f.create("log", nil)
	f.make(sub, "leaf", 0)
	require.NoError(t, f.Close())
	f = mount(t, e2fs.Save(t, f.dev).Edit("sif fixed flags 0x80010", "sif log flags 0x80020").Load(), Options{})
	making := func(dir Node, name string, t Template) error { _, err := f.Make(dir, name, t); return err }
	writing := func(n Node, off int64) error { _, err := f.WriteAt(n, []byte("x"), off); return err }
	for i, c := range []struct{ got, want error }{
		{making(root, "file", Template{}), syscall.EEXIST},
		{making(root, "..", Template{}), syscall.EEXIST},
		{making(file, "x", Template{}), syscall.ENOTDIR},
		{making(root, "a/b", Template{}), syscall.EINVAL},
		{making(root, strings.Repeat("n", 256), Template{}), syscall.ENAMETOOLONG},
		{making(root, "x", Template{Mode: fs.ModeSymlink}), syscall.ENOENT},
		{making(root, "x", Template{Mode: fs.ModeSymlink, Target: strings.Repeat("t", kib)}), syscall.ENAMETOOLONG},
		{making(root, "x", Template{Mode: fs.ModeIrregular}), syscall.EINVAL},
		{making(Node{Ino: 8}, "x", Template{}), syscall.ESTALE},
		{making(Node{Ino: math.MaxUint32}, "x", Template{}), syscall.ESTALE},
		{f.Link(dir, root, "x"), syscall.EPERM},
		{f.Unlink(root, "dir"), syscall.EISDIR},
		{f.Unlink(root, "none"), syscall.ENOENT},
		{f.Unlink(root, "fixed"), syscall.EPERM},
		{f.Rmdir(root, "file"), syscall.ENOTDIR},
		{f.Rmdir(dir, "."), syscall.EINVAL},
		{f.Rename(root, "dir", sub, "x"), syscall.EINVAL},
		{f.Rename(sub, "leaf", root, "dir"), syscall.ENOTEMPTY},
		{f.Rename(root, "file", root, "dir"), syscall.EISDIR},
		{f.Rename(root, "dir", root, "file"), syscall.ENOTDIR},
		{f.Rename(root, "lost+found", root, "dir"), syscall.ENOTEMPTY},
		{f.Rename(root, "log", root, "x"), syscall.EPERM},
		{f.Rename(root, "dir", root, "dir"), nil},
		{f.Rename(dir, "sub", root, "lost+found"), nil},
		{f.Release(file), syscall.EINVAL},
		{writing(dir, 0), syscall.EISDIR},
		{writing(file, -1), syscall.EINVAL},
		{writing(file, math.MaxInt64), syscall.EFBIG},
		{writing(f.at("fixed").Node, 0), syscall.EPERM},
		{writing(f.at("log").Node, 0), syscall.EPERM},
	} {
		require.Equal(t, c.want, c.got, "case %d", i)
	}
	_, _, err := f.Append(f.at("log").Node, []byte("x"))
	require.NoError(t, err)
	f.finish()
}

func TestLinkCountsAtTheirLimit(t *testing.T) {
	f := fresh(t, recipe{96 * mib, "-b 1024 -N 66000 -J size=4"})
	dir, file := f.make(f.Root(), "dir", fs.ModeDir), f.create("file", nil)
	for i := range layout.MaxLinks - 1 {
		f.link(file, dir, fmt.Sprint("f", i))
		if _, err := f.Make(dir, fmt.Sprint(i), Template{Mode: fs.ModeDir}); err != nil {
			require.NoError(t, err)
		}
	}
	require.Equal(t, syscall.EMLINK, f.Link(file, dir, "more"))
	require.EqualValues(t, 1, f.attrOf(dir).Links)
	f.finish()
}
