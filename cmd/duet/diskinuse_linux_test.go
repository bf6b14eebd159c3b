package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/ext4"
	"github.com/duet/duet/internal/testkit/testdisk"
	"github.com/duet/duet/internal/testkit/testenv"
)

func TestDiskReadsAVolumeThroughItsProgram(t *testing.T) {
	t.Parallel()
	image, dir := testdisk.Format(t, 32<<20, 4096), t.TempDir()
	backup, alias := filepath.Join(dir, "backup.img"), filepath.Join(dir, "alias")
	require.NoError(t, os.Symlink(image, alias))
	testdisk.With(t, image, func(fsys *ext4.FS) {
		require.NoError(t, fsys.WriteFile("unsynced", []byte("text"), 0o644))
		assert.Regexp(t, fmt.Sprintf(`(?s)transport +file.*open in +process %d\n.*ext4`, os.Getpid()), mustDisk(t, "", "info", image))
		assert.Contains(t, mustDisk(t, "", "ls", "file:"+alias+"?depth=8"), " unsynced\n")
		assert.Equal(t, "text", mustDisk(t, "", "get", image, "unsynced"))
		mustDisk(t, "", "backup", image, backup)
		_, err := runDisk(nil, "rm", image, "unsynced")
		assert.ErrorIs(t, err, syscall.EBUSY)
		_, err = runDisk(nil, "backup", backup, image)
		assert.ErrorContains(t, err, "is in use")
	})
	mustDisk(t, "", "backup", backup, backup+"2")
	for _, copied := range []string{backup, backup + "2"} {
		testdisk.Check(t, copied)
		assert.Equal(t, "text", mustDisk(t, "", "get", copied, "unsynced"))
		assert.Less(t, allocated(t, copied), int64(1<<20))
	}
	assert.Equal(t, []string{"alias", "backup.img", "backup.img2"}, namesIn(t, dir))
}

// twoVolumes returns an image with two partitions, which start at 1 MiB and 9 MiB.
func twoVolumes(t *testing.T) string {
	testenv.NeedPrograms(t, "/sbin/sfdisk")
	image := filepath.Join(t.TempDir(), "disk.img")
	require.NoError(t, os.WriteFile(image, nil, 0o600))
	require.NoError(t, os.Truncate(image, 20<<20))
	sfdisk := exec.Command("/sbin/sfdisk", "--no-tell-kernel", image)
	sfdisk.Stdin = strings.NewReader("label: gpt\nstart=1MiB, size=8MiB, name=one\nstart=9MiB, size=8MiB\n")
	require.NoError(t, sfdisk.Run())
	for _, offset := range []int{1 << 20, 9 << 20} {
		testdisk.Tool(t, "mke2fs", "-qF", "-t", "ext4", "-b", "4096", "-E", fmt.Sprint("offset=", offset), image, "8M")
	}
	return image
}

func TestDiskBacksUpAPartitionThatIsOpenOnVhostUser(t *testing.T) {
	t.Parallel()
	socket, _, start := qcow2BackEnd(t, twoVolumes(t))
	defer start()()
	url, backup := "vhost-user:"+socket+"?partition=2", filepath.Join(t.TempDir(), "backup.img")
	require.NoError(t, withVolume(url, putConfig, func(fsys *ext4.FS) error {
		require.NoError(t, fsys.WriteFile("file", []byte("text"), 0o644))
		assert.Regexp(t, `(?s)transport +vhost-user.*partition 2 .*open in`, mustDisk(t, "", "info", url))
		mustDisk(t, "", "backup", url, backup)
		return nil
	}))
	assert.EqualValues(t, 8<<20, statOf(t, backup).Size())
	assert.Equal(t, "text", mustDisk(t, "", "get", backup, "file"))
	testdisk.Check(t, backup)
}

func TestDiskWorksOnTwoPartitionsAtOnce(t *testing.T) {
	t.Parallel()
	image := twoVolumes(t)
	_, err := runDisk(nil, "ls", image)
	assert.ErrorContains(t, err, "?partition=1")

	first, second := image+"?partition=1", image+"?partition=2"
	testdisk.With(t, first, func(fsys *ext4.FS) {
		require.NoError(t, fsys.WriteFile("file", []byte("one"), 0o644))
		mustDisk(t, "two", "put", second, "file")
		require.NoError(t, fsys.Sync())
		assert.Equal(t, "one", mustDisk(t, "", "get", first, "file"))
		assert.Equal(t, "two", mustDisk(t, "", "get", second, "file"))
		assert.Regexp(t, `partition 1 +8.0 MiB at byte 1048576, type \S+, name one\npartition 2 +8.0 MiB`, mustDisk(t, "", "info", image))
	})
	for _, offset := range []int{1 << 20, 9 << 20} {
		testdisk.Check(t, fmt.Sprint(image, "?offset=", offset))
	}
}

func TestAnEmptiedImageShrinksAndAFullOneGrows(t *testing.T) {
	t.Parallel()
	image := testdisk.Format(t, 16<<20, 4096)
	putZeroes := func(size int64) error {
		zero, err := os.Open("/dev/zero")
		require.NoError(t, err)
		defer zero.Close()
		_, err = runDisk(io.LimitReader(zero, size), "put", image, "file")
		return err
	}
	require.ErrorIs(t, putZeroes(20<<20), syscall.ENOSPC)
	require.NoError(t, os.Truncate(image, 64<<20))
	testdisk.Tool(t, "e2fsck", "-fp", image)
	testdisk.Tool(t, "resize2fs", image)
	require.NoError(t, putZeroes(20<<20))

	full := allocated(t, image)
	mustDisk(t, "", "rm", image, "file")
	assert.Less(t, allocated(t, image), full-19<<20)
	testdisk.Check(t, image)
}
