package volume

import (
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/ext4/internal/e2fs"
	"github.com/duet/duet/internal/testkit/faultdisk"
)

const (
	gib = 1 << 30
	tib = 1 << 40
)

var hugeFlag = flag.Bool("huge", false, "also test volumes of over 2^32 blocks; TMPDIR must take a sparse file of 17 TiB, as tmpfs does")

// A sparseDevice is a file that is too large for a faultdisk. It is never flushed.
type sparseDevice struct {
	*os.File
	size int64
}

func (d sparseDevice) Size() int64    { return d.size }
func (d sparseDevice) BlockSize() int { return faultdisk.SectorSize }
func (d sparseDevice) Sync() error    { return nil }

func TestLargeVolumes(t *testing.T) {
	recipes := []recipe{{9 * gib, "-b 4096 -N 1024 -J size=4"}}
	if *hugeFlag {
		const lean = " -N 1024 -J size=4 -O ^resize_inode,sparse_super2"
		recipes = append(recipes, recipe{17 * tib, "-b 4096" + lean}, recipe{4*tib + 64*gib, "-b 1024" + lean})
	}
	for _, r := range recipes {
		t.Run(fmt.Sprint(r.size/gib, "GiB"), func(t *testing.T) { testFarEnd(t, r) })
	}
}

// testFarEnd puts every kind of block at the end of the volume, and contents at the end of a file's range.
func testFarEnd(t *testing.T, r recipe) {
	image := e2fs.Save(t, faultdisk.New(0))
	require.NoError(t, os.Truncate(image.Path, r.size))
	image.Format(strings.Fields(r.args)...)
	file, err := os.OpenFile(filepath.Clean(image.Path), os.O_RDWR, 0)
	require.NoError(t, err)
	defer file.Close()
	open := func() fixture {
		v, err := openWithoutTimer(sparseDevice{file, r.size}, Options{})
		require.NoError(t, err)
		require.NoError(t, v.ReadOnlyReason())
		return fixture{Volume: v, t: t}
	}

	f := open()
	far := f.geo.Blocks - f.geo.Blocks/128
	f.alloc.Cursor = far
	n := f.make(f.make(f.Root(), "dir", fs.ModeDir|0o755), "sparse", 0o644)
	const piece = 70 * kib
	offsets := []int64{0, 2*gib - 100, 4*gib - 100, 5 * gib, tib - 100, 2*tib - 100, f.geo.MaxFileSize() - piece}
	for i, off := range offsets {
		f.put(n, noise(uint64(i), piece), off)
		require.GreaterOrEqual(t, f.mapping(n, f.geo.BlockOf(off)).Start, far)
	}
	_, _, err = f.Append(n, []byte{1})
	require.Equal(t, syscall.EFBIG, err)
	revoked := f.mapping(f.make(f.Root(), "gone", fs.ModeDir), 0).Start
	require.NoError(t, f.Sync())
	require.NoError(t, f.Rmdir(f.Root(), "gone"))
	require.NoError(t, f.Sync())
	f.alloc.Cursor = revoked
	heir := f.create("heir", noise(9, 100))
	require.Equal(t, revoked, f.mapping(heir, 0).Start)
	require.NoError(t, f.Sync())

	f = open() // as after a kill
	f.holds(heir, noise(9, 100))
	for i, off := range offsets {
		got := make([]byte, piece)
		_, err := f.ReadAt(n, got, off)
		require.NoError(t, err)
		require.Equal(t, noise(uint64(i), piece), got, "at %d", off)
	}
	f.setSize(f.create("cut", nil), 5*gib)
	require.NoError(t, f.Close())
	image.Check()
}
