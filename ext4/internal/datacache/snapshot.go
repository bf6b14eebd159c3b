package datacache

import "github.com/duet/duet/ext4/internal/disk"

// Snapshot lends, until Return, every block that was written since the last Snapshot or
// WritebackForCommit, for the caller to make durable in another way. They stay dirty. It
// reports false if they are more than limit, or if some have gone to the disk.
func (c *Cache) Snapshot(limit int) ([]disk.Block, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.snapshotInvalid || len(c.changed) > limit {
		return nil, false
	}
	blocks := make([]disk.Block, 0, len(c.changed))
	for block, p := range c.changed {
		blocks = append(blocks, disk.Block{Number: block, Data: p.data})
		p.lent, c.lent = true, append(c.lent, p)
	}
	clear(c.changed)
	return blocks, true
}

// Return ends the use of a Snapshot. Until then, a write to one of its blocks goes to a copy.
func (c *Cache) Return() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.lent {
		p.lent = false
	}
	c.lent = c.lent[:0]
}

// InvalidateSnapshot makes Snapshot report false until the next WritebackForCommit.
func (c *Cache) InvalidateSnapshot() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.snapshotInvalid = true
}
