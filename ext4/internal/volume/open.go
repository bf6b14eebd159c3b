package volume

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"math/rand/v2"
	"syscall"
	"time"

	"github.com/duet/duet/ext4/internal/datacache"
	"github.com/duet/duet/ext4/internal/disk"
	"github.com/duet/duet/ext4/internal/layout"
	"github.com/duet/duet/ext4/internal/mmp"
	"github.com/duet/duet/ext4/internal/probe"
)

const (
	defaultCacheBytes = 128 << 20
	minCacheBytes     = 1 << 20
)

var errAskedReadOnly = errors.New("the volume was opened read-only")

// Options say how a volume is opened.
type Options struct {
	ReadOnly bool
	// CacheBytes is shared equally by metadata and file contents. It is 128 MiB
	// if zero, and at least 1 MiB.
	CacheBytes int64
	// MaxOutage is how long a call on a writable volume goes on trying while the
	// device is away. Zero means without limit, and a negative value not at all.
	MaxOutage time.Duration

	// mmpSecond is the unit of time of the feature mmp, if it is not a second.
	mmpSecond time.Duration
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
	if !options.ReadOnly {
		if err := probe.CheckWhole(device, device.Size(), int64(geo.Blocks)*int64(geo.BlockSize)); err != nil {
			return nil, err
		}
	}
	cacheBytes := max(cmp.Or(options.CacheBytes, defaultCacheBytes), minCacheBytes) / 2
	v := &Volume{
		geo: geo, disk: disk.New(device, geo.BlockSize),
		maxCached: int(cacheBytes) / geo.BlockSize,
		running:   newTransaction(1), logged: map[uint64][]byte{}, open: map[uint32]*openFile{},
		space:          space{busy: map[uint32]*busyBlocks{}},
		nextGeneration: rand.Uint32(),
		closed:         true, // to admitWriter, until the volume is ready
	}
	v.changed.L = &v.mu
	v.data = datacache.New(v.disk, cacheBytes)
	if options.ReadOnly {
		v.readOnly = errAskedReadOnly
	}
	v.readOnly = cmp.Or(v.readOnly, obstacle(super, geo, device))
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.readOnly == nil {
		err = v.claimDevice(super, cmp.Or(options.mmpSecond, time.Second))
	}
	claimed := v.readOnly == nil && err == nil
	if err == nil {
		err = v.load(device, super)
	}
	if err == nil && v.readOnly == nil {
		v.disk.OnDamage, v.closed = v.markDamaged, false
		v.disk.WaitForDevice(cmp.Or(options.MaxOutage, math.MaxInt64))
		return v, nil
	}
	v.disarm()
	if claimed && errors.Is(cmp.Or(err, v.readOnly), ErrDamaged) {
		v.markDamaged()
	}
	_ = v.unlocked(v.releaseDevice) // at worst, the next opener of a volume with mmp has to wait
	if err != nil {
		return nil, err
	}
	v.closed = false
	return v, nil
}

var errChanged = fmt.Errorf("another program, such as e2fsck, tune2fs or resize2fs, changed the volume while it was open: %w; "+
	"open it again, and close it before you run such a program", syscall.EBUSY)

// claimDevice makes sure that no other program writes to the volume unnoticed.
func (v *Volume) claimDevice(super layout.Super, mmpSecond time.Duration) (err error) {
	if v.geo.Incompat&layout.MMP == 0 {
		v.disk.ExcludeOthers(v.admitWriter)
	} else { // the tools keep out by themselves, but only if they see the heartbeat go on
		v.mmpClaim, err = mmp.Acquire(v.disk, v.geo, super, mmpSecond)
	}
	switch {
	case errors.Is(err, ErrDamaged):
		v.readOnly = err
		return nil
	case err != nil:
		return err
	}
	_, err = v.disk.Watch(v.geo.SuperBlock(), func([]byte) error { return errChanged })
	return err
}

func (v *Volume) releaseDevice() error {
	defer v.disk.Close()
	if v.mmpClaim == nil {
		return nil
	}
	return v.mmpClaim.Release()
}

// markDamaged makes e2fsck -p check the volume, and keeps the next opener from
// writing. The journal gets a mark too, because a replay may write an older
// superblock over the marked one. If the device fails, there is nowhere to record that.
func (v *Volume) markDamaged() {
	if v.journal != nil {
		_ = v.journal.Abort()
	}
	_ = v.disk.Amend(v.geo.SuperBlock(), func(block []byte) bool {
		super := v.geo.SuperIn(block)
		if !super.HasMagic() || !super.ChecksumOK() || !super.StateOK() {
			return false
		}
		super.MarkErrors()
		super.SetChecksum()
		return true
	})
}

func readSuper(device Device) (layout.Super, error) {
	if unit := device.BlockSize(); unit < 1 || bits.OnesCount(uint(unit)) != 1 {
		return nil, fmt.Errorf("the device's block size, %d, is not a power of two", unit)
	}
	if device.Size() < layout.SuperOffset+layout.SuperSize {
		return nil, probe.Explain(device, device.Size())
	}
	super := make(layout.Super, layout.SuperSize)
	if err := disk.New(device, layout.SuperSize).Read(super, layout.SuperOffset/layout.SuperSize); err != nil {
		return nil, err
	}
	if !super.HasMagic() {
		return nil, probe.Explain(device, device.Size())
	}
	// A superblock that was torn on its way from the journal is still in the journal.
	if !super.ChecksumOK() && !super.TornOverRecoveryFlag() && super.Incompat()&layout.NeedsRecovery == 0 {
		return nil, errSuperChecksum
	}
	return super, nil
}

var errSuperChecksum = layout.Damaged("the superblock has the wrong checksum")

func geometry(super layout.Super, device Device) (*layout.Geometry, error) {
	if names := super.Unreadable(); names != "" {
		return nil, fmt.Errorf("the volume has the ext4 features %s: %w; mount it with Linux, and %s", names, errors.ErrUnsupported, copyAdvice)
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
	v.readOnly = cmp.Or(v.readOnly, obstacle(v.superblock(), v.geo, device))
	if v.readOnly == nil && v.journal.Aborted() {
		v.readOnly = errMarked
	}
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
	if !super.HasMagic() || !super.ChecksumOK() && !torn {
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

const copyAdvice = "copy its files to a volume from: mke2fs -t ext4 DEVICE-OR-IMAGE"

var errMarked = layout.Damaged("it is marked as having errors")

// obstacle says what keeps a volume from being written, if anything.
func obstacle(super layout.Super, geo *layout.Geometry, device Device) error {
	const readOnly = "the volume is read-only because "
	switch names := super.Unwritable(); {
	case names != "" && super.Removable() != "":
		return fmt.Errorf(readOnly+"of its features %s; remove them with: tune2fs -O %s DEVICE-OR-IMAGE", names, super.Removable())
	case names != "":
		return fmt.Errorf(readOnly+"of its features %s; %s", names, copyAdvice)
	case geo.Incompat&layout.Extents == 0 || geo.Incompat&layout.FileType == 0:
		return errors.New(readOnly + "it lacks the features extent and filetype, as ext2 and ext3 do; " + copyAdvice)
	case super.Compat()&layout.HasJournal == 0:
		return errors.New(readOnly + "it has no journal (has_journal); add one with: tune2fs -j DEVICE-OR-IMAGE")
	case super.JournalInode() == 0:
		return errors.New(readOnly + "its journal is on another device; replace that with: tune2fs -f -O ^has_journal DEVICE-OR-IMAGE && tune2fs -j DEVICE-OR-IMAGE")
	case device.BlockSize() > layout.MaxBlockSize:
		return fmt.Errorf(readOnly+"the device has blocks of %d bytes; copy it to one with blocks of at most %d", device.BlockSize(), layout.MaxBlockSize)
	case geo.BlockSize < device.BlockSize():
		return fmt.Errorf(readOnly+"its blocks of %d bytes are smaller than the device's; copy its files to a volume from: mke2fs -t ext4 -b %d DEVICE-OR-IMAGE",
			geo.BlockSize, device.BlockSize())
	case !super.StateOK():
		return errMarked
	}
	return nil
}
