package nvme

import (
	"io"
	"io/fs"

	"github.com/duet/duet/fetchcache"
)

// ReadAt is that of io.ReaderAt, at any alignment.
func (d *Device) ReadAt(p []byte, off int64) (n int, err error) {
	c, err := d.begin()
	if err != nil {
		return 0, d.failed("read", err)
	}
	defer d.leave()
	if off < 0 {
		return 0, d.failed("read", d.outOfRange(off, int64(len(p))))
	}
	within := p[:min(int64(len(p)), max(d.info.Size-off, 0))]
	if n, err = c.transfer(Read, fetchcache.Wrap(within), off); err != nil {
		return n, d.failed("read", err)
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

// WriteAt is that of io.WriterAt, at any alignment. A write that would pass the
// end writes nothing. It is durable after the next Sync.
//
// A block that p covers only in part is read and written back. Concurrent calls
// may share such a block if their bytes do not overlap, but a Queue must not write it meanwhile.
func (d *Device) WriteAt(p []byte, off int64) (n int, err error) {
	c, err := d.beginChange(off, int64(len(p)))
	if err != nil {
		return 0, d.failed("write", err)
	}
	defer d.leave()
	head, body := d.cutAtBlocks(off, int64(len(p)))
	if err = c.writePartial(fetchcache.Wrap(p[:head]), off); err != nil {
		return 0, d.failed("write", err)
	}
	if n, err = c.transfer(Write, fetchcache.Wrap(p[head:head+body]), off+head); err == nil {
		err = c.writePartial(fetchcache.Wrap(p[head+body:]), off+head+body)
	}
	if err != nil {
		return int(head) + n, d.failed("write", err)
	}
	return len(p), nil
}

// WriteZeroes is WriteAt of n zero bytes, which the device need not be sent.
func (d *Device) WriteZeroes(off, n int64) error {
	c, err := d.beginChange(off, n)
	if err != nil {
		return d.failed("write zeroes", err)
	}
	defer d.leave()
	head, body := d.cutAtBlocks(off, n)
	err = c.writePartial(fetchcache.Wrap(d.zeroes[:head]), off)
	if err == nil && body > 0 {
		err = c.do(Command{Op: WriteZeroes, Offset: off + head, Length: body})
	}
	if err == nil {
		err = c.writePartial(fetchcache.Wrap(d.zeroes[:n-head-body]), off+head+body)
	}
	return d.failed("write zeroes", err)
}

// Discard lets the device forget the whole blocks among the n bytes at off.
// What they then read as is undefined.
func (d *Device) Discard(off, n int64) error {
	c, err := d.beginChange(off, n)
	if err != nil {
		return d.failed("discard", err)
	}
	defer d.leave()
	head, body := d.cutAtBlocks(off, n)
	if body == 0 || !d.info.Discard || d.shared.refusedDiscard() {
		return nil
	}
	return d.failed("discard", c.do(Command{Op: Discard, Offset: off + head, Length: body}))
}

// Sync makes durable every write that has returned, or has completed on a Queue.
// Once acknowledged writes may have been lost, every Sync fails with [ErrWritesLost].
func (d *Device) Sync() error {
	c, err := d.begin()
	if err != nil {
		return d.failed("sync", err)
	}
	defer d.leave()
	if d.info.ReadOnly {
		return nil
	}
	return d.failed("sync", c.do(Command{Op: Flush}))
}

// begin starts a call, which leave ends.
func (d *Device) begin() (call, error) {
	return call{Device: d, stalls: d.shared.stalls.Load()}, d.enter()
}

// beginChange is begin for a call that changes n bytes at off.
func (d *Device) beginChange(off, n int64) (call, error) {
	if d.info.ReadOnly {
		return call{}, errReadOnly
	}
	if err := d.checkRange(off, n); err != nil {
		return call{}, err
	}
	return d.begin()
}

// cutAtBlocks divides n bytes at off into those before a block starts, whole blocks, and the rest.
func (d *Device) cutAtBlocks(off, n int64) (head, body int64) {
	mask := int64(d.info.BlockSize - 1)
	head = min(-off&mask, n)
	return head, (n - head) &^ mask
}

func (d *Device) failed(op string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: d.url, Err: err}
}
