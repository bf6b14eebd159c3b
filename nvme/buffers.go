package nvme

import (
	"bytes"

	"github.com/duet/duet/fetchcache"
)

// WriteBuffersAt is [Device.WriteAt] for the bytes of several buffers, one after another.
// If they make up whole blocks of at most 256 KiB in all, each byte is copied only once.
func (d *Device) WriteBuffersAt(buffers [][]byte, off int64) error {
	size := 0
	for _, b := range buffers {
		size += len(b)
	}
	if _, body := d.cutAtBlocks(off, int64(size)); body != int64(size) || size == 0 || size > chunkSize {
		_, err := d.WriteAt(bytes.Join(buffers, nil), off)
		return err
	}
	c, err := d.beginChange(off, int64(size))
	if err != nil {
		return d.failed("write", err)
	}
	defer d.leave()
	s, err := c.shared.acquire(size, c.stalls)
	if err != nil {
		return d.failed("write", err)
	}
	defer c.shared.release(s)
	rest := s.data
	for _, b := range buffers {
		s.fetch(rest[:len(b)], fetchcache.Wrap(b), 0)
		rest = rest[len(b):]
	}
	c.shared.start(s, Command{Op: Write, Offset: off})
	return d.failed("write", c.shared.await(s))
}
