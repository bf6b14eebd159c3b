package datacache

import "sync"

var fillBuffers = sync.Pool{New: func() any { return new([maxFill]byte) }}

// Read fills p from an offset on the disk. If it has to ask the disk and the
// reader looks sequential, it brings up to ahead bytes more, which nobody may be writing.
func (c *Cache) Read(p []byte, off int64, ahead int) error { return c.read(p, off, ahead, true) }

// Stream is Read for bytes that are not worth keeping: whole blocks go straight into p.
func (c *Cache) Stream(p []byte, off int64) error { return c.read(p, off, 0, false) }

func (c *Cache) read(p []byte, off int64, ahead int, keep bool) error {
	for len(p) > 0 {
		n, missing := c.copyOut(p, off, ahead)
		block, skip := c.split(off)
		var err error
		switch {
		case n > 0:
		case keep:
			n, err = c.fill(p, block, skip, min(missing, maxFill/c.blockSize))
		case skip > 0 || len(p) < c.blockSize:
			n, err = c.fill(p, block, skip, 1)
		default:
			n = min(missing, len(p)/c.blockSize) * c.blockSize
			err = c.disk.Read(p[:n], block)
		}
		if err != nil {
			return err
		}
		p, off = p[n:], off+int64(n)
	}
	return nil
}

// copyOut copies the start of p that is cached. If none is, it counts the blocks to read.
func (c *Cache) copyOut(p []byte, off int64, ahead int) (n, missing int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	block, skip := c.split(off)
	for ; n < len(p); block, skip = block+1, 0 {
		page := c.find(block)
		if page == nil {
			break
		}
		n += copy(p[n:], page.data[skip:])
	}
	if n > 0 {
		return n, 0
	}
	if c.find(block-1) == nil {
		ahead = 0
	}
	for missing*c.blockSize < skip+len(p)+ahead && c.find(block+uint64(missing)) == nil {
		missing++
	}
	return 0, missing
}

// fill brings blocks that were missing into the cache, and copies from them.
func (c *Cache) fill(p []byte, block uint64, skip, count int) (int, error) {
	buffer := fillBuffers.Get().(*[maxFill]byte)
	defer fillBuffers.Put(buffer)
	data := buffer[:count*c.blockSize]
	if err := c.disk.Read(data, block); err != nil {
		return 0, err
	}
	c.mu.Lock()
	for i := range count {
		if c.find(block+uint64(i)) == nil {
			page := c.newPage()
			copy(page.data, data[i*c.blockSize:])
			c.clean.Put(block+uint64(i), page)
		}
	}
	c.mu.Unlock()
	return copy(p, data[skip:]), nil
}
