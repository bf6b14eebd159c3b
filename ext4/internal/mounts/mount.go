//go:build linux && (amd64 || arm64)

package mounts

import (
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/ext4"
	"github.com/duet/duet/ext4/internal/handle"
	"github.com/duet/duet/ext4/internal/volume"
	"github.com/duet/duet/nvme"
)

// A Mount is a volume at a path.
type Mount struct {
	// Path is absolute and has no symbolic links.
	Path string
	// Device is the st_dev of its files.
	Device uint64
	// Volume and BlockSize are set before any [File] refers to the mount.
	Volume    *volume.Volume
	BlockSize int
	// Covered reports that the kernel had something at Path when the program started.
	Covered bool

	url           string
	given, name   string   // the path as it was written, and the last element of Path
	above         []string // the folders above Path, without the root
	parentMissing bool
	coveredID     fileID

	ready  atomic.Bool
	opener atomic.Int64 // the thread that is opening the volume

	mu          sync.Mutex
	fsys        *ext4.FS
	drive       *nvme.Device
	closed      bool
	lastFailure string
}

// A File is a file or directory on a volume.
type File struct {
	*Mount
	Node volume.Node
}

// errOwnCall says that a call was made by the code that opens the volume. It gets the kernel's files.
var errOwnCall = errors.New("the volume is being opened")

// root opens the volume if need be. A failure is logged, and the next call tries again.
func (m *Mount) root() (File, error) {
	if !m.ready.Load() {
		if err := m.openOnce(); err != nil {
			return File{}, err
		}
	}
	return File{m, m.Volume.Root()}, nil
}

func (m *Mount) openOnce() error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	thread := int64(unix.Gettid())
	if m.opener.Load() == thread {
		return errOwnCall
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case m.ready.Load():
		return nil
	case m.closed:
		return fs.ErrClosed
	}
	m.opener.Store(thread)
	defer m.opener.Store(0)
	err := m.open()
	if err == nil {
		return nil
	}
	if err.Error() != m.lastFailure {
		m.lastFailure = err.Error()
		Logf("DUET_MOUNT: calls on %s fail, because its volume cannot be opened: %v", m.given, err)
	}
	if errors.Is(err, syscall.EBUSY) {
		return syscall.EBUSY
	}
	return syscall.EIO // never ENOENT, which a program would take to mean that it has no data yet
}

func (m *Mount) open() (err error) {
	m.drive, err = nvme.Open(m.url)
	if err != nil {
		return err
	}
	m.fsys, err = ext4.Config{ReadOnly: m.drive.Info().ReadOnly}.Open(m.drive)
	if err != nil {
		return errors.Join(fmt.Errorf("%s: %w", m.url, err), m.drive.Close())
	}
	usage := m.fsys.Usage()
	if usage.ReadOnlyCause != nil && !m.drive.Info().ReadOnly {
		Logf("DUET_MOUNT: %s is read-only: %v", m.given, usage.ReadOnlyCause)
	}
	m.Volume, m.BlockSize = handle.Of(m.fsys), usage.BlockSize
	m.ready.Store(true)
	return nil
}

// Sync makes the volume's changes durable, if it has been opened.
func (m *Mount) Sync() error {
	if !m.ready.Load() {
		return nil
	}
	return m.Volume.Sync()
}

// Close leaves the volume clean. Later calls on it fail with [fs.ErrClosed].
func (m *Mount) Close() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed = true
	if !m.ready.Load() {
		return nil
	}
	return errors.Join(m.fsys.Close(), m.drive.Close())
}

// Logf writes a line to standard error. A logger might be the caller that is being served, and hold its own lock.
func Logf(format string, args ...any) {
	_, _ = syscall.Write(syscall.Stderr, fmt.Appendf(nil, "duet: "+format+"\n", args...))
}
