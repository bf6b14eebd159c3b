package ext4

import (
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/duet/duet/ext4/internal/finisher"
	"github.com/duet/duet/ext4/internal/handle"
	"github.com/duet/duet/ext4/internal/volume"
)

// ErrDamaged is matched by the errors that damage to the volume causes. A volume
// that is open for writing is then marked as having errors, and needs e2fsck.
var ErrDamaged = volume.ErrDamaged

// A Device holds a volume. *nvme.Device is one. Its methods are called concurrently.
//
// An error that matches [syscall.ETIMEDOUT] means that the device is away, and
// the call is repeated. A device that gives it must keep the writes that it has
// acknowledged, or else fail its next Sync with another error.
//
// Two more methods are optional. Exclusive() bool reports that nothing else can
// write to the device, which saves a read at each flush. SyscallConn, as in
// [syscall.Conn], gives the descriptor of an image file, on which the volume takes a lease.
type Device interface {
	io.ReaderAt
	io.WriterAt
	// Sync makes every finished write durable.
	Sync() error
	// Size is the capacity in bytes.
	Size() int64
	// BlockSize is the unit in which the device writes.
	BlockSize() int
}

// Config says how to open a volume. The zero value is what [Open] uses.
type Config struct {
	// ReadOnly keeps every write from the device. Changes fail with EROFS.
	ReadOnly bool
	// CacheBytes bounds the cache, and is at least 2 MiB. If it is zero, the volume shares
	// a cache that grows with use to a quarter of the memory that the process may have.
	CacheBytes int64
	// MaxOutage is how long a call on a writable volume waits for a device that
	// is away, beyond the device's own timeout. After that the volume takes no
	// more changes. Zero means until [FS.Close], and a negative value not at all.
	MaxOutage time.Duration
	// Umask is taken from the permissions of new files and directories, except
	// where a default access control list decides them. See umask(2).
	Umask fs.FileMode
	// Volatile lets changes that were not synced be lost when the process ends without [FS.Close].
	// The volume then starts no finisher, and never commits a change only because it has none.
	Volatile bool
}

type hidden = handle.Handle

// An FS is an open volume.
type FS struct {
	hidden
	volume   *volume.Volume
	uid, gid uint32
	umask    fs.FileMode
}

var _ interface {
	fs.StatFS
	fs.ReadDirFS
	fs.ReadFileFS
	fs.ReadLinkFS
} = (*FS)(nil)

// Open opens the volume on dev, and replays its journal if it was not closed.
// A volume that can be read but not safely written opens read-only, and
// [Usage.ReadOnlyCause] says why. If another machine has a volume with the feature
// mmp, the error matches [syscall.EBUSY].
//
// A writable volume starts a finisher process, which commits what the program
// had not if the program ends without [FS.Close]. Where none can run, as on a
// Device that is not an *nvme.Device, each change is committed before its call
// returns, and a warning is logged once. See also [Config.Volatile].
//
// On an image file, the FS takes a lease (see fcntl(2)), so the process receives
// SIGIO when another opens the file.
func Open(dev Device) (*FS, error) { return Config{}.Open(dev) }

// Open is [Open] with this configuration.
func (c Config) Open(dev Device) (*FS, error) {
	open := finisher.Open
	if c.Volatile {
		open = volume.Open
	}
	v, err := open(dev, volume.Options{ReadOnly: c.ReadOnly, CacheBytes: c.CacheBytes, MaxOutage: c.MaxOutage})
	if err != nil {
		return nil, err
	}
	return &FS{hidden: handle.New(v), volume: v, uid: uint32(os.Geteuid()), gid: uint32(os.Getegid()), umask: c.Umask}, nil
}

// Usage describes a volume and how full it is.
type Usage struct {
	UUID               [16]byte
	Label              string
	BlockSize          int
	Bytes, FreeBytes   int64
	Inodes, FreeInodes int64
	MaxFileSize        int64
	// ReadOnlyCause is nil unless changes are refused. Then it says why:
	// the request, a feature, damage, a failed drive or another writer.
	ReadOnlyCause error
}

// Usage returns the volume's present state.
func (fsys *FS) Usage() Usage {
	u, cause := fsys.volume.Usage(), fsys.volume.ReadOnlyReason()
	return Usage{
		UUID: u.UUID, Label: u.Label, BlockSize: u.BlockSize, Bytes: u.Bytes, FreeBytes: u.FreeBytes,
		Inodes: u.Inodes, FreeInodes: u.FreeInodes, MaxFileSize: u.MaxFileSize, ReadOnlyCause: cause,
	}
}

// Sync makes every change so far durable.
func (fsys *FS) Sync() error { return fsys.volume.Sync() }

// Close makes every change durable and marks the volume clean. Files that are
// still open stop working. The device stays open. If the device is away, Close
// and the calls that wait for it fail once the device's timeout has passed.
func (fsys *FS) Close() error { return fsys.volume.Close() }
