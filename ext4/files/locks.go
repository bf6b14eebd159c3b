//go:build linux && (amd64 || arm64)

package files

import (
	"io"
	"math"
	"os"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/ext4/internal/filelock"
	"github.com/duet/duet/ext4/internal/mounts"
)

// A lock belongs to an open file, or to the process if its owner is nil.
type lock = filelock.Lock[*openFile]

var (
	// As in Linux, the locks of flock and those of fcntl do not see each other.
	fileLocks, recordLocks filelock.Table[mounts.File, *openFile]
	// lockedInodes has a bit for the low bits of each inode number that has been locked. It spares most closes the tables' mutexes.
	lockedInodes atomic.Uint64
)

func (f *openFile) inodeBit() uint64 { return 1 << (f.Node.Ino % 64) }

// unlockOnClose follows POSIX, by which closing any descriptor of a file releases the process's locks on it.
func (f *openFile) unlockOnClose(lastDescriptor bool) {
	if lockedInodes.Load()&f.inodeBit() == 0 || f.has(unix.O_PATH) {
		return
	}
	recordLocks.Release(f.File, nil, filelock.WholeFile)
	if lastDescriptor {
		recordLocks.Release(f.File, f, filelock.WholeFile)
		fileLocks.Release(f.File, f, filelock.WholeFile)
	}
}

func (f *openFile) flock(operation int) error {
	kind := operation &^ unix.LOCK_NB
	if kind != unix.LOCK_SH && kind != unix.LOCK_EX && kind != unix.LOCK_UN {
		return syscall.EINVAL
	}
	lockedInodes.Or(f.inodeBit())
	wanted := lock{Range: filelock.WholeFile, Owner: f, Exclusive: kind == unix.LOCK_EX}
	if kind != unix.LOCK_UN && fileLocks.Set(f.File, wanted, false) == 0 {
		return nil
	}
	// Linux too gives up the old lock here, or two holders of a shared one could wait for each other.
	fileLocks.Release(f.File, f, filelock.WholeFile)
	if kind == unix.LOCK_UN {
		return nil
	}
	return errorOf(fileLocks.Set(f.File, wanted, operation&unix.LOCK_NB == 0))
}

// lockRecord serves F_GETLK, F_SETLK and F_SETLKW.
func (f *openFile) lockRecord(command int, owner *openFile, request *unix.Flock_t) (err error) {
	if request == nil {
		return syscall.EFAULT
	}
	wanted := lock{Owner: owner, Exclusive: request.Type == unix.F_WRLCK}
	wanted.Range, err = f.rangeOf(request)
	switch {
	case err != nil:
		return err
	case owner != nil && request.Pid != 0:
		return syscall.EINVAL
	case request.Type == unix.F_UNLCK && command != unix.F_GETLK:
		recordLocks.Release(f.File, owner, wanted.Range)
		return nil
	case request.Type != unix.F_RDLCK && request.Type != unix.F_WRLCK:
		return syscall.EINVAL
	case command == unix.F_GETLK:
		request.Type = unix.F_UNLCK
		if held, found := recordLocks.Conflict(f.File, wanted); found {
			*request = describeLock(held)
		}
		return nil
	case wanted.Exclusive && !f.writable() || !wanted.Exclusive && !f.readable():
		return syscall.EBADF
	}
	lockedInodes.Or(f.inodeBit())
	return errorOf(recordLocks.Set(f.File, wanted, command == unix.F_SETLKW))
}

func (f *openFile) rangeOf(request *unix.Flock_t) (filelock.Range, error) {
	f.mu.Lock()
	start, err := f.offsetFrom(request.Start, int(request.Whence))
	f.mu.Unlock()
	switch length := request.Len; {
	case err != nil:
		return filelock.Range{}, err
	case length == 0:
		return filelock.Range{First: start, Last: math.MaxInt64}, nil
	case length > 0 && length-1 > math.MaxInt64-start:
		return filelock.Range{}, syscall.EOVERFLOW
	case length > 0:
		return filelock.Range{First: start, Last: start + length - 1}, nil
	case start+length < 0:
		return filelock.Range{}, syscall.EINVAL
	default:
		return filelock.Range{First: start + length, Last: start - 1}, nil
	}
}

func describeLock(held lock) unix.Flock_t {
	described := unix.Flock_t{Type: unix.F_RDLCK, Whence: io.SeekStart, Start: held.First, Pid: -1}
	if held.Exclusive {
		described.Type = unix.F_WRLCK
	}
	if held.Last != math.MaxInt64 {
		described.Len = held.Last - held.First + 1
	}
	if held.Owner == nil {
		described.Pid = int32(os.Getpid())
	}
	return described
}
