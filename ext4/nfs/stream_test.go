package nfs

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/ext4"
	"github.com/duet/duet/internal/testkit/testdisk"
	v3 "github.com/duet/duet/internal/testkit/testdisk/nfsclient"
)

const chunk = 256 << 10

// A watchedDisk counts the reads of one chunk, and can hold up or fail its write.
type watchedDisk struct {
	*testdisk.Memory
	marked []byte
	reads  atomic.Int32
	write  func() error
}

func newWatchedDisk(t *testing.T, marked []byte) *watchedDisk {
	image, err := os.ReadFile(testdisk.Format(t, 32<<20, 4096))
	require.NoError(t, err)
	return &watchedDisk{Memory: testdisk.NewMemory(image), marked: marked[:64], write: func() error { return nil }}
}

func (d *watchedDisk) ReadAt(p []byte, off int64) (int, error) {
	n, err := d.Memory.ReadAt(p, off)
	if bytes.Contains(p, d.marked) {
		d.reads.Add(1)
	}
	return n, err
}

func (d *watchedDisk) WriteAt(p []byte, off int64) (int, error) {
	if bytes.Contains(p, d.marked) {
		if err := d.write(); err != nil {
			return 0, err
		}
	}
	return d.Memory.WriteAt(p, off)
}

func TestAWriteThatWasAnsweredEarlyKeepsItsTurn(t *testing.T) {
	slow, later := testdisk.Bytes(1, chunk), testdisk.Bytes(2, chunk)
	disk, proceed := newWatchedDisk(t, slow), make(chan struct{})
	disk.write = func() error { <-proceed; return nil }
	r := export(t, Config{}, open(t, disk))
	release := sync.OnceFunc(func() { close(proceed) })
	defer release()
	file := r.create(r.root, "file", 0o644)
	r.Write(file, 0, unstable, later)
	r.Write(file, chunk, unstable, slow)
	r.Write(file, chunk+1, unstable, later)

	looker, reader := r.as(0), r.as(0)
	looker.Send(looker.Record(v3.NFS, 3, v3.Lookup, r.root, "file"))
	time.AfterFunc(20*time.Millisecond, release)
	data, eof := reader.Read(file, chunk, maxTransfer)
	assert.True(t, eof && bytes.Equal(append(slow[:1:1], later...), data))
	found := looker.Receive()
	_, _ = found.Ints(7), found.Bytes()
	assert.EqualValues(t, 2*chunk+1, found.PostOp().Size)
}

func TestCommitReportsAWriteThatFailedAfterItsReply(t *testing.T) {
	doomed := testdisk.Bytes(1, chunk)
	disk := newWatchedDisk(t, doomed)
	disk.write = func() error { return syscall.EIO }
	r := export(t, Config{}, open(t, disk))
	file := r.create(r.root, "file", 0o644)
	r.Write(file, 0, unstable, make([]byte, chunk))
	r.Write(file, chunk, unstable, doomed)
	assert.Equal(t, errIO, r.Status(v3.Commit, file, uint64(0), 0))
}

// A file with ext3's block pointers can be overwritten but not grown, which fails a write and leaves the volume sound.
func TestOnlyAWriterTakesTheNewsOfAFailedWrite(t *testing.T) {
	image, dir := testdisk.Format(t, 32<<20, 4096, "-O", "^extent,^64bit"), t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "file"), testdisk.Bytes(1, chunk), 0o644))
	testdisk.Tool(t, "debugfs", "-w", "-R", `write "`+filepath.Join(dir, "file")+`" file`, image)
	testdisk.Tool(t, "debugfs", "-w", "-R", "feature extent", image)
	testdisk.With(t, image, func(fsys *ext4.FS) {
		require.NoError(t, errors.Join(fsys.Chown("file", 0, 0), fsys.Chmod("file", 0o644)))
		r := export(t, Config{}, fsys)
		defer r.stop()
		file := r.OK(v3.Lookup, r.root, "file").Bytes()
		r.Write(file, 0, unstable, make([]byte, chunk))
		verifier := r.Write(file, chunk, unstable, make([]byte, chunk))
		assert.NotEqual(t, verifier, r.as(1000).Commit(file))
		assert.Equal(t, errPerm, r.Status(v3.Commit, file, uint64(0), 0))
		r.Commit(file)
	})
}

func TestTruncatingComesAfterAWriteThatWasAnsweredEarly(t *testing.T) {
	slow := testdisk.Bytes(1, chunk)
	disk, proceed := newWatchedDisk(t, slow), make(chan struct{})
	disk.write = func() error { <-proceed; return nil }
	r := export(t, Config{}, open(t, disk))
	release := sync.OnceFunc(func() { close(proceed) })
	defer release()
	file := r.create(r.root, "file", 0o644)
	r.Write(file, 0, unstable, make([]byte, chunk))
	r.Write(file, chunk, unstable, slow)
	r.Write(file, 2*chunk, unstable, make([]byte, chunk))

	time.AfterFunc(20*time.Millisecond, release)
	r.as(0).OK(v3.Setattr, file, false, false, false, true, uint64(1), 0, 0, false)
	r.Commit(file)
	assert.EqualValues(t, 1, r.attr(file).Size)
}

func TestReadingAheadNeverGivesOldData(t *testing.T) {
	data := testdisk.Bytes(1, 8*chunk+streamingSize+1)
	disk := newWatchedDisk(t, data[2*chunk:])
	r := export(t, Config{}, open(t, disk))
	local, err := r.fsys.Create("file")
	require.NoError(t, err)
	_, err = local.Write(data)
	require.NoError(t, err)
	file := r.OK(v3.Lookup, r.root, "file").Bytes()
	for offset := 0; offset < len(data); offset += chunk {
		if offset == 2*chunk {
			require.Eventually(t, func() bool { return disk.reads.Load() > 0 }, time.Minute, time.Millisecond, "nothing was read ahead")
			data[offset+100]++
			_, err := local.WriteAt(data[offset+100:][:1], int64(offset+100))
			require.NoError(t, err)
		}
		got, _ := r.Read(file, uint64(offset), chunk)
		require.True(t, bytes.Equal(data[offset:min(offset+chunk, len(data))], got), "at %d", offset)
	}
}
