//go:build linux && (amd64 || arm64)

package files

import (
	"errors"
	"io/fs"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/ext4/internal/mounts"
	"github.com/duet/duet/internal/system/hooked"
)

// maxAttempts bounds how often a call starts again because a file that it has found is gone.
const maxAttempts = 1000

var (
	table *mounts.Table
	// takesPath marks the calls that [Syscall] gets whatever their arguments are.
	takesPath [hooked.Traps]bool

	exitingThread atomic.Int64
	lastFault     atomic.Pointer[string]
	explainMmap   sync.Once
)

// Mount takes the value of DUET_MOUNT. It must be called once, before the calls of [Calls] are hooked.
func Mount(list string) (err error) {
	for trap, flags := range Calls() {
		takesPath[trap] = flags&hooked.Always != 0
	}
	umask.open()
	table, err = mounts.New(list)
	return err
}

// BeforeExit closes the volumes. A goroutine that uses one afterwards blocks until the process ends.
func BeforeExit() {
	if table == nil {
		return
	}
	runtime.LockOSThread()
	exitingThread.Store(int64(unix.Gettid()))
	for _, m := range table.Mounts {
		if err := m.Close(); err != nil {
			mounts.Logf("DUET_MOUNT: close the volume at %s: %v", m.Path, err)
		}
	}
}

// Syscall serves a call that [Claims] has accepted.
func Syscall(c *hooked.Call) (uintptr, syscall.Errno) {
	var n int
	var err error
	if takesPath[c.Trap] {
		n, err = serveUntilFresh(c)
	} else {
		n, err = serveDescriptor(c)
	}
	if err != nil {
		return ^uintptr(0), errnoOf(err)
	}
	return uintptr(n), 0
}

// serveUntilFresh repeats a call that has lost a race with a removal. So a name
// that is replaced by a rename always leads to the old file or the new.
func serveUntilFresh(c *hooked.Call) (n int, err error) {
	modernize(c)
	for range maxAttempts {
		attempt := *c // whose paths may be replaced
		n, err = serve(&attempt)
		if fromKernel, ok := err.(kernelError); ok { //nolint:errorlint // never wrapped
			return n, syscall.Errno(fromKernel)
		}
		if err != syscall.ESTALE { //nolint:errorlint // never wrapped
			break
		}
	}
	return n, err
}

// serve makes one attempt at a call that may or may not concern a volume.
func serve(c *hooked.Call) (int, error) {
	switch c.Trap {
	case unix.SYS_OPENAT:
		return openat(c)
	case unix.SYS_MKDIRAT, unix.SYS_MKNODAT, unix.SYS_SYMLINKAT, unix.SYS_UNLINKAT:
		return 0, changeEntry(c)
	case unix.SYS_LINKAT, unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2:
		return 0, linkOrRename(c)
	case unix.SYS_GETCWD:
		return getcwd(c)
	case unix.SYS_FCHDIR:
		return 0, fchdir(c)
	case unix.SYS_BIND:
		return bind(c)
	case unix.SYS_MMAP:
		return mmap(c)
	case unix.SYS_SYNC:
		for _, m := range table.Mounts {
			_ = m.Sync() // sync(2) has no errors
		}
		return kernel(c)
	case unix.SYS_NEWFSTATAT:
		if statInKernel(c) {
			return 0, nil
		}
	}
	return servePath(c)
}

func mmap(c *hooked.Call) (int, error) {
	if !hooked.IsFile(c.Args[4]) || c.Args[3]&unix.MAP_ANONYMOUS != 0 {
		return kernel(c)
	}
	explainMmap.Do(func() {
		mounts.Logf("mmap of a file on a volume fails with ENODEV, because the kernel cannot page in what it does not see; " +
			"set the program to use read and write, or keep that file outside DUET_MOUNT")
	})
	return 0, syscall.ENODEV
}

// A kernelError is the kernel's answer, and so is final even if it is ESTALE.
type kernelError syscall.Errno

func (e kernelError) Error() string { return syscall.Errno(e).Error() }

func kernel(c *hooked.Call) (int, error) { return fromKernel(c.Kernel()) }

func fromKernel(n int, errno syscall.Errno) (int, error) {
	if errno != 0 {
		return n, kernelError(errno)
	}
	return n, nil
}

func errorOf(errno syscall.Errno) error {
	if errno == 0 {
		return nil
	}
	return errno
}

// errnoOf turns an error of a volume's into a system call's. It logs a cause that the number would lose.
func errnoOf(err error) syscall.Errno {
	if errno, bare := err.(syscall.Errno); bare || err == nil { //nolint:errorlint // a wrapped one says more
		return errno
	}
	if errors.Is(err, fs.ErrClosed) {
		// On Linux no goroutine would live to see this, and one that did might call log.Fatal.
		if exitingThread.Load() != int64(unix.Gettid()) {
			select {}
		}
		return syscall.EIO
	}
	if text, last := err.Error(), lastFault.Load(); last == nil || *last != text {
		lastFault.Store(&text)
		mounts.Logf("DUET_MOUNT: %s", text)
	}
	for _, errno := range [...]syscall.Errno{syscall.EROFS, syscall.ENOSPC, syscall.EOPNOTSUPP} {
		if errors.Is(err, errno) {
			return errno
		}
	}
	return syscall.EIO
}

func flagIf(condition bool, flag uintptr) uintptr {
	if condition {
		return flag
	}
	return 0
}
