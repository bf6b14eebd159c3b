package volume

import (
	"errors"
	"fmt"
	"math/bits"

	"github.com/duet/duet/ext4/internal/disk"
	"github.com/duet/duet/ext4/internal/layout"
	"github.com/duet/duet/ext4/internal/probe"
)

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
