package snapshot_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/ext4"
	"github.com/duet/duet/ext4/internal/cow"
	"github.com/duet/duet/ext4/snapshot"
	"github.com/duet/duet/internal/testkit/testdisk"
	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/nvme"
)

var (
	backups  = flag.Int("backups", 8, "how many backups to make under load")
	maxPause = flag.Duration("max-pause", 0, "fail if a write and its sync take longer than this during the backups; needs an idle machine")
)

// backUp returns the path of a backup of the volume that is open on image.
func backUp(t *testing.T, image string) string {
	t.Helper()
	s, err := snapshot.Take(image)
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "backup.img")
	require.NoError(t, errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, s.Size())))
	dev, err := nvme.Open(path + "?direct=false")
	require.NoError(t, err)
	defer dev.Close()
	require.NoError(t, snapshot.WriteImage(t.Context(), dev, s, nil))
	return path
}

func withReadOnly(t *testing.T, dev ext4.Device, use func(*ext4.FS)) {
	t.Helper()
	fsys, err := ext4.Config{ReadOnly: true, CacheBytes: 4 << 20}.Open(dev)
	require.NoError(t, err)
	defer fsys.Close()
	use(fsys)
}

// A writer repeats a change that takes a rising number, and knows how to check a volume for the last one that returned.
type writer struct {
	change func(fsys *ext4.FS, n uint64) error
	check  func(t *testing.T, fsys *ext4.FS, acknowledged uint64)
}

func stamp(n uint64, size int) []byte {
	return bytes.Repeat(binary.LittleEndian.AppendUint64(nil, n), size/8)
}

func writeSynced(fsys *ext4.FS, name string, data []byte, off int64) error {
	f, err := fsys.OpenFile(name, os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	_, err = f.WriteAt(data, off)
	return errors.Join(err, f.SyncData(), f.Close())
}

func mustRead(t *testing.T, fsys *ext4.FS, name string) []byte {
	data, err := fsys.ReadFile(name)
	require.NoError(t, err)
	return data
}

const slots, slotSize, recordSize = 16, 64 << 10, 24

var writers = map[string]writer{
	"a log": {
		func(fsys *ext4.FS, n uint64) error {
			return writeSynced(fsys, "log", stamp(n, recordSize), int64(n)*recordSize)
		},
		func(t *testing.T, fsys *ext4.FS, acknowledged uint64) {
			log := mustRead(t, fsys, "log")
			require.Greater(t, uint64(len(log)), acknowledged*recordSize)
			for n := range acknowledged + 1 {
				require.True(t, bytes.Equal(stamp(n, recordSize), log[n*recordSize:][:recordSize]), "record %d", n)
			}
		},
	},
	"overwrites": {
		func(fsys *ext4.FS, n uint64) error {
			return writeSynced(fsys, "table", stamp(n, slotSize), int64(n%slots)*slotSize)
		},
		func(t *testing.T, fsys *ext4.FS, acknowledged uint64) {
			table, least, most := mustRead(t, fsys, "table"), ^uint64(0), uint64(0)
			for at := 0; at < len(table); at += 512 {
				n := binary.LittleEndian.Uint64(table[at:])
				least, most = min(least, n), max(most, n)
			}
			require.GreaterOrEqual(t, most, acknowledged)
			require.LessOrEqual(t, most-least, uint64(slots), "the table is of one instant")
		},
	},
	"replacements": { // which free blocks, and use them again
		func(fsys *ext4.FS, n uint64) error {
			return errors.Join(writeSynced(fsys, "new", stamp(n, 200<<10), 0), fsys.Rename("new", "current"))
		},
		func(t *testing.T, fsys *ext4.FS, acknowledged uint64) {
			data := mustRead(t, fsys, "current")
			n := binary.LittleEndian.Uint64(data)
			require.GreaterOrEqual(t, n, acknowledged)
			require.True(t, bytes.Equal(stamp(n, 200<<10), data))
		},
	},
}

func TestBackupsUnderLoadHoldAllThatWasAcknowledged(t *testing.T) {
	t.Parallel()
	image := testdisk.Format(t, 32<<20, 4096)
	testdisk.With(t, image, func(fsys *ext4.FS) {
		var (
			running sync.WaitGroup
			stop    atomic.Bool
		)
		defer running.Wait()
		defer stop.Store(true)
		acknowledged := map[string]*atomic.Uint64{}
		for name, w := range writers {
			last := new(atomic.Uint64)
			acknowledged[name] = last
			require.NoError(t, w.change(fsys, 0))
			running.Go(func() {
				var longest time.Duration
				for !stop.Load() {
					began := time.Now()
					if !assert.NoError(t, w.change(fsys, last.Load()+1)) {
						return
					}
					last.Add(1)
					longest = max(longest, time.Since(began))
				}
				t.Logf("%s: %d changes, of which the longest took %v", name, last.Load(), longest)
				assert.True(t, *maxPause == 0 || longest <= *maxPause, "%s paused for %v", name, longest)
			})
		}
		for range *backups {
			before := map[string]uint64{}
			for name, last := range acknowledged {
				before[name] = last.Load()
			}
			backup := backUp(t, image)
			testdisk.Check(t, backup)
			dev, err := nvme.Open(backup + "?readonly&direct=false")
			require.NoError(t, err)
			withReadOnly(t, dev, func(copied *ext4.FS) {
				for name, w := range writers {
					w.check(t, copied, before[name])
				}
			})
			require.NoError(t, errors.Join(dev.Close(), os.Remove(backup)))
		}
	})
	testdisk.Check(t, image)
}

func TestASnapshotKeepsAFileThatIsRemovedAndOutlastsItsDiscard(t *testing.T) {
	t.Parallel()
	image, data := testdisk.Format(t, 16<<20, 1024), testdisk.Bytes(1, 4<<20)
	allocated := func() int64 {
		var stat syscall.Stat_t
		assert.NoError(t, syscall.Stat(image, &stat))
		return stat.Blocks * 512
	}
	var s *snapshot.Snapshot
	testdisk.With(t, image, func(fsys *ext4.FS) {
		require.NoError(t, fsys.WriteFile("file", data, 0o644))
		var err error
		s, err = snapshot.Take(image)
		require.NoError(t, err)
		full := allocated()
		require.NoError(t, errors.Join(fsys.Remove("file"), fsys.Sync()))
		assert.Never(t, func() bool { return allocated() < full-3<<20 }, 2500*time.Millisecond, 100*time.Millisecond)
		withReadOnly(t, s, func(old *ext4.FS) { assert.True(t, bytes.Equal(data, mustRead(t, old, "file"))) })
		require.NoError(t, s.Close())
		assert.Eventually(t, func() bool { return allocated() < full-3<<20 }, time.Minute, 50*time.Millisecond)
		s, err = snapshot.Take(image)
		require.NoError(t, err)
	})
	defer s.Close()
	_, err := s.ReadAt(make([]byte, 10), 1025)
	assert.ErrorContains(t, err, "try again")
	_, err = snapshot.Take(image)
	assert.ErrorIs(t, err, snapshot.ErrNoProgram)
}

func TestTheBackupOfAVolumeWithMMPHasNoWriter(t *testing.T) {
	t.Parallel()
	image := testdisk.Format(t, 8<<20, 1024, "-O", "mmp")
	testdisk.With(t, image, func(*ext4.FS) {
		assert.Regexp(t, `mmp_sequence: +0xff4d4d50`, testdisk.Tool(t, "dumpe2fs", "-h", backUp(t, image)))
	})
}

func TestRootFindsAProgramInAnotherNetworkNamespace(t *testing.T) {
	t.Parallel()
	testenv.NeedRoot(t)
	ns, err := testnet.NewNamespace()
	require.NoError(t, err)
	defer ns.Close()
	image := testdisk.Format(t, 8<<20, 1024)
	dev, err := nvme.Open(image)
	require.NoError(t, err)
	defer dev.Close()
	var fsys *ext4.FS
	// Only a thread of this process is in the namespace, so another process has to show it in /proc.
	sleeper := exec.CommandContext(t.Context(), "sleep", "600")
	require.NoError(t, ns.Do(func() (err error) {
		fsys, err = ext4.Open(dev)
		return errors.Join(err, sleeper.Start())
	}))
	t.Cleanup(func() { _ = sleeper.Wait() })
	defer fsys.Close()
	s, err := snapshot.Take(image)
	require.NoError(t, err)
	assert.NoError(t, s.Close())
}

const stranger = 54321

// asStranger runs do on a thread that has another user and group, and ends afterwards.
func asStranger(t *testing.T, do func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		for _, call := range []uintptr{syscall.SYS_SETRESGID, syscall.SYS_SETRESUID} {
			if _, _, errno := syscall.RawSyscall(call, 0, stranger, 0); !assert.Zero(t, errno) {
				return
			}
		}
		defer syscall.RawSyscall(syscall.SYS_SETRESUID, 0, 0, 0) //nolint:errcheck // in case this is the main thread, which does not end
		do()
	}()
	<-done
}

// This test is not parallel, because a thread that changes its user changes who may read the process's files in /proc.
func TestOtherUsersNeitherGetNorGiveSnapshots(t *testing.T) {
	testenv.NeedRoot(t)
	image := testdisk.Format(t, 8<<20, 1024)
	id, err := nvme.Identify(image)
	require.NoError(t, err)
	prefix := cow.SocketPrefix(id.Name)

	var impostor net.Listener
	asStranger(t, func() { impostor, err = net.Listen("unix", prefix+"impostor") })
	require.NoError(t, err)
	_, err = snapshot.Take(image)
	assert.ErrorContains(t, err, fmt.Sprint("user ", stranger))
	assert.ErrorContains(t, err, "does not believe")
	require.NoError(t, impostor.Close())

	testdisk.With(t, image, func(*ext4.FS) {
		sockets, err := os.ReadFile("/proc/thread-self/net/unix")
		require.NoError(t, err)
		var conn net.Conn
		asStranger(t, func() { conn, err = net.Dial("unix", string(regexp.MustCompile(prefix+`\w+`).Find(sockets))) })
		require.NoError(t, err)
		_, err = cow.Take(conn, t.TempDir())
		assert.ErrorContains(t, err, "permission denied")
	})
}
