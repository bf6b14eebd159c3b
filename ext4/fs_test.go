package ext4_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/ext4"
	"github.com/duet/duet/internal/testkit/testdisk"
	"github.com/duet/duet/nvme"
)

func exampleDevice() *testdisk.Memory { return testdisk.NewMemory(testdisk.Empty()) }

func exampleImage() (image string, remove func()) {
	dir, err := os.MkdirTemp("", "duet-example-")
	image = filepath.Join(dir, "disk.img")
	if err != nil || os.WriteFile(image, testdisk.Empty(), 0o600) != nil {
		log.Fatal("cannot write ", image)
	}
	return image, func() { _ = os.RemoveAll(dir) }
}

// open does not let a device in memory commit each change, which would hide a missing sync.
func open(t *testing.T, dev ext4.Device) *ext4.FS {
	_, hasFinisher := dev.(*nvme.Device)
	fsys, err := ext4.Config{Volatile: !hasFinisher}.Open(dev)
	require.NoError(t, err)
	t.Cleanup(func() { _ = fsys.Close() })
	return fsys
}

func onEachBlockSize(t *testing.T, test func(t *testing.T, blockSize int)) {
	for _, size := range []int{1024, 4096} {
		t.Run(fmt.Sprint(size), func(t *testing.T) { test(t, size) })
	}
}

func TestReadsWhatMke2fsWrote(t *testing.T) {
	onEachBlockSize(t, func(t *testing.T, blockSize int) {
		tree, dir := testdisk.Tree(1, 50), t.TempDir()
		tree["a/b/large"].Data = testdisk.Bytes(1, 20_000) // fstest reads byte by byte
		tree["a/b/naïve"].Data = nil
		root, err := os.OpenRoot(dir)
		require.NoError(t, err)
		defer root.Close()
		testdisk.Write(t, root, "tree", tree)
		testdisk.With(t, testdisk.Format(t, 16<<20, blockSize, "-d", dir), func(fsys *ext4.FS) {
			require.NoError(t, fstest.TestFS(fsys, "tree/a/b/large", "tree/short-link", "lost+found"))
			for name, file := range tree {
				if file.Mode.IsRegular() {
					data, err := fsys.ReadFile("tree/" + name)
					require.NoError(t, err)
					require.True(t, bytes.Equal(file.Data, data), name)
				}
			}
		})
	})
}

func TestDebugfsReadsWhatWeWrote(t *testing.T) {
	onEachBlockSize(t, func(t *testing.T, blockSize int) {
		tree, image, out := testdisk.Tree(2, 100), testdisk.Format(t, 16<<20, blockSize), t.TempDir()
		testdisk.With(t, image, func(fsys *ext4.FS) { testdisk.Write(t, fsys, "tree", tree) })
		testdisk.Check(t, image)
		testdisk.With(t, image, func(fsys *ext4.FS) {
			assert.Equal(t, testdisk.Describe(t, tree, "."), testdisk.Describe(t, fsys, "tree"))
		})
		testdisk.Tool(t, "debugfs", "-R", `rdump tree "`+out+`"`, image)
		for name, file := range tree {
			if file.Mode.IsRegular() {
				data, err := os.ReadFile(filepath.Join(out, "tree", name))
				require.NoError(t, err)
				require.True(t, bytes.Equal(file.Data, data), name)
			}
		}
	})
}

func TestSymbolicLinksStayInTheVolume(t *testing.T) {
	fsys := open(t, exampleDevice())
	require.NoError(t, fsys.MkdirAll("a/b", 0o755))
	require.NoError(t, fsys.WriteFile("a/file", []byte("inside"), 0o644))
	require.NoError(t, fsys.Symlink("a/b", "deep"))
	for i, target := range []string{"/a/file", "//a//file", "../file", "../../../../a/file", "/../a/./file", "/deep/../file"} {
		name := fmt.Sprint("a/b/", i)
		require.NoError(t, fsys.Symlink(target, name))
		data, err := fsys.ReadFile(name)
		require.NoError(t, err, target)
		assert.Equal(t, "inside", string(data))
	}
}

func TestANameLeadsThroughFortyLinks(t *testing.T) {
	fsys := open(t, exampleDevice())
	require.NoError(t, fsys.WriteFile("0", nil, 0o644))
	for i := range 41 {
		require.NoError(t, fsys.Symlink(fmt.Sprint(i), fmt.Sprint(i+1)))
	}
	_, err := fsys.Stat("40")
	require.NoError(t, err)
	_, err = fsys.Stat("41")
	assert.Equal(t, &fs.PathError{Op: "stat", Path: "41", Err: syscall.ELOOP}, err)
}

func TestNames(t *testing.T) {
	fsys := open(t, exampleDevice())
	for _, name := range []string{"", "/a", "a/", "a//b", "./a", "../a", "a/..", "a\x00b"} {
		for _, err := range []error{
			fsys.WriteFile(name, nil, 0o644), fsys.Mkdir(name, 0o755), fsys.MkdirAll(name, 0o755), fsys.RemoveAll(name),
			fsys.Symlink("x", name), fsys.Rename("lost+found", name), fsys.Chmod(name, 0),
		} {
			assert.ErrorIs(t, err, fs.ErrInvalid, "%q", name)
		}
	}
	for _, name := range []string{"caf\xe9", "a\nb", `a\b`, strings.Repeat("n", 255)} {
		assert.NoError(t, fsys.WriteFile(name, nil, 0o644), "%q", name)
	}
	assert.ErrorIs(t, fsys.WriteFile(strings.Repeat("n", 256), nil, 0o644), syscall.ENAMETOOLONG)
	assert.ErrorIs(t, fsys.RemoveAll("."), syscall.EINVAL)
	assert.ErrorIs(t, fsys.Mkdir(".", 0o755), syscall.EEXIST)
	assert.ErrorIs(t, fsys.Rename(".", "x"), syscall.EBUSY)
	assert.ErrorIs(t, fsys.Link("caf\xe9", "."), syscall.EEXIST)
}

func TestReadOnlyRefusesEveryChange(t *testing.T) {
	dev := exampleDevice()
	writer := open(t, dev)
	require.NoError(t, writer.WriteFile("file", nil, 0o644))
	require.NoError(t, writer.Close())
	before := dev.Durable()

	fsys, err := ext4.Config{ReadOnly: true}.Open(dev)
	require.NoError(t, err)
	_, openErr := fsys.OpenFile("file", os.O_WRONLY, 0)
	for i, err := range []error{
		openErr, fsys.WriteFile("new", nil, 0o644), fsys.Mkdir("new", 0o755), fsys.Remove("file"), fsys.RemoveAll("file"),
		fsys.Rename("file", "new"), fsys.Link("file", "new"), fsys.Symlink("file", "new"), fsys.Chmod("file", 0),
		fsys.Chown("file", 1, 1), fsys.Truncate("file", 1),
	} {
		assert.ErrorIs(t, err, syscall.EROFS, i)
	}
	require.NoError(t, errors.Join(fsys.Sync(), fsys.Close(), dev.Sync()))
	assert.True(t, bytes.Equal(before, dev.Durable()))
}

func TestClosedThingsSaySo(t *testing.T) {
	fsys := open(t, exampleDevice())
	closed, err := fsys.Create("closed")
	require.NoError(t, err)
	abandoned, err := fsys.Create("abandoned")
	require.NoError(t, err)
	require.NoError(t, closed.Close())
	assert.ErrorIs(t, closed.Close(), fs.ErrClosed)
	_, err = closed.WriteString("x")
	assert.ErrorIs(t, err, fs.ErrClosed)

	require.NoError(t, fsys.Close())
	_, err = abandoned.WriteString("x")
	assert.ErrorIs(t, err, fs.ErrClosed)
	_, err = fsys.Open("closed")
	assert.ErrorIs(t, err, fs.ErrClosed)
}

func TestSyncMeansDurable(t *testing.T) {
	for name, test := range map[string]struct {
		flag int
		sync func(*ext4.File) error
	}{
		"Sync":     {0, (*ext4.File).Sync},
		"SyncData": {0, (*ext4.File).SyncData},
		"O_SYNC":   {os.O_SYNC, func(*ext4.File) error { return nil }},
	} {
		dev := exampleDevice()
		f, err := open(t, dev).OpenFile("log", os.O_WRONLY|os.O_CREATE|os.O_APPEND|test.flag, 0o644)
		require.NoError(t, err)
		_, err = f.WriteString("kept")
		require.NoError(t, errors.Join(err, test.sync(f)))
		data, err := open(t, testdisk.NewMemory(dev.Durable())).ReadFile("log")
		require.NoError(t, err, name)
		assert.Equal(t, "kept", string(data), name)
	}
}

func TestReadFileRefusesAHugeHole(t *testing.T) {
	fsys := open(t, exampleDevice())
	require.NoError(t, errors.Join(fsys.WriteFile("hole", nil, 0o644), fsys.Truncate("hole", 1<<40)))
	_, err := fsys.ReadFile("hole")
	assert.ErrorIs(t, err, syscall.EFBIG)
}

func TestRemoveAllEndsInARingOfDirectories(t *testing.T) {
	image := testdisk.Format(t, 8<<20, 1024)
	testdisk.With(t, image, func(fsys *ext4.FS) { require.NoError(t, fsys.MkdirAll("a/b", 0o755)) })
	testdisk.Tool(t, "debugfs", "-w", "-R", "link a a/b/ring", image)
	data, err := os.ReadFile(image)
	require.NoError(t, err)
	assert.ErrorIs(t, open(t, testdisk.NewMemory(data)).RemoveAll("a"), ext4.ErrDamaged)
}

func TestGoroutinesShareAVolume(t *testing.T) {
	const workers, rounds = 4, 200
	image := testdisk.Format(t, 16<<20, 1024)
	testdisk.With(t, image, func(fsys *ext4.FS) {
		require.NoError(t, fsys.WriteFile("current", []byte("whole"), 0o644))
		var group sync.WaitGroup
		for worker := range workers {
			group.Go(func() {
				own := fmt.Sprint("own", worker)
				for round := range rounds {
					assert.NoError(t, errors.Join(fsys.WriteFile(own, []byte("whole"), 0o644), fsys.Rename(own, "current")))
					data, err := fsys.ReadFile("current")
					assert.NoError(t, err)
					assert.Equal(t, "whole", string(data))

					assert.NoError(t, fsys.MkdirAll(fmt.Sprintf("dirs/%d/x", round), 0o755))
					f, err := fsys.OpenFile(fmt.Sprintf("dirs/%d/x/log", round), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
					if assert.NoError(t, err) {
						_, err = io.WriteString(f, "x")
						assert.NoError(t, errors.Join(err, f.Close()))
					}
				}
			})
		}
		group.Wait()
		for round := range rounds {
			data, err := fsys.ReadFile(fmt.Sprintf("dirs/%d/x/log", round))
			require.NoError(t, err)
			require.Len(t, data, workers)
		}
		for range workers {
			group.Go(func() { assert.NoError(t, fsys.RemoveAll("dirs")) })
		}
		group.Wait()
	})
	testdisk.Check(t, image)
}
