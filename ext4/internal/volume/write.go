package volume

import (
	"cmp"
	"errors"
	"math"
	"syscall"

	"github.com/duet/duet/ext4/internal/layout"
)

// atEnd is the offset of an append.
const atEnd = -1

// WriteAt follows the rules of io.WriterAt. A write that reaches MaxFileSize is cut short with EFBIG.
func (v *Volume) WriteAt(n Node, p []byte, off int64) (int, error) {
	if off < 0 {
		return 0, syscall.EINVAL
	}
	written, _, err := v.write(n, p, off)
	return written, err
}

// Append writes at the end of the file, with no other write between its parts.
// It returns the offset after the last byte written.
func (v *Volume) Append(n Node, p []byte) (written int, end int64, err error) {
	return v.write(n, p, atEnd)
}

func (v *Volume) write(n Node, p []byte, off int64) (written int, end int64, err error) {
	if err := v.enter(); err != nil {
		return 0, 0, err
	}
	defer v.leave()
	in, err := v.file(n)
	switch {
	case err != nil:
		return 0, 0, err
	case v.writable() != nil:
		return 0, 0, v.writable()
	case in.Flags()&layout.Immutable != 0 || in.frozen() && off != atEnd:
		return 0, 0, syscall.EPERM
	case len(p) == 0:
		return 0, in.Size(), nil
	case off >= v.geo.MaxFileSize():
		return 0, 0, syscall.EFBIG
	}
	claimed, size, err := v.claimForWrite(in, off, len(p))
	defer v.unclaim(n.Ino, claimed)
	if err != nil {
		return 0, 0, err
	}
	if off == atEnd {
		off = size
	}
	if off > size {
		err = v.zeroTail(n.Ino)
	}
	fits := int(max(0, min(int64(len(p)), v.geo.MaxFileSize()-off)))
	for err == nil && written < fits {
		var count int
		count, err = v.writePiece(n.Ino, p[written:fits], off+int64(written))
		written += count
	}
	if err == nil && written < len(p) {
		err = syscall.EFBIG
	}
	return written, off + int64(written), err
}

// spanOfWrite takes in the file's last block if its tail is to be zeroed.
func (v *Volume) spanOfWrite(size, off int64, count int) span {
	if off == atEnd {
		return span{v.blockOf(size), math.MaxUint64, true}
	}
	s := span{v.blockOf(off), v.geo.BlocksFor(off + int64(count)), true}
	if size%int64(v.geo.BlockSize) != 0 {
		s.from = min(s.from, v.blockOf(size))
	}
	return s
}

// claimForWrite waits. It returns a claimed span even with an error.
func (v *Volume) claimForWrite(in inode, off int64, count int) (*span, int64, error) {
	n, claimed := in.node(), new(v.spanOfWrite(in.Size(), off, count))
	v.claim(n.Ino, claimed)
	in, err := v.file(n)
	if err != nil {
		return claimed, 0, err
	}
	if v.spanOfWrite(in.Size(), off, count).from >= claimed.from {
		return claimed, in.Size(), nil
	}
	return v.widenClaim(in, claimed)
}

// widenClaim is for a write whose file changed size while it waited. It waits.
func (v *Volume) widenClaim(in inode, narrow *span) (*span, int64, error) {
	n, f := in.node(), v.open[in.ino]
	f.holds++ // keeps the file between the claims
	v.unclaim(n.Ino, narrow)
	claimed := new(wholeFile)
	v.claim(n.Ino, claimed)
	f.holds--
	in, err := v.file(n)
	if err != nil {
		return claimed, 0, err
	}
	return claimed, in.Size(), nil
}

// writePiece writes as much of p as is contiguous on the disk. New blocks join
// the file only once they hold the data, so no commit can show them stale. It waits.
func (v *Volume) writePiece(ino uint32, p []byte, off int64) (int, error) {
	m, err := v.planWrite(ino, v.blockOf(off), v.geo.BlocksFor(off+int64(len(p))))
	if errors.Is(err, syscall.ENOSPC) && v.freeing() {
		if err = v.commit(v.running.id); err == nil {
			m, err = v.planWrite(ino, v.blockOf(off), v.geo.BlocksFor(off+int64(len(p))))
		}
	}
	if err != nil {
		return 0, err
	}
	if m.hole {
		defer v.setBusy(m.Run, false)
	}
	p = p[:min(int64(len(p)), v.bytes(m.LogicalEnd())-off)]
	err = v.unlocked(func() error { return v.data.Write(p, v.bytes(m.Start)+off-v.bytes(m.Logical), !m.hasData()) })
	if err == nil {
		err = v.update(func() error { return v.recordWrite(ino, m, off+int64(len(p))) })
	}
	if err != nil {
		v.data.InvalidateSnapshot() // the blocks may be free again, and the shortcut must not log them
		return 0, err
	}
	return len(p), nil
}

// planWrite maps the start of a range of blocks. For a hole it reserves some.
func (v *Volume) planWrite(ino uint32, from, to uint64) (mapping, error) {
	in, err := v.inode(ino)
	if err := cmp.Or(err, v.writable()); err != nil {
		return mapping{}, err
	}
	m, err := v.mapBlock(in, from)
	if err != nil {
		return m, err
	}
	m.Count = min(m.Count, to-from, layout.MaxExtentBlocks)
	if !m.hole {
		return m, nil
	}
	if err := reshapable(in); err != nil {
		return m, err
	}
	m.Run, err = v.reserve(m.Start, m.Count, v.blockOf(v.geo.Allocated(in.Inode)))
	return m, err
}

func (v *Volume) recordWrite(ino uint32, m mapping, end int64) error {
	in, err := v.inode(ino)
	if err != nil {
		return err
	}
	v.editInodeTo(in, onlyTimes)
	in.SetTime(layout.Mtime, v.step.now)
	in.SetTime(layout.Ctime, v.step.now)
	if err := v.dropCapabilities(in); err != nil {
		return err
	}
	if end > in.Size() {
		v.editInode(in)
		in.SetSize(end)
	}
	switch {
	case m.Unwritten:
		return v.markWritten(in, m.Extent)
	case !m.hole:
		return nil
	}
	if err := v.markBlocks(in, m.Run, true); err != nil {
		return err
	}
	return v.addExtent(in, m.Extent)
}

// zeroTail clears the rest of a file's last block, which the caller has claimed.
// A crash can leave there an append that was never committed. It waits.
func (v *Volume) zeroTail(ino uint32) error {
	in, err := v.inode(ino)
	if err != nil {
		return err
	}
	used := in.Size() % int64(v.geo.BlockSize)
	if used == 0 {
		return nil
	}
	m, err := v.mapBlock(in, v.blockOf(in.Size()))
	if err != nil || !m.hasData() {
		return err
	}
	return v.unlocked(func() error {
		return v.data.Write(make([]byte, int64(v.geo.BlockSize)-used), v.bytes(m.Start)+used, false)
	})
}
