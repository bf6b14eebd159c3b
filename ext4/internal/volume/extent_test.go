package volume

import (
	"bytes"
	"io/fs"
	"math/rand/v2"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/ext4/internal/e2fs"
	"github.com/duet/duet/ext4/internal/layout"
)

func (f fixture) treeDepth(n Node) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	in, err := f.load(n)
	require.NoError(f.t, err)
	return layout.TreeNode(in.Map()).Depth()
}

// scatter writes every other block of a file, in random order, so that each is an extent.
func (f fixture) scatter(n Node, extents int) []byte {
	want, data := make([]byte, (2*extents-1)*kib), noise(1, kib+extents)
	for _, i := range rand.New(rand.NewPCG(1, 1)).Perm(extents) {
		copy(want[2*i*kib:], data[i:][:kib])
		if _, err := f.WriteAt(n, data[i:][:kib], int64(2*i*kib)); err != nil {
			require.NoError(f.t, err)
		}
	}
	return want
}

func TestDeepTreeGrowsAndShrinks(t *testing.T) {
	f := fresh(t, large1K)
	n := f.create("file", nil)
	empty := f.Usage()
	want := f.scatter(n, 26000)
	require.Equal(t, 3, f.treeDepth(n))
	f.holds(n, want)
	f.finish()

	f = mount(t, f.dev, Options{CacheBytes: 1})
	for _, c := range []struct{ size, depth int }{{9*mib + 7, 2}, {20 * kib, 1}, {3 * kib, 0}, {0, 0}} {
		f.setSize(n, int64(c.size))
		f.holds(n, want[:c.size])
		require.Equal(t, c.depth, f.treeDepth(n))
		require.LessOrEqual(t, f.cache.Len(), f.cache.Limit())
	}
	require.Equal(t, empty, f.Usage())
	f.finish()
}

func TestLongJobsAreFinishedAfterACrash(t *testing.T) {
	for name, job := range map[string]func(fixture, Node){
		"truncate": func(f fixture, n Node) { f.setSize(n, 0) },
		"delete":   func(f fixture, _ Node) { require.NoError(t, f.Unlink(f.Root(), "file")) },
	} {
		f := fresh(t, recipe{16 * mib, "-b 1024 -g 256 -O ^resize_inode"})
		n := f.create("file", nil)
		empty := f.Usage().FreeBytes
		f.scatter(n, 5000)
		require.NoError(t, f.Sync())
		f.maxDirty = 1 // a commit after every step
		cuts := cutAtRandom(f.dev, 1, 20, new(atomic.Int64))
		job(f, n)
		require.NoError(t, f.Close())
		midway := 0
		for _, c := range cuts() {
			if mount(t, c.disk, Options{ReadOnly: true}).cache.Super().FirstOrphan() == 0 {
				continue
			}
			if midway++; midway%12 != 1 {
				continue
			}
			after := mount(t, c.disk, Options{})
			require.Equal(t, empty, after.Usage().FreeBytes, name)
			after.finish()
		}
		require.Positive(t, midway, name)
	}
}

func TestUnwrittenExtentsReadAsZeroesUntilWritten(t *testing.T) {
	image := e2fs.Save(t, small1K.disk(t)).Edit("write /dev/null file", "fallocate file 0 1199", "sif file size 1024000")
	f := mount(t, image.Load(), Options{})
	n, want, random := f.at("file").Node, make([]byte, 1000*kib), rand.New(rand.NewPCG(1, 1))
	require.True(t, f.mapping(n, 0).Unwritten)
	for i := range 300 {
		p := noise(uint64(i), 1+random.IntN(3*kib))
		off := random.IntN(len(want) - len(p))
		if i < 3 {
			off = i * kib
		}
		f.put(n, p, int64(off))
		copy(want[off:], p)
	}
	_, _, err := f.Append(n, want[:100])
	require.NoError(t, err)
	want = append(want, want[:100]...)
	f.holds(n, want)
	f.finish()
	require.True(t, bytes.Equal(want, e2fs.Save(t, f.dev).Ask("cat file")))
}

func TestFilesThatGrowTogetherGetLargeExtents(t *testing.T) {
	f := fresh(t, large1K)
	files, piece := []Node{f.create("a", nil), f.create("b", nil)}, noise(1, 4*kib)
	for i := range 2048 {
		f.put(files[i%2], piece, int64(i/2*len(piece)))
	}
	for _, n := range files {
		extents := 0
		for logical := uint64(0); logical < 4096; extents++ {
			logical = f.mapping(n, logical).LogicalEnd()
		}
		require.Less(t, extents, 20)
	}
	require.Less(t, f.dev.Counts().Writes, 100, "small writes are gathered")
}

func TestLargestFile(t *testing.T) {
	for _, r := range []recipe{small1K, small4K} {
		f := fresh(t, r)
		n, limit := f.create("file", nil), f.Usage().MaxFileSize
		written, err := f.WriteAt(n, []byte("abc"), limit-2)
		require.Equal(t, 2, written)
		require.Equal(t, syscall.EFBIG, err)
		_, _, err = f.Append(n, []byte("d"))
		require.Equal(t, syscall.EFBIG, err)
		_, err = f.Change(n, Change{Size: new(limit + 1)})
		require.Equal(t, syscall.EFBIG, err)
		got := make([]byte, 3)
		_, err = f.ReadAt(n, got, limit-3)
		require.NoError(t, err)
		require.Equal(t, "\x00ab", string(got))
		f.finish()
	}
}

func TestFullDisk(t *testing.T) {
	f := fresh(t, small1K)
	empty := f.Usage()
	for range 2 { // the second round needs blocks whose release is not yet committed
		n, data := f.create("file", nil), noise(1, 4*mib)
		written, err := f.WriteAt(n, data, 0)
		require.Equal(t, syscall.ENOSPC, err)
		require.Zero(t, f.Usage().FreeBytes)
		require.InDelta(t, empty.FreeBytes, written, 2*kib)
		f.holds(n, data[:written])
		require.NoError(t, f.Unlink(f.Root(), "file"))
		require.Equal(t, empty, f.Usage())
	}
	_, err := f.WriteAt(f.create("file", nil), make([]byte, 4*mib), 0)
	require.Equal(t, syscall.ENOSPC, err)
	for _, mode := range []fs.FileMode{fs.ModeDir, 0} {
		for i, err := 0, error(nil); err == nil; i++ {
			before := f.Usage()
			if _, err = f.Make(f.Root(), longName(i)+mode.String(), Template{Mode: mode}); err != nil {
				require.Equal(t, syscall.ENOSPC, err)
				require.Equal(t, before, f.Usage())
			}
		}
	}
	f.finish()
}

func TestLastInode(t *testing.T) {
	f := fresh(t, recipe{4 * mib, "-b 1024 -g 1024 -N 64"})
	for i := range f.Usage().FreeInodes {
		f.create(longName(int(i)), nil)
	}
	_, err := f.Make(f.Root(), "more", Template{})
	require.Equal(t, syscall.ENOSPC, err)
	old := f.at(longName(3)).Node
	require.NoError(t, f.Unlink(f.Root(), longName(3)))
	require.Equal(t, old.Ino, f.create("more", nil).Ino)
	_, err = f.Stat(old)
	require.Equal(t, syscall.ESTALE, err)
	f.finish()
}
