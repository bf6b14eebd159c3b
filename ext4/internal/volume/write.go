package volume

import (
	"cmp"
	"errors"
	"math"
	"syscall"

	"github.com/duet/duet/ext4/internal/datacache"
	"github.com/duet/duet/ext4/internal/extent"
	"github.com/duet/duet/ext4/internal/inode"
	"github.com/duet/duet/ext4/internal/layout"
	"github.com/duet/duet/ext4/internal/metacache"
	"github.com/duet/duet/ext4/internal/redo"
)

// atEnd is the offset of an append.
const atEnd = -1

// WriteAt follows the rules of io.WriterAt. A write that reaches MaxFileSize is cut short with EFBIG.
func (v *Volume) WriteAt(n Node, p []byte, off int64) (int, error) {
	return v.WriteBuffersAt(n, [][]byte{p}, off)
}

// WriteBuffersAt is one WriteAt of the bytes of several buffers.
func (v *Volume) WriteBuffersAt(n Node, buffers [][]byte, off int64) (int, error) {
	if off < 0 {
		return 0, syscall.EINVAL
	}
	written, _, err := v.write(n, buffers, off)
	return written, err
}

// Append writes buffers at the end of the file, with no other write between their bytes.
// It returns the offset after the last byte written.
func (v *Volume) Append(n Node, buffers ...[]byte) (written int, end int64, err error) {
	return v.write(n, buffers, atEnd)
}

func (v *Volume) write(n Node, buffers [][]byte, off int64) (written int, end int64, err error) {
	length := 0
	for _, p := range buffers {
		length += len(p)
	}
	if err := v.lockForCall(); err != nil {
		return 0, 0, err
	}
	defer v.unlockAfterCall()
	in, err := v.loadFile(n)
	switch {
	case err != nil:
		return 0, 0, err
	case v.writable() != nil:
		return 0, 0, v.writable()
	case in.Flags()&layout.Immutable != 0 || in.Protected() && off != atEnd:
		return 0, 0, syscall.EPERM
	case length == 0:
		return 0, in.Size(), nil
	case off >= v.geo.MaxFileSize():
		return 0, 0, syscall.EFBIG
	}
	if off != atEnd {
		v.offerBlockAround(in, off)
		v.offerBlockAround(in, off+int64(length))
	}
	locked, size, err := v.lockForWriteUnlocking(in, off, length)
	defer v.open.recycle(locked)
	defer v.releaseRangeUnlocking(n.Ino, locked)
	if err != nil {
		return 0, 0, err
	}
	if off == atEnd {
		off = size
	}
	if off > size {
		err = v.zeroTailUnlocking(n.Ino)
	}
	for _, p := range buffers {
		for p = within(p, off+int64(written), v.geo.MaxFileSize()); err == nil && len(p) > 0; {
			var count int
			count, err = v.writePieceUnlocking(n.Ino, p, off+int64(written))
			p, written = p[count:], written+count
		}
	}
	if err == nil && written < length {
		err = syscall.EFBIG
	}
	// With several buffers the cache forgets the pages, since readers would see one buffer's bytes before the next one's.
	if err == nil && len(buffers) == 1 {
		v.cacheWriteUnlocking(locked, buffers[0], off)
	}
	return written, off + int64(written), err
}

// offerBlockAround saves a write that starts or ends within a block from reading that, if the read cache has it.
func (v *Volume) offerBlockAround(in inode.Inode, off int64) {
	block := v.geo.BlockOf(off)
	if off == v.geo.Bytes(block) || block >= v.geo.BlockOf(in.Size()) || v.open.changing(in.Ino, block, block+1) {
		return
	}
	if m, err := v.extents.Map(in, block); err == nil && m.HasData() { // the write meets any error again
		v.data.Offer(m.Start, func(page []byte) bool {
			n, _ := v.warm.Read(in.Ino, page, v.geo.Bytes(block))
			return n == len(page)
		})
	}
}

// rangeOfWrite is the range that a write must lock. It includes the file's last block if the tail of that may have to be zeroed.
func (v *Volume) rangeOfWrite(size, off int64, count int) blockRange {
	if off == atEnd {
		return blockRange{from: v.geo.BlockOf(size), to: math.MaxUint64, exclusive: true}
	}
	s := blockRange{from: v.geo.BlockOf(off), to: v.geo.BlocksFor(off + int64(count)), exclusive: true}
	if size%int64(v.geo.BlockSize) != 0 {
		s.from = min(s.from, v.geo.BlockOf(size))
	}
	return s
}

// lockForWriteUnlocking locks the range of a write, and returns the file's size.
// The caller must release the range even after an error.
func (v *Volume) lockForWriteUnlocking(in inode.Inode, off int64, count int) (*blockRange, int64, error) {
	n, locked := in.Node(), v.open.newRange(v.rangeOfWrite(in.Size(), off, count))
	v.lockRangeUnlocking(n.Ino, locked)
	in, err := v.loadFile(n)
	if err != nil {
		return locked, 0, err
	}
	if v.rangeOfWrite(in.Size(), off, count).from >= locked.from {
		return locked, in.Size(), nil
	}
	return v.widenRangeUnlocking(in, locked)
}

// widenRangeUnlocking locks the whole file, for a write whose file changed size while it waited.
func (v *Volume) widenRangeUnlocking(in inode.Inode, narrow *blockRange) (*blockRange, int64, error) {
	n, f := in.Node(), v.open.files[in.Ino]
	f.holds++ // keeps the file while no range is locked
	v.releaseRangeUnlocking(n.Ino, narrow)
	locked := new(wholeFile)
	v.lockRangeUnlocking(n.Ino, locked)
	f.holds--
	in, err := v.loadFile(n)
	if err != nil {
		return locked, 0, err
	}
	return locked, in.Size(), nil
}

// writePieceUnlocking writes as much of p as is contiguous on the disk. New blocks
// join the file only once they hold the data, so no commit can show their old contents.
func (v *Volume) writePieceUnlocking(ino uint32, p []byte, off int64) (int, error) {
	if v.survival.LogsLargeWrites {
		p = p[:min(len(p), redo.MaxContents)]
	}
	m, err := v.planWrite(ino, v.geo.BlockOf(off), v.geo.BlocksFor(off+int64(len(p))))
	if errors.Is(err, syscall.ENOSPC) && v.cache.Freeing() {
		if err = v.committer.CommitUnlocking(); err == nil {
			m, err = v.planWrite(ino, v.geo.BlockOf(off), v.geo.BlocksFor(off+int64(len(p))))
		}
	}
	if err != nil {
		return 0, err
	}
	if m.Hole {
		defer v.alloc.Unbusy(m.Run)
	}
	p = p[:min(int64(len(p)), v.geo.Bytes(m.LogicalEnd())-off)]
	if err := v.storeUnlocking(p, m, off, func() error { return v.recordWrite(ino, m, off+int64(len(p))) }); err != nil {
		return 0, err
	}
	return len(p), nil
}

// storeUnlocking writes p at an offset of a file that m maps, and then runs record as a step.
func (v *Volume) storeUnlocking(p []byte, m extent.Mapping, off int64, record func() error) error {
	at, fresh := v.geo.Bytes(m.Start)+off-v.geo.Bytes(m.Logical), !m.HasData()
	err := v.runUnlocking(func() error { return v.data.Write(p, at, fresh) })
	if err == nil {
		err = v.updateUnlocking(func() error {
			err := record()
			if err == nil {
				v.cache.Redo.Contents(p, at, fresh, len(p) >= datacache.Large && !v.survival.LogsLargeWrites)
			}
			return err
		})
	}
	if err != nil {
		v.data.InvalidateSnapshot() // the blocks may be free again, and data journaling must not log them
	}
	return err
}

// planWrite maps the start of a range of a file's blocks. If that is a hole, it reserves blocks for it.
func (v *Volume) planWrite(ino uint32, from, to uint64) (extent.Mapping, error) {
	in, err := v.inodes.Load(ino)
	if err := cmp.Or(err, v.writable()); err != nil {
		return extent.Mapping{}, err
	}
	m, err := v.extents.Map(in, from)
	if err != nil {
		return m, err
	}
	m.Count = min(m.Count, to-from, layout.MaxExtentBlocks)
	if !m.Hole {
		return m, nil
	}
	if err := extent.CheckResizable(in); err != nil {
		return m, err
	}
	m.Run, err = v.alloc.Reserve(m.Start, m.Count, v.geo.BlockOf(v.geo.Allocated(in.Inode)))
	return m, err
}

// loadToModify loads a file in a step that changes its contents, and makes the changes to the inode that go with any such step.
func (v *Volume) loadToModify(ino uint32) (inode.Inode, error) {
	in, err := v.inodes.Load(ino)
	if err != nil {
		return in, err
	}
	v.inodes.EditAs(in, metacache.OnlyTimes)
	in.SetTime(layout.Mtime, v.cache.Now())
	in.SetTime(layout.Ctime, v.cache.Now())
	return in, v.xattrs.DropCapabilities(in)
}

// recordWrite is the step that follows a write of contents: it sets the times and the size, and adds new blocks to the file.
func (v *Volume) recordWrite(ino uint32, m extent.Mapping, end int64) error {
	in, err := v.loadToModify(ino)
	if err != nil {
		return err
	}
	if end > in.Size() {
		v.inodes.Edit(in)
		in.SetSize(end)
	}
	switch {
	case m.Unwritten:
		return v.extents.MarkWritten(in, m.Extent)
	case !m.Hole:
		return nil
	}
	if err := v.inodes.TakeBlocks(in, m.Run); err != nil {
		return err
	}
	return v.extents.Add(in, m.Extent)
}

// zeroTailUnlocking clears the rest of a file's last block, which the caller has
// locked. A crash can leave there the bytes of an append that was never committed.
func (v *Volume) zeroTailUnlocking(ino uint32) error {
	in, err := v.inodes.Load(ino)
	if err != nil {
		return err
	}
	return v.zeroUnlocking(ino, in.Size(), v.geo.Bytes(v.geo.BlocksFor(in.Size())))
}

// zeroUnlocking clears a range of bytes within one of a file's blocks, which the caller has locked.
func (v *Volume) zeroUnlocking(ino uint32, off, end int64) error {
	in, err := v.inodes.Load(ino)
	if err != nil || off == end {
		return err
	}
	m, err := v.extents.Map(in, v.geo.BlockOf(off))
	if err != nil || !m.HasData() {
		return err
	}
	return v.storeUnlocking(make([]byte, end-off), m, off, func() error {
		in, err := v.inodes.Load(ino)
		if err == nil {
			v.inodes.EditAs(in, metacache.OnlyTimes) // so that the next commit or sync covers the zeroes
		}
		return err
	})
}
