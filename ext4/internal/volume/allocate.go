package volume

import (
	"math"
	"syscall"

	"github.com/duet/duet/ext4/internal/extent"
	"github.com/duet/duet/ext4/internal/inode"
	"github.com/duet/duet/ext4/internal/layout"
)

// An AllocateMode is a sum of the flags of fallocate(2), with Linux's values.
type AllocateMode uint32

const (
	// KeepSize leaves the file's size as it is, even if the range ends beyond it.
	KeepSize AllocateMode = 0x01
	// PunchHole frees the range, which then reads as zeroes. It needs KeepSize.
	PunchHole AllocateMode = 0x02
	// ZeroRange makes the range read as zeroes, and also allocates it.
	ZeroRange AllocateMode = 0x10
)

// Allocate is fallocate(2). As in Linux, ENOSPC may leave the start of the range allocated.
func (v *Volume) Allocate(n Node, mode AllocateMode, off, length int64) error {
	switch {
	case off < 0 || length <= 0:
		return syscall.EINVAL
	case mode&^(KeepSize|ZeroRange) != 0 && mode != PunchHole|KeepSize:
		return syscall.EOPNOTSUPP
	}
	if err := v.lockForCall(); err != nil {
		return err
	}
	defer v.unlockAfterCall()
	end := off + length
	switch in, err := v.loadFile(n); {
	case err != nil:
		return err
	case v.writable() != nil:
		return v.writable()
	case in.Flags()&layout.Immutable != 0 || in.Protected() && mode&^KeepSize != 0:
		return syscall.EPERM
	case end < 0 || end > v.geo.MaxFileSize():
		return syscall.EFBIG
	case extent.CheckResizable(in) != nil:
		return syscall.EOPNOTSUPP
	}
	locked := new(wholeFile)
	locked.keepsBefore = math.MaxInt64
	if mode&(PunchHole|ZeroRange) != 0 {
		locked.keepsBefore = off
	}
	v.lockRangeUnlocking(n.Ino, locked)
	defer v.releaseRangeUnlocking(n.Ino, locked)

	before, err := v.stat(n)
	if err == nil && mode&(PunchHole|ZeroRange) != 0 && off < before.Size {
		// As in Linux, what is preallocated beyond the file's last block stays.
		err = v.punchUnlocking(n.Ino, off, min(end, v.geo.Bytes(v.geo.BlocksFor(before.Size))))
	}
	if err != nil || mode&PunchHole != 0 {
		return err
	}
	size := before.Size
	if mode&KeepSize == 0 && end > size {
		if err := v.zeroTailUnlocking(n.Ino); err != nil {
			return err
		}
		size = end
	}
	return v.editBlocksUnlocking(n.Ino, v.geo.BlockOf(off), v.geo.BlocksFor(end), func(in inode.Inode, from, to uint64) (uint64, error) {
		reached, err := v.preallocate(in, from, to)
		in.SetSize(max(in.Size(), min(size, v.geo.Bytes(reached))))
		return reached, err
	})
}

// editBlocksUnlocking calls edit in one step after another, until it has reached the end of a range of a file's blocks.
func (v *Volume) editBlocksUnlocking(ino uint32, from, to uint64, edit func(in inode.Inode, from, to uint64) (reached uint64, err error)) error {
	for from < to {
		var reached uint64
		err := v.updateUnlocking(func() error {
			in, err := v.loadToModify(ino)
			if err != nil {
				return err
			}
			v.inodes.Edit(in)
			if err := v.extents.Ensure(in); err != nil {
				return err
			}
			reached, err = edit(in, from, to)
			return err
		})
		if err != nil {
			return err
		}
		from = reached
	}
	return nil
}

// preallocate passes one extent at the start of a range, or fills a hole there with an unwritten one.
func (v *Volume) preallocate(in inode.Inode, from, to uint64) (reached uint64, err error) {
	m, err := v.planWrite(in.Ino, from, min(to, from+layout.MaxUnwrittenBlocks))
	if err != nil || !m.Hole {
		return m.LogicalEnd(), err
	}
	v.alloc.Unbusy(m.Run)
	if err := v.inodes.TakeBlocks(in, m.Run); err != nil {
		return 0, err
	}
	m.Unwritten = true
	return m.LogicalEnd(), v.extents.Add(in, m.Extent)
}

// punchUnlocking frees the whole blocks in a range of bytes, and clears the rest of the range.
func (v *Volume) punchUnlocking(ino uint32, off, end int64) error {
	from, to := v.geo.BlocksFor(off), v.geo.BlockOf(end)
	headEnd := min(end, v.geo.Bytes(from))
	if err := v.zeroUnlocking(ino, off, headEnd); err != nil {
		return err
	}
	if err := v.zeroUnlocking(ino, max(headEnd, v.geo.Bytes(to)), end); err != nil {
		return err
	}
	if from < to {
		return v.editBlocksUnlocking(ino, from, to, v.extents.Punch)
	}
	// No block is freed, but the contents have changed all the same.
	return v.updateUnlocking(func() error {
		_, err := v.loadToModify(ino)
		return err
	})
}

// SeekData is lseek(2) with SEEK_DATA. Blocks that are only preallocated count as a hole.
func (v *Volume) SeekData(n Node, off int64) (int64, error) { return v.seek(n, off, true) }

// SeekHole is lseek(2) with SEEK_HOLE. The end of the file counts as a hole.
func (v *Volume) SeekHole(n Node, off int64) (int64, error) { return v.seek(n, off, false) }

func (v *Volume) seek(n Node, off int64, wantData bool) (int64, error) {
	if err := v.lockForCall(); err != nil {
		return 0, err
	}
	defer v.unlockAfterCall()
	in, err := v.loadFile(n)
	if err != nil {
		return 0, err
	}
	if off < 0 || off >= in.Size() {
		return 0, syscall.ENXIO
	}
	for off < in.Size() {
		m, err := v.extents.Map(in, v.geo.BlockOf(off))
		if err != nil || m.HasData() == wantData {
			return off, err
		}
		off = v.geo.Bytes(m.LogicalEnd())
	}
	if wantData {
		return 0, syscall.ENXIO
	}
	return in.Size(), nil
}
