package volume

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"math/rand/v2"

	"github.com/duet/duet/ext4/internal/datacache"
	"github.com/duet/duet/ext4/internal/disk"
	"github.com/duet/duet/ext4/internal/layout"
)

const (
	defaultCacheBytes = 128 << 20
	minCacheBytes     = 1 << 20
)

// ErrNotExt4 is the error for a device with no volume on it.
var ErrNotExt4 = errors.New("no ext4 volume on this disk; make one, which erases the disk, with: mke2fs -t ext4 DEVICE-OR-IMAGE")

var errAskedReadOnly = errors.New("the volume was opened read-only")

// Options say how a volume is opened.
type Options struct {
	ReadOnly bool
	// CacheBytes is shared equally by metadata and file contents. It is 128 MiB
	// if zero, and at least 1 MiB.
	CacheBytes int64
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
	cacheBytes := max(cmp.Or(options.CacheBytes, defaultCacheBytes), minCacheBytes) / 2
	v := &Volume{
		geo: geo, disk: disk.New(device, geo.BlockSize),
		maxCached: int(cacheBytes) / geo.BlockSize,
		running:   newTransaction(1), logged: map[uint64][]byte{}, open: map[uint32]*openFile{},
		space:          space{busy: map[uint32]*busyBlocks{}},
		nextGeneration: rand.Uint32(),
	}
	v.changed.L = &v.mu
	v.data = datacache.New(v.disk, cacheBytes)
	if options.ReadOnly {
		v.readOnly = errAskedReadOnly
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if err := v.load(device, super); err != nil {
		v.disarm()
		return nil, err
	}
	return v, nil
}

func readSuper(device Device) (layout.Super, error) {
	if unit := device.BlockSize(); unit < 1 || bits.OnesCount(uint(unit)) != 1 {
		return nil, fmt.Errorf("the device's block size, %d, is not a power of two", unit)
	}
	if device.Size() < layout.SuperOffset+layout.SuperSize {
		return nil, ErrNotExt4
	}
	super := make(layout.Super, layout.SuperSize)
	if err := disk.New(device, layout.SuperSize).Read(super, layout.SuperOffset/layout.SuperSize); err != nil {
		return nil, err
	}
	if !super.HasMagic() {
		return nil, ErrNotExt4
	}
	// A superblock that was torn on its way from the journal is still in the journal.
	if !super.Sealed() && !super.TornOverRecoveryFlag() && super.Incompat()&layout.NeedsRecovery == 0 {
		return nil, errSuperChecksum
	}
	return super, nil
}

var errSuperChecksum = layout.Damaged("the superblock has the wrong checksum")

func geometry(super layout.Super, device Device) (*layout.Geometry, error) {
	if names := super.Unreadable(); names != "" {
		return nil, fmt.Errorf("the volume has the ext4 features %s: %w; make one without them (mke2fs -t ext4 -O ^FEATURE)", names, errors.ErrUnsupported)
	}
	return super.Geometry(device.Size())
}

func (v *Volume) load(device Device, super layout.Super) error {
	log, err := v.openJournal(super)
	if err != nil {
		return err
	}
	if err := v.loadSuper(device); err != nil {
		return err
	}
	if err := v.loadGroups(log.extents); err != nil {
		return err
	}
	v.readOnly = cmp.Or(v.readOnly, v.obstacle(device))
	root, err := v.inode(layout.RootInode)
	if err != nil {
		return err
	}
	if root.Kind() != layout.Directory {
		return v.damaged("the root is not a directory")
	}
	v.root = root.node()
	if v.readOnly != nil {
		return nil
	}
	v.maxDirty = min(v.journal.Capacity(), v.maxCached) / 4
	if err := v.replay(log); err != nil {
		return err
	}
	if err := v.clearOrphans(); errors.Is(err, ErrDamaged) {
		v.readOnly = err
		v.disarm()
	} else if err != nil {
		return err
	}
	return nil
}

// loadSuper reads the superblock as the journal leaves it.
func (v *Volume) loadSuper(device Device) error {
	v.super = &buffer{block: v.geo.SuperBlock(), data: make([]byte, v.geo.BlockSize)}
	if err := v.disk.Read(v.super.data, v.super.block); err != nil {
		return err
	}
	super := v.superblock()
	torn := super.TornOverRecoveryFlag()
	if !super.HasMagic() || !super.Sealed() && !torn {
		return errSuperChecksum
	}
	geo, err := geometry(super, device)
	if err != nil {
		return err
	}
	if geo.BlockSize != v.geo.BlockSize {
		return v.damaged("the journal changes the block size")
	}
	v.geo = geo
	return nil
}

// obstacle says what keeps the volume from being written, if anything.
func (v *Volume) obstacle(device Device) error {
	super := v.superblock()
	switch names := super.Unwritable(); {
	case names != "":
		return fmt.Errorf("the volume is read-only because of its features %s; remove them with tune2fs -O ^FEATURE", names)
	case v.geo.Incompat&layout.Extents == 0 || v.geo.Incompat&layout.FileType == 0:
		return errors.New("the volume is read-only because it lacks the features extent and filetype, as ext2 and ext3 do; copy it to one from mke2fs -t ext4")
	case v.journal == nil:
		return errors.New("the volume is read-only because it holds no journal (has_journal); add one with tune2fs -j")
	case v.geo.BlockSize < device.BlockSize():
		return fmt.Errorf("the volume is read-only because its blocks of %d bytes are smaller than the device's; make it with mke2fs -t ext4 -b %d",
			v.geo.BlockSize, device.BlockSize())
	case !super.Sound() || v.journal.Aborted():
		return layout.Damaged("it is marked as having errors")
	}
	return nil
}
