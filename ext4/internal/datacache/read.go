package datacache

// Read fills p with whole blocks, and sees the writes that the disk does not have yet. It adds nothing to the cache.
func (c *Cache) Read(p []byte, block uint64) error {
	for len(p) > 0 {
		count, copied := c.copyOut(p, block)
		if !copied {
			if err := c.disk.Read(p[:count*c.blockSize], block); err != nil {
				return err
			}
		}
		p, block = p[count*c.blockSize:], block+uint64(count)
	}
	return nil
}

// copyOut copies the blocks at the start of p that are cached. If none is, it counts those to read.
func (c *Cache) copyOut(p []byte, block uint64) (count int, copied bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	copied = c.find(block) != nil
	for ; count*c.blockSize < len(p); count++ {
		page := c.find(block + uint64(count))
		if (page != nil) != copied {
			break
		}
		if copied {
			copy(p[count*c.blockSize:], page.data)
		}
	}
	return count, copied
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
