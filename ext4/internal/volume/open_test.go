package volume

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/ext4/internal/e2fs"
	"github.com/duet/duet/internal/testkit/faultdisk"
)

// localFile writes a file for e2fsprogs to read.
func localFile(t testing.TB, data []byte) string {
	name := filepath.Join(t.TempDir(), "data")
	require.NoError(t, os.WriteFile(name, data, 0o600))
	return name
}

func TestReadsWhatMke2fsWrote(t *testing.T) {
	root, large, longTarget := t.TempDir(), noise(1, 700*kib+3), strings.Repeat("t", 200)
	// With blocks of 1 KiB, this is in the third tree of pointers.
	const far = 70 * mib
	require.NoError(t, os.MkdirAll(filepath.Join(root, "a", "b"), 0o750))
	for i := range 150 {
		require.NoError(t, os.WriteFile(filepath.Join(root, "a", fmt.Sprint("file-", i)), []byte(fmt.Sprint(i)), 0o600))
	}
	file, err := os.Create(filepath.Join(root, "sparse"))
	require.NoError(t, err)
	_, err = file.WriteAt(large, 5000)
	require.NoError(t, err)
	_, err = file.WriteAt([]byte("far"), far)
	require.NoError(t, errors.Join(err, file.Close()))
	require.NoError(t, os.Symlink("a/b", filepath.Join(root, "short")))
	require.NoError(t, os.Symlink(longTarget, filepath.Join(root, "long")))
	require.NoError(t, os.Chtimes(file.Name(), time.Unix(1e9, 0), time.Unix(1e9, 0)))

	for args, obstacle := range map[string]string{
		"-t ext2 -b 1024": "extent", "-t ext2 -b 1024 -I 128 -O none": "extent", "-t ext3 -b 2048": "extent",
		"-t ext4 -b 1024": "", "-t ext4 -b 4096": "",
	} {
		t.Run(args, func(t *testing.T) {
			f := mount(t, e2fs.Format(t, 12*mib, append(strings.Fields(args), "-L", "label", "-d", root)...).Load(), Options{})
			require.Len(t, f.tree(), 155)
			require.Equal(t, "label", f.Usage().Label)
			require.Equal(t, f.at("a"), f.at("a/b/../."))
			f.holds(f.at("a/file-149").Node, []byte("149"))
			sparse := f.at("sparse")
			require.Equal(t, time.Unix(1e9, 0), sparse.Mtime)
			for off, want := range map[int64][]byte{0: append(append(make([]byte, 5000), large...), make([]byte, mib)...), far - mib: append(make([]byte, mib), "far"...)} {
				got := noise(2, len(want))
				_, err := f.ReadAt(sparse.Node, got, off)
				require.NoError(t, err)
				require.True(t, bytes.Equal(want, got))
			}
			for name, want := range map[string]string{"short": "a/b", "long": longTarget} {
				target, err := f.Readlink(f.at(name).Node)
				require.NoError(t, err)
				require.Equal(t, want, target)
			}
			if obstacle != "" {
				require.ErrorContains(t, f.ReadOnlyReason(), obstacle)
				require.Equal(t, syscall.EROFS, f.Unlink(f.Root(), "short"))
				return
			}
			f.make(f.at("a").Node, "new", 0o600)
			for _, name := range []string{"short", "long", "sparse"} {
				require.NoError(t, f.Unlink(f.Root(), name))
			}
			f.finish()
		})
	}
}

func TestFeaturesAreRefusedOrReadOnlyByName(t *testing.T) {
	for _, c := range []struct {
		request, name string
		refused       bool
	}{
		{"feature inline_data", "inline_data", true}, {"feature encrypt", "encrypt", true},
		{"feature casefold", "casefold", true}, {"feature bigalloc", "bigalloc", true},
		{"feature FEATURE_I30", "incompat feature 0x40000000", true},
		{"feature mmp", "mmp", false}, {"feature quota", "quota", false}, {"feature ea_inode", "ea_inode", false},
		{"feature verity", "verity", false}, {"feature FEATURE_R30", "ro_compat feature 0x40000000", false},
		{"feature -has_journal", "has_journal", false}, {"ssv state 3", "e2fsck", false},
	} {
		t.Run(c.name, func(t *testing.T) {
			d := e2fs.Save(t, small1K.disk(t)).Edit(c.request).Load()
			v, err := Open(d, Options{})
			if c.refused {
				require.ErrorIs(t, err, errors.ErrUnsupported)
				require.ErrorContains(t, err, c.name)
			} else {
				require.NoError(t, err)
				require.ErrorContains(t, v.ReadOnlyReason(), c.name)
				require.True(t, v.Usage().ReadOnly)
				_, err = v.Make(v.Root(), "x", Template{})
				require.Equal(t, syscall.EROFS, err)
				require.NoError(t, errors.Join(v.Sync(), v.Close()))
			}
			require.Zero(t, d.Counts().Writes)
		})
	}
}

func TestBlankDiskGivesTheCommand(t *testing.T) {
	for _, size := range []int64{0, 1024, mib} {
		_, err := Open(faultdisk.New(size), Options{})
		require.ErrorContains(t, err, "mke2fs -t ext4")
	}
}

func TestBlocksSmallerThanTheDevicesAreOnlyRead(t *testing.T) {
	f := fresh(t, small1K)
	n := f.create("file", noise(1, 9000))
	require.NoError(t, f.Close())
	f.dev.SetBlockSize(4096)
	f = mount(t, f.dev, Options{})
	require.ErrorContains(t, f.ReadOnlyReason(), "-b 4096")
	f.holds(n, noise(1, 9000))
}

func TestLookingWritesNothing(t *testing.T) {
	f := mountWithTimer(t, small1K.disk(t), Options{})
	require.Empty(t, f.tree())
	require.NoError(t, f.Sync())
	require.Nil(t, f.timer)
	require.NoError(t, f.Close())
	require.Zero(t, f.dev.Counts().Writes)
	_, err := f.Stat(f.Root())
	require.Equal(t, fs.ErrClosed, err)
}

func TestBlockPointersOnAConvertedVolumeAreKept(t *testing.T) {
	data := noise(1, 30*kib)
	image := e2fs.Format(t, 4*mib, "-t", "ext3").Edit("write "+localFile(t, data)+" old", "write "+localFile(t, nil)+" empty", "feature extent")
	f := mount(t, image.Load(), Options{})
	old := f.at("old").Node
	f.put(old, data[:kib], kib)
	copy(data[kib:], data[:kib])
	_, _, err := f.Append(old, data)
	require.Equal(t, syscall.EPERM, err)
	require.Equal(t, syscall.EPERM, f.Unlink(f.Root(), "old"))
	const beyondPointers = 20 * gib
	f.setSize(f.at("empty").Node, beyondPointers)
	_, err = f.Change(old, Change{Size: new(int64(beyondPointers))})
	require.Equal(t, syscall.EPERM, err)
	f.holds(f.create("new", data), data)
	f.holds(old, data)
	f.finish()
}

func TestJournalWhosePointersRepeatIsNotFollowed(t *testing.T) {
	const maxPieces = 1 << 16
	const blocks = maxPieces + 4096
	for want, length := range map[string]int{"a block twice": 2048, "pieces": blocks} {
		// Every pointer of a table leads to the next block, so three tables map the whole file.
		const table = blocks - 4
		d := e2fs.Format(t, blocks*kib, "-t", "ext3", "-b", "1024", "-J", "size=1").Edit(
			fmt.Sprint("sif <8> block[TIND] ", table), fmt.Sprint("sif <8> block[DIND] ", table+1), fmt.Sprint("sif <8> block[IND] ", table+2),
			fmt.Sprint("sif <8> size ", length*kib), "feature needs_recovery").Load()
		for block := uint32(table); block < table+3; block++ {
			_, err := d.WriteAt(bytes.Repeat(binary.LittleEndian.AppendUint32(nil, block+1), kib/4), int64(block)*kib)
			require.NoError(t, err)
		}
		_, err := Open(d, Options{})
		require.ErrorIs(t, err, ErrDamaged)
		require.ErrorContains(t, err, want)
	}
}
