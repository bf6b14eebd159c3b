package volume

import (
	"io"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/duet/duet/ext4/internal/datacache"
	"github.com/duet/duet/ext4/internal/disk"
	"github.com/duet/duet/ext4/internal/inode"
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

// ReadAt follows the rules of io.ReaderAt. It sees all or nothing of each write.
func (v *Volume) ReadAt(n Node, p []byte, off int64) (int, error) {
	if err := v.lockForCall(); err != nil {
		return 0, err
	}
	defer v.unlockAfterCall()
	in, err := v.loadFile(n)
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
	locked := &blockRange{from: v.geo.BlockOf(off), to: v.geo.BlocksFor(off + int64(len(p)) + datacache.ReadAhead)}
	v.open.lockRangeUnlocking(n.Ino, locked)
	defer v.releaseRangeUnlocking(n.Ino, locked)

	for done := 0; done < len(p); {
		if in, err = v.loadFile(n); err != nil {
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
		if err := v.runUnlocking(func() error { return readPieces(v.data, pieces, count, stream) }); err != nil {
			return done, err
		}
		done += count
	}
	return len(p), nil
}

// planRead maps the start of p to at most as many pieces as the disk reads in parallel.
func (v *Volume) planRead(in inode.Inode, p []byte, off int64) (pieces []readPiece, count int, err error) {
	for count < len(p) && len(pieces) < disk.Parallel {
		m, err := v.extents.Map(in, v.geo.BlockOf(off))
		if err != nil {
			return nil, 0, err
		}
		left := min(v.geo.Bytes(m.LogicalEnd()), in.Size()) - off
		size := min(left, int64(len(p)-count))
		piece := readPiece{p: p[count:][:size], ahead: int(min(left-size, datacache.ReadAhead))}
		if m.HasData() {
			piece.off = v.geo.Bytes(m.Start) + off - v.geo.Bytes(m.Logical)
		}
		pieces, count, off = append(pieces, piece), count+int(size), off+size
	}
	return pieces, count, nil
}

// readPieces runs without the volume's lock. With stream, it does not keep what it reads in the cache.
func readPieces(data *datacache.Cache, pieces []readPiece, count int, stream bool) error {
	if len(pieces) > 1 && count >= datacache.Large {
		var reads errgroup.Group
		for _, piece := range pieces {
			reads.Go(func() error { return piece.read(data, stream) })
		}
		return reads.Wait()
	}
	for _, piece := range pieces {
		if err := piece.read(data, stream); err != nil {
			return err
		}
	}
	return nil
}

func (piece readPiece) read(data *datacache.Cache, stream bool) error {
	switch {
	case piece.off == 0:
		clear(piece.p)
		return nil
	case stream:
		return data.Stream(piece.p, piece.off)
	}
	return data.Read(piece.p, piece.off, piece.ahead)
}
