package volume

import (
	"cmp"
	"errors"
	"io"
	"math"
	"time"

	"github.com/duet/duet/ext4/internal/alloc"
	"github.com/duet/duet/ext4/internal/commit"
	"github.com/duet/duet/ext4/internal/datacache"
	"github.com/duet/duet/ext4/internal/directory"
	"github.com/duet/duet/ext4/internal/disk"
	"github.com/duet/duet/ext4/internal/extent"
	"github.com/duet/duet/ext4/internal/inode"
	"github.com/duet/duet/ext4/internal/jbd2"
	"github.com/duet/duet/ext4/internal/layout"
	"github.com/duet/duet/ext4/internal/metacache"
	"github.com/duet/duet/ext4/internal/orphan"
	"github.com/duet/duet/ext4/internal/probe"
	"github.com/duet/duet/ext4/internal/readcache"
	"github.com/duet/duet/ext4/internal/xattr"
)

var errAskedReadOnly = errors.New("the volume was opened read-only")

// Options say how a volume is opened.
type Options struct {
	ReadOnly bool
	// CacheBytes bounds all of the volume's caches, and is at least 2 MiB. If it
	// is zero, the volume uses the shared pool of package readcache.
	CacheBytes int64
	// MaxOutage is how long a call on a writable volume goes on trying while the
	// device is away. Zero means without limit, and a negative value not at all.
	MaxOutage time.Duration
	// Survival may be nil.
	Survival *Survival

	// mmpSecond is the unit of time of the feature mmp, if it is not a second.
	mmpSecond time.Duration
	// finishes is the log of a dead program. Open commits it, and gives errRedone.
	finishes *io.SectionReader
}

// An opener holds what only Open needs.
type opener struct {
	*Volume
	device  Device
	options Options

	journal        *jbd2.Journal // nil if there is none that can be read
	journalExtents []layout.Extent
	recovery       commit.Recovery
	// unclean says that the last writer did not get to the end of Close.
	unclean bool
}

// Open replays the journal and cleans up orphans. A volume that can be read
// but not safely written opens read-only: see ReadOnlyReason. Then the journal
// is replayed in memory alone.
func Open(device Device, options Options) (*Volume, error) {
	super, err := readSuper(device)
	if err != nil {
		return nil, err
	}
	geo, err := geometry(super, device)
	if err != nil {
		return nil, err
	}
	readOnly := errAskedReadOnly
	if !options.ReadOnly {
		if err := probe.CheckWhole(device, device.Size(), geo.Bytes(geo.Blocks)); err != nil {
			return nil, err
		}
		readOnly = obstacle(super, geo, device)
	}
	budget, err := newCacheBudget(options.CacheBytes)
	if err != nil {
		return nil, err
	}
	v := assemble(geo, disk.New(device, geo.BlockSize), budget)
	v.mu.Lock()
	defer v.mu.Unlock()
	v.survival = cmp.Or(options.Survival, new(Survival))
	v.readOnly, v.closed = readOnly, true // prepareForWriter must not use a volume that is not ready
	if err := (&opener{Volume: v, device: device, options: options}).openUnlocking(super); err != nil {
		return nil, err
	}
	v.closed = false
	v.claim.offerSnapshots(device, v.Sync)
	return v, nil
}

// assemble makes the parts of a volume. It reads nothing.
func assemble(geo *layout.Geometry, d *disk.Disk, budget cacheBudget) *Volume {
	v := &Volume{geo: geo, disk: d, data: datacache.New(d, budget.write), claim: deviceClaim{geo: geo, disk: d}}
	v.cache = metacache.New(geo, d, int(budget.metadata)/geo.BlockSize)
	v.alloc = alloc.New(geo, d, v.cache)
	v.inodes = inode.New(geo, d, v.cache, v.alloc)
	v.extents = extent.New(geo, d, v.cache, v.inodes)
	v.xattrs = xattr.New(geo, d, v.cache, v.inodes)
	v.dirs = directory.New(geo, d, v.cache, v.inodes, v.extents)
	v.orphans = orphan.New(d, v.cache, v.inodes)
	v.warm = warmCache{readcache.New(budget.read), geo}
	v.cache.OnEditInode, v.dirs.OnEditName = v.warm.ForgetInode, v.warm.ForgetName
	v.open = openFiles{mu: &v.mu, files: map[uint32]*openFile{}}
	v.callEnded.L = &v.mu
	return v
}

// openUnlocking claims the device and loads the volume. It keeps a writer's claim only for a volume that can be written.
func (o *opener) openUnlocking(super layout.Super) (err error) {
	if o.readOnly == nil {
		err = o.claim.acquire(super, cmp.Or(o.options.mmpSecond, time.Second), o.prepareForWriter)
	}
	if errors.Is(err, ErrDamaged) {
		o.readOnly, err = err, nil
	}
	claimed := o.readOnly == nil && err == nil
	if err == nil {
		err = o.readMetadata(super)
	}
	if err == nil && o.readOnly == nil {
		err = o.recoverUnlocking()
	}
	v, journal := o.Volume, o.journal
	if err == nil && o.readOnly == nil {
		o.disk.OnDamage = func() { v.claim.markDamaged(journal) }
		o.disk.WaitForDevice(cmp.Or(o.options.MaxOutage, math.MaxInt64))
		return nil
	}
	o.stopTimer()
	o.alloc.CheckInodeCounts = false
	if claimed && errors.Is(cmp.Or(err, o.readOnly), ErrDamaged) {
		o.claim.markDamaged(journal)
	}
	_ = o.runUnlocking(o.claim.release) // at worst, the next opener of a volume with mmp has to wait
	if err != nil {
		return err
	}
	if err = o.claim.acquireToRead(); err != nil {
		_ = o.runUnlocking(o.claim.release)
	}
	return err
}

// readMetadata reads what every call needs, as the journal leaves it.
func (o *opener) readMetadata(super layout.Super) error {
	if err := o.openJournal(super); err != nil {
		return err
	}
	if err := o.loadSuper(); err != nil {
		return err
	}
	if err := o.alloc.LoadGroups(o.journalExtents); err != nil {
		return err
	}
	o.readOnly = cmp.Or(o.readOnly, obstacle(o.cache.Super(), o.geo, o.device))
	if o.readOnly == nil && o.journal.Aborted() {
		o.readOnly = errMarked
	}
	o.alloc.CheckInodeCounts = o.readOnly == nil
	root, err := o.inodes.Load(layout.RootInode)
	if err != nil {
		return err
	}
	if !root.IsDirectory() {
		return o.disk.Damaged("the root is not a directory")
	}
	o.root = root.Node()
	return nil
}

// loadSuper reads the superblock again, because the journal may hold a newer one.
func (o *opener) loadSuper() error {
	if err := o.cache.LoadSuper(); err != nil {
		return err
	}
	super := o.cache.Super()
	if !super.HasMagic() || !super.ChecksumOK() && !super.TornOverRecoveryFlag() {
		return errSuperChecksum
	}
	geo, err := geometry(super, o.device)
	if err != nil {
		return err
	}
	if geo.BlockSize != o.geo.BlockSize {
		return o.disk.Damaged("the journal changes the block size")
	}
	*o.geo = *geo // all parts of the volume share it
	return nil
}
