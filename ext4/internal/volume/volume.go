package volume

import (
	"cmp"
	"fmt"
	"io/fs"
	"sync"
	"syscall"
	"time"

	"github.com/duet/duet/ext4/internal/alloc"
	"github.com/duet/duet/ext4/internal/commit"
	"github.com/duet/duet/ext4/internal/datacache"
	"github.com/duet/duet/ext4/internal/directory"
	"github.com/duet/duet/ext4/internal/disk"
	"github.com/duet/duet/ext4/internal/extent"
	"github.com/duet/duet/ext4/internal/inode"
	"github.com/duet/duet/ext4/internal/layout"
	"github.com/duet/duet/ext4/internal/metacache"
	"github.com/duet/duet/ext4/internal/orphan"
	"github.com/duet/duet/ext4/internal/xattr"
)

// A Device is a drive. Calls may be concurrent.
type Device = disk.Device

// ErrDamaged is wrapped by every error that blames the volume's contents.
var ErrDamaged = layout.ErrDamaged

// A Node names a file for as long as it exists, across restarts. After that it gives ESTALE.
type Node = inode.Node

// An Entry is a name in a directory.
type Entry = directory.Entry

// Usage describes a volume.
type Usage struct {
	UUID      [16]byte
	Label     string
	BlockSize int

	Bytes, FreeBytes, Inodes, FreeInodes, MaxFileSize int64

	ReadOnly bool
}

// A Volume is an open file system.
type Volume struct {
	// These fields do not change after Open.
	geo      *layout.Geometry
	disk     *disk.Disk
	data     *datacache.Cache
	warm     warmCache
	claim    deviceClaim
	survival *Survival
	root     Node
	readOnly error // why the volume was not opened for writing
	maxDirty int   // the blocks in a transaction, give or take a step

	holds warmHolds

	// mu is the volume's lock. It guards all that follows.
	mu        sync.Mutex
	cache     *metacache.Cache
	alloc     *alloc.Allocator
	inodes    *inode.Table
	extents   *extent.Trees
	xattrs    *xattr.Store
	dirs      *directory.Directories
	orphans   *orphan.List
	committer *commit.Committer // nil if the volume was never writable
	timer     *time.Timer       // nil while there is nothing to commit
	open      openFiles
	ahead     readAhead

	calls     int
	callEnded sync.Cond
	closed    bool
}

// lockForCall starts a call. Unless it fails, the caller holds the lock until unlockAfterCall.
func (v *Volume) lockForCall() error {
	v.mu.Lock()
	if v.closed {
		v.mu.Unlock()
		return fs.ErrClosed
	}
	v.calls++
	return nil
}

func (v *Volume) unlockAfterCall() {
	v.cache.Trim()
	v.calls--
	if v.closed {
		v.callEnded.Broadcast()
	}
	v.mu.Unlock()
}

// runUnlocking runs f without the lock.
func (v *Volume) runUnlocking(f func() error) error {
	v.mu.Unlock()
	defer v.mu.Lock()
	return f()
}

// ReadOnlyReason says why the volume takes no writes, or is nil if it does.
func (v *Volume) ReadOnlyReason() error { return cmp.Or(v.readOnly, v.disk.Fault()) }

// writable returns the error of a change to a volume that takes none.
func (v *Volume) writable() error {
	if v.readOnly != nil {
		return syscall.EROFS
	}
	if fault := v.disk.Fault(); fault != nil {
		return fmt.Errorf("%w since: %w", syscall.EROFS, fault)
	}
	return nil
}

// Root is the root directory.
func (v *Volume) Root() Node { return v.root }

// Usage counts as free the blocks that will be once the journal is committed.
func (v *Volume) Usage() Usage {
	v.mu.Lock()
	defer v.mu.Unlock()
	blockSize := int64(v.geo.BlockSize)
	return Usage{
		UUID: v.geo.UUID, Label: v.cache.Super().Label(), BlockSize: v.geo.BlockSize,
		Bytes:       int64(v.alloc.Capacity()) * blockSize,
		FreeBytes:   max(0, v.alloc.Free().Blocks-alloc.TreeReserve) * blockSize,
		Inodes:      int64(v.geo.Inodes),
		FreeInodes:  v.alloc.Free().Inodes,
		MaxFileSize: v.geo.MaxFileSize(),
		ReadOnly:    v.ReadOnlyReason() != nil,
	}
}

// Close waits for calls in progress, deletes the files that only a Hold kept,
// and leaves the volume clean. It does not close the device. If writing was
// stopped by a fault, that is the error.
func (v *Volume) Close() error {
	v.disk.StopWaiting() // before mu, which a call may hold while it waits for the device
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.closed {
		return fs.ErrClosed
	}
	v.closed = true
	if v.survival.Closed != nil {
		defer v.survival.Closed()
	}
	for v.calls > 0 {
		v.callEnded.Wait()
	}
	v.warm.Close()
	v.holds.clear()
	if v.readOnly != nil {
		return v.runUnlocking(v.claim.release)
	}
	defer v.stopTimer()
	clear(v.open.files)
	err := v.clearOrphansUnlocking()
	if err == nil {
		err = v.committer.CloseUnlocking()
	}
	return cmp.Or(err, v.runUnlocking(v.claim.release))
}

// load loads the inode of a node that a caller has named.
func (v *Volume) load(n Node) (inode.Inode, error) {
	in, err := v.inodes.LoadIfAllocated(n.Ino)
	if err == nil && (in.Node() != n || in.Links() == 0 && v.open.files[n.Ino] == nil || v.inodes.IsOrphanFile(n.Ino)) {
		err = syscall.ESTALE
	}
	return in, err
}

// loadFile is load for a file whose contents are to be read or written.
func (v *Volume) loadFile(n Node) (inode.Inode, error) {
	in, err := v.load(n)
	switch {
	case err != nil:
	case in.IsDirectory():
		err = syscall.EISDIR
	case in.Kind() != layout.Regular:
		err = syscall.EINVAL
	case v.geo.BlocksFor(in.Size()) > extent.EndOfFiles:
		err = v.disk.Damaged("inode %d has an impossible size", in.Ino)
	}
	return in, err
}

// loadDirectory is load for a directory. One that has been removed gives ENOENT.
func (v *Volume) loadDirectory(n Node) (inode.Inode, error) {
	dir, err := v.load(n)
	switch {
	case err != nil:
	case !dir.IsDirectory():
		err = syscall.ENOTDIR
	case dir.Links() == 0:
		err = syscall.ENOENT
	}
	return dir, err
}
