package volume

import (
	"cmp"
	"fmt"
	"io/fs"
	"sync"
	"syscall"
	"time"

	"github.com/duet/duet/ext4/internal/datacache"
	"github.com/duet/duet/ext4/internal/disk"
	"github.com/duet/duet/ext4/internal/jbd2"
	"github.com/duet/duet/ext4/internal/layout"
	"github.com/duet/duet/ext4/internal/lru"
	"github.com/duet/duet/ext4/internal/mmp"
)

// A Device is a drive. Calls may be concurrent.
type Device = disk.Device

// ErrDamaged is wrapped by every error that blames the volume's contents.
var ErrDamaged = layout.ErrDamaged

// A Node names a file for as long as it exists, across restarts. After that it gives ESTALE.
type Node struct{ Ino, Generation uint32 }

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
	// These do not change after Open.
	geo       *layout.Geometry
	disk      *disk.Disk
	data      *datacache.Cache
	zones     zones
	root      Node
	mmpClaim  *mmp.Claim // nil without the feature mmp
	readOnly  error      // why the volume was not opened for writing
	maxCached int        // blocks of metadata
	maxDirty  int        // blocks in a transaction, give or take a step

	// These belong to whoever is committing.
	journal *jbd2.Journal
	flagged bool // the superblock on the disk has NeedsRecovery
	mounted bool // the superblock on the disk has this session's time
	shortcut

	// mu guards the rest, and all metadata. A method that says that it waits
	// lets go of mu, after which buffers and inodes must be looked up again.
	mu      sync.Mutex
	changed sync.Cond // a commit has ended, or a call after Close began
	calls   int
	closed  bool

	super       *buffer
	descriptors []*buffer
	cache       lru.Map[buffer]

	step                step
	running, committing *transaction
	committed           uint64
	// logged holds the committed blocks that are not yet in their places.
	logged map[uint64][]byte
	timer  *time.Timer // nil while there is nothing to commit

	space
	nextGeneration uint32
	orphans        []uint32 // the list on the disk, last entry first
	open           map[uint32]*openFile
}

// enter starts a call, and holds mu unless it fails.
func (v *Volume) enter() error {
	v.mu.Lock()
	if v.closed {
		v.mu.Unlock()
		return fs.ErrClosed
	}
	v.calls++
	return nil
}

func (v *Volume) leave() {
	v.trimCache()
	v.calls--
	if v.closed {
		v.changed.Broadcast()
	}
	v.mu.Unlock()
}

// unlocked waits for f.
func (v *Volume) unlocked(f func() error) error {
	v.mu.Unlock()
	defer v.mu.Lock()
	return f()
}

// damaged ends all writing, and returns the cause.
func (v *Volume) damaged(format string, args ...any) error {
	return v.disk.Damaged(format, args...)
}

// ReadOnlyReason says why the volume takes no writes, or is nil if it does.
func (v *Volume) ReadOnlyReason() error { return cmp.Or(v.readOnly, v.disk.Fault()) }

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
		UUID: v.geo.UUID, Label: v.superblock().Label(), BlockSize: v.geo.BlockSize,
		Bytes:       int64(v.geo.Blocks-v.zones.blocks()) * blockSize,
		FreeBytes:   max(0, v.free.blocks-treeReserve) * blockSize,
		Inodes:      int64(v.geo.Inodes),
		FreeInodes:  v.free.inodes,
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
	for v.calls > 0 {
		v.changed.Wait()
	}
	if v.readOnly != nil {
		return nil
	}
	defer v.disarm()
	clear(v.open)
	err := v.clearOrphanList()
	if err == nil {
		err = v.settle()
	}
	return cmp.Or(err, v.unlocked(v.releaseDevice))
}
