package ext4_test

import (
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/ext4"
	"github.com/duet/duet/ext4/internal/e2fs"
	"github.com/duet/duet/internal/testkit/testdisk"
)

func sizes(t *testing.T, f *ext4.File) [2]int64 {
	info, err := f.Stat()
	require.NoError(t, err)
	return [2]int64{info.Size(), info.Sys().(*ext4.Stat).Allocated}
}

func TestSpaceIsReservedAndGivenBack(t *testing.T) {
	const block, large = 4096, 200 << 20 // longer than an extent
	image := testdisk.Format(t, 256<<20, block)
	testdisk.With(t, image, func(fsys *ext4.FS) {
		f, err := fsys.CreateTemp("", "log-*.tmp")
		require.NoError(t, err)
		require.Regexp(t, `^log-\d+\.tmp$`, f.Name())
		free := fsys.Usage().FreeBytes

		require.NoError(t, f.Preallocate(0, 10*block))
		require.Equal(t, [2]int64{0, 10 * block}, sizes(t, f))
		require.NoError(t, f.Allocate(1, 12*block))
		require.Equal(t, [2]int64{12*block + 1, 13 * block}, sizes(t, f))
		_, err = f.Seek(0, ext4.SeekData)
		require.ErrorIs(t, err, syscall.ENXIO)

		_, err = f.WriteAt(testdisk.Bytes(1, 6*block), 2*block)
		require.NoError(t, err)
		require.NoError(t, f.PunchHole(3*block-1, 2*block))
		for _, c := range []struct{ whence, from, want int }{
			{ext4.SeekData, 0, 2 * block}, {ext4.SeekData, 2*block + 5, 2*block + 5}, {ext4.SeekHole, 2 * block, 3 * block},
			{ext4.SeekData, 3 * block, 4 * block}, {ext4.SeekHole, 4 * block, 8 * block}, {io.SeekCurrent, 0, 8 * block},
		} {
			at, err := f.Seek(int64(c.from), c.whence)
			require.NoError(t, err)
			require.EqualValues(t, c.want, at, c)
		}
		_, err = f.Seek(12*block+1, ext4.SeekHole)
		require.ErrorIs(t, err, syscall.ENXIO)

		require.NoError(t, f.Preallocate(0, large))
		require.LessOrEqual(t, fsys.Usage().FreeBytes, free-large)
		require.ErrorIs(t, f.Allocate(0, 2*large), syscall.ENOSPC)
		require.NoError(t, f.Truncate(0))
		require.Equal(t, free, fsys.Usage().FreeBytes)
		require.NoError(t, f.ZeroRange(0, large))

		require.ErrorIs(t, f.Allocate(0, 0), syscall.EINVAL)
		require.ErrorIs(t, f.PunchHole(-1, 1), syscall.EINVAL)
		require.ErrorIs(t, f.Allocate(1<<62, 1<<62), syscall.EFBIG)
		reader, err := fsys.OpenFile(f.Name(), os.O_RDONLY, 0)
		require.NoError(t, err)
		require.ErrorIs(t, reader.Allocate(0, 1), syscall.EBADF)
	})
	testdisk.Check(t, image)
}

// A program that copies only the files that have changed goes by their times.
func TestAHoleWithinABlockChangesTheFilesTime(t *testing.T) {
	fsys, old := open(t, exampleDevice()), time.Unix(1000, 0)
	f, err := fsys.Create("file")
	require.NoError(t, err)
	_, err = f.Write([]byte("contents"))
	require.NoError(t, err)
	require.NoError(t, fsys.Chtimes("file", old, old))
	require.NoError(t, f.PunchHole(1, 2))
	info, err := f.Stat()
	require.NoError(t, err)
	require.True(t, info.ModTime().After(old))
}

// With blocks of 1 KiB, a thousand extents need a tree of two levels below the inode.
func TestHolesInADeepTree(t *testing.T) {
	const block, blocks = 1024, 2000
	image, want := testdisk.Format(t, 16<<20, block), testdisk.Bytes(1, blocks*block)
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 6 {
		testdisk.With(t, image, func(fsys *ext4.FS) {
			f, err := fsys.OpenFile("file", os.O_RDWR|os.O_CREATE, 0o644)
			require.NoError(t, err)
			punch := func(off, n int) {
				require.NoError(t, f.PunchHole(int64(off), int64(n)))
				clear(want[off:min(off+n, len(want))])
			}
			switch round {
			case 0:
				_, err = f.Write(want)
				require.NoError(t, err)
				for i := range blocks / 2 {
					punch(2*i*block, block)
				}
			case 5:
				punch(0, len(want))
				require.Equal(t, [2]int64{blocks * block, 0}, sizes(t, f))
			default:
				for range 4 {
					punch(random.IntN(len(want)), 1+random.IntN(300*block))
				}
			}
			got, err := fsys.ReadFile("file")
			require.NoError(t, err)
			require.Equal(t, want, got)
		})
		e2fs.At(t, image).Check() // as after Linux, e2fsck may offer to make the tree narrower
	}
}

func TestTemporaryNames(t *testing.T) {
	fsys := open(t, exampleDevice())
	dir, err := fsys.MkdirTemp(".", "a*b*c")
	require.NoError(t, err)
	require.Regexp(t, `^a\*b\d+c$`, dir)
	f, err := fsys.CreateTemp(dir, "x")
	require.NoError(t, err)
	info, err := fsys.Stat(dir + f.Name()[len(dir):])
	require.NoError(t, err)
	require.Equal(t, fs.FileMode(0o600), info.Mode())
	_, err = fsys.CreateTemp("", "a/b")
	require.ErrorContains(t, err, "slash")
	_, err = fsys.MkdirTemp("missing", "")
	require.ErrorIs(t, err, fs.ErrNotExist)
}
