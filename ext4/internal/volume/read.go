package volume

import (
	"io"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/duet/duet/ext4/internal/datacache"
	"github.com/duet/duet/ext4/internal/disk"
	"github.com/duet/duet/ext4/internal/layout"
)

// smallFile is the size up to which even large reads of a file are cached.
const smallFile = 1 << 20

// A readPiece is a part of a read that is contiguous on the disk.
type readPiece struct {
	p []byte
	// off is on the disk, and zero for a hole.
	off int64
	// ahead is how much more of the file follows there.
	ahead int
}

// file loads an inode whose contents are to be read or written.
func (v *Volume) file(n Node) (inode, error) {
	in, err := v.node(n)
	switch {
	case err != nil:
	case in.isDirectory():
		err = syscall.EISDIR
	case in.Kind() != layout.Regular:
		err = syscall.EINVAL
	case v.geo.BlocksFor(in.Size()) > endOfFiles:
		err = v.damaged("inode %d has an impossible size", in.ino)
	}
	return in, err
}

func (v *Volume) blockOf(off int64) uint64  { return uint64(off) / uint64(v.geo.BlockSize) }
func (v *Volume) bytes(blocks uint64) int64 { return int64(blocks) * int64(v.geo.BlockSize) }

// ReadAt follows the rules of io.ReaderAt. It sees all or nothing of each write.
func (v *Volume) ReadAt(n Node, p []byte, off int64) (int, error) {
	if err := v.enter(); err != nil {
		return 0, err
	}
	defer v.leave()
	in, err := v.file(n)
	switch {
	case err != nil:
		return 0, err
	case off < 0:
		return 0, syscall.EINVAL
	case len(p) == 0:
		return 0, nil
	case off >= in.Size():
		return 0, io.EOF
	}
	claimed := &span{from: v.blockOf(off), to: v.geo.BlocksFor(off + int64(len(p)) + datacache.ReadAhead)}
	v.claim(n.Ino, claimed)
	defer v.unclaim(n.Ino, claimed)

	for done := 0; done < len(p); {
		if in, err = v.file(n); err != nil {
			return done, err
		}
		at := off + int64(done)
		if at >= in.Size() {
			return done, io.EOF
		}
		pieces, count, err := v.planRead(in, p[done:][:min(int64(len(p)-done), in.Size()-at)], at)
		if err != nil {
			return done, err
		}
		stream := len(p) >= datacache.Large && in.Size() > smallFile
		if err := v.unlocked(func() error { return v.readPieces(pieces, count, stream) }); err != nil {
			return done, err
		}
		done += count
	}
	return len(p), nil
}

// planRead maps as much of p as one batch of the disk's takes.
func (v *Volume) planRead(in inode, p []byte, off int64) (pieces []readPiece, count int, err error) {
	for count < len(p) && len(pieces) < disk.Parallel {
		m, err := v.mapBlock(in, v.blockOf(off))
		if err != nil {
			return nil, 0, err
		}
		left := min(v.bytes(m.LogicalEnd()), in.Size()) - off
		size := min(left, int64(len(p)-count))
		piece := readPiece{p: p[count:][:size], ahead: int(min(left-size, datacache.ReadAhead))}
		if m.hasData() {
			piece.off = v.bytes(m.Start) + off - v.bytes(m.Logical)
		}
		pieces, count, off = append(pieces, piece), count+int(size), off+size
	}
	return pieces, count, nil
}

// readPieces runs without mu.
func (v *Volume) readPieces(pieces []readPiece, count int, stream bool) error {
	if len(pieces) > 1 && count >= datacache.Large {
		var reads errgroup.Group
		for _, piece := range pieces {
			reads.Go(func() error { return v.readPiece(piece, stream) })
		}
		return reads.Wait()
	}
	for _, piece := range pieces {
		if err := v.readPiece(piece, stream); err != nil {
			return err
		}
	}
	return nil
}

func (v *Volume) readPiece(piece readPiece, stream bool) error {
	switch {
	case piece.off == 0:
		clear(piece.p)
		return nil
	case stream:
		return v.data.Stream(piece.p, piece.off)
	}
	return v.data.Read(piece.p, piece.off, piece.ahead)
}
