package datacache

import "sync"

var blockBuffers = sync.Pool{New: func() any { return new([maxBlockSize]byte) }}

// Stream fills p from an offset on the disk, and sees the writes that the disk does not have yet. Whole blocks go straight into p.
func (c *Cache) Stream(p []byte, off int64) error {
	for len(p) > 0 {
		n, missing := c.copyOut(p, off)
		block, skip := c.split(off)
		var err error
		switch {
		case n > 0:
		case skip > 0 || len(p) < c.blockSize:
			n, err = c.readPart(p, block, skip)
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
func (c *Cache) copyOut(p []byte, off int64) (n, missing int) {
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
	for missing*c.blockSize < skip+len(p) && c.find(block+uint64(missing)) == nil {
		missing++
	}
	return 0, missing
}

// readPart keeps the block, since a file's last block is often appended to.
func (c *Cache) readPart(p []byte, block uint64, skip int) (int, error) {
	buffer := blockBuffers.Get().(*[maxBlockSize]byte)
	defer blockBuffers.Put(buffer)
	data := buffer[:c.blockSize]
	if err := c.disk.Read(data, block); err != nil {
		return 0, err
	}
	c.Offer(block, func(page []byte) bool { return copy(page, data) > 0 })
	return copy(p, data[skip:]), nil
}

// Offer calls fill if a block is not cached, and keeps the page if fill reports that it has stored the block's present contents there.
func (c *Cache) Offer(block uint64, fill func(page []byte) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.find(block) != nil {
		return
	}
	if p := c.newPage(); fill(p.data) {
		c.clean.Put(block, p)
	}
}
