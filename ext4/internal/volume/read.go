package volume

import (
	"sync"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/duet/duet/ext4/internal/datacache"
	"github.com/duet/duet/ext4/internal/disk"
	"github.com/duet/duet/ext4/internal/inode"
	"github.com/duet/duet/ext4/internal/readcache"
)

const (
	pageSize = readcache.PageSize
	// A fill reads at most maxFill bytes. Most read no more than smallFill.
	maxFill, smallFill = 512 << 10, 32 << 10
)

var (
	smallBuffers = sync.Pool{New: func() any { return new(make([]byte, smallFill)) }}
	largeBuffers = sync.Pool{New: func() any { return new(make([]byte, maxFill)) }}
)

// ReadAt follows the rules of io.ReaderAt. It sees all or nothing of each write.
func (v *Volume) ReadAt(n Node, p []byte, off int64) (int, error) {
	r := v.warm.readAt(n, p, off)
	if r.whole && r.mark == 0 {
		return readResult(p, r.count)
	}
	if err := v.lockForCall(); err != nil {
		return 0, err
	}
	defer v.unlockAfterCall()
	if _, err := v.preloadUnlocking(n.Ino); err != nil {
		return 0, err
	}
	in, err := v.loadFile(n)
	switch {
	case err != nil:
		return 0, err
	case off < 0:
		return 0, syscall.EINVAL
	}
	v.continueReadAhead(in, off+int64(r.count), r.mark)
	if r.whole {
		return readResult(p, r.count)
	}
	_, _ = v.attrAndRemember(in) // damage to its attributes does not keep a file from being read
	if len(within(p, off, in.Size())) == 0 {
		return readResult(p, 0)
	}
	return v.readColdUnlocking(n, p, off, r)
}

// readColdUnlocking finishes a read that the cache could not answer alone.
func (v *Volume) readColdUnlocking(n Node, p []byte, off int64, r cachedRead) (int, error) {
	// Whoever reads the start of a file is likely to go on, so a miss there brings a little more.
	end := max(off+int64(len(p)), smallFill)
	locked := &blockRange{from: v.geo.BlockOf(off), to: v.geo.BlocksFor(end)}
	v.lockRangeUnlocking(n.Ino, locked)
	defer v.releaseRangeUnlocking(n.Ino, locked)
	in, err := v.loadFile(n)
	if err != nil {
		return 0, err
	}
	size, done := in.Size(), r.count
	if v.warm.Version(n.Ino) != r.version {
		done = 0
	}
	for want := within(p, off, size); done < len(want); {
		count, err := v.readSomeUnlocking(n, want[done:], off+int64(done), size)
		if err != nil {
			return done, err
		}
		done += count
	}
	return readResult(p, done)
}

// readSomeUnlocking reads the start of p, in a locked range of a file of at least the given size. It may read nothing.
func (v *Volume) readSomeUnlocking(n Node, p []byte, off, size int64) (count int, err error) {
	from, end := off/pageSize*pageSize, off+int64(len(p))
	if coming := v.ahead.covering(n.Ino, from); coming != nil {
		return 0, v.runUnlocking(coming.wait)
	}
	if from == 0 {
		end = max(end, min(size, smallFill))
	}
	to := from
	for to < min(end, from+maxFill) && v.isMissing(n.Ino, to, size) {
		to += pageSize
	}
	var mark uint8
	if to == from {
		_ = v.runUnlocking(func() error {
			count, mark = v.warm.Read(n.Ino, p, off)
			return nil
		})
	}
	in, err := v.loadFile(n)
	if err != nil {
		return 0, err
	}
	if to == from {
		v.continueReadAhead(in, off+int64(count), mark)
		return count, nil
	}
	f, err := v.planFill(in, from, min(to, size))
	if err != nil {
		return 0, err
	}
	defer f.free()
	v.readAheadOfMiss(in, from, to, off+int64(len(p)))
	err = v.runUnlocking(func() error {
		if err := f.read(v.data); err != nil {
			return err
		}
		// The cache is not filled from p, which the caller may be using for another read as well.
		count = copy(p, f.contents[off-from:])
		v.warm.Fill(n.Ino, f.contents, from, off+int64(count), 0)
		return nil
	})
	return count, err
}

// isMissing reports that the page at off is neither cached nor on its way.
func (v *Volume) isMissing(ino uint32, off, size int64) bool {
	return !v.warm.Has(ino, off, size) && v.ahead.covering(ino, off) == nil
}

// A fill reads a range of a file from the disk into a buffer of its own.
type fill struct {
	contents []byte
	pieces   []readPiece
	buffer   *[]byte
	pool     *sync.Pool
}

// A readPiece is whole blocks that are contiguous on the disk.
type readPiece struct {
	p []byte
	// start is the first block on the disk, and zero for a hole.
	start uint64
}

// planFill maps up to maxFill bytes that start at a page. Unless it fails, the caller must free the fill.
func (v *Volume) planFill(in inode.Inode, from, to int64) (*fill, error) {
	f := &fill{pool: &largeBuffers}
	if to-from <= smallFill {
		f.pool = &smallBuffers
	}
	f.buffer = f.pool.Get().(*[]byte)
	f.contents = (*f.buffer)[:to-from]
	for block, end := v.geo.BlockOf(from), v.geo.BlocksFor(to); block < end; {
		m, err := v.extents.Map(in, block)
		if err != nil {
			f.free()
			return nil, err
		}
		next := min(m.LogicalEnd(), end)
		piece := readPiece{p: (*f.buffer)[v.geo.Bytes(block)-from : v.geo.Bytes(next)-from]}
		if m.HasData() {
			piece.start = m.Start
		}
		f.pieces, block = append(f.pieces, piece), next
	}
	return f, nil
}

func (f *fill) free() { f.pool.Put(f.buffer) }

// read runs without the volume's lock.
func (f *fill) read(data *datacache.Cache) error {
	if len(f.pieces) == 1 {
		return f.pieces[0].read(data)
	}
	var reads errgroup.Group
	reads.SetLimit(disk.Parallel)
	for _, piece := range f.pieces {
		reads.Go(func() error { return piece.read(data) })
	}
	return reads.Wait()
}

func (piece readPiece) read(data *datacache.Cache) error {
	if piece.start == 0 {
		clear(piece.p)
		return nil
	}
	return data.Read(piece.p, piece.start)
}
