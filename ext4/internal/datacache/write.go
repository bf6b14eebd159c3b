package datacache

import (
	"sync"

	"github.com/duet/duet/ext4/internal/disk"
)

var blockBuffers = sync.Pool{New: func() any { return new([maxBlockSize]byte) }}

// Write stores p at an offset on the disk. If the blocks are fresh, their parts outside p become
// zeroes; otherwise those are kept. If p is Large, the disk has its whole blocks when Write returns.
func (c *Cache) Write(p []byte, off int64, fresh bool) error {
	direct := len(p) >= Large
	for len(p) > 0 {
		block, skip := c.split(off)
		n := len(p) / c.blockSize * c.blockSize
		var err error
		switch {
		case skip > 0 || n == 0:
			n = min(len(p), c.blockSize-skip)
			err = c.writePart(p[:n], block, skip, fresh)
		case direct:
			err = c.writeThrough(p[:n], block)
		default:
			err = c.writeWhole(p[:n], block)
		}
		if err != nil {
			return err
		}
		p, off = p[n:], off+int64(n)
	}
	return nil
}

func (c *Cache) writeThrough(p []byte, block uint64) error {
	for !c.invalidate(block, len(p)/c.blockSize) {
		if err := c.Writeback(); err != nil {
			return err
		}
	}
	defer c.InvalidateSnapshot()
	return c.disk.Write(p, block)
}

// invalidate forgets blocks that are about to be written past the cache. It refuses
// if one is yet to be written: a commit may count on Writeback for that block.
func (c *Cache) invalidate(block uint64, count int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := range uint64(count) {
		if c.unwritten(block+i) != nil {
			return false
		}
		c.clean.Delete(block + i)
	}
	return true
}

func (c *Cache) writePart(p []byte, block uint64, skip int, fresh bool) error {
	c.mu.Lock()
	if fresh || c.find(block) != nil {
		data := c.edit(block).data
		if fresh {
			clear(data)
		}
		copy(data[skip:], p)
		return c.unlockAndThrottle()
	}
	c.mu.Unlock()
	buffer := blockBuffers.Get().(*[maxBlockSize]byte)
	defer blockBuffers.Put(buffer)
	whole := buffer[:c.blockSize]
	if err := c.disk.Read(whole, block); err != nil {
		return err
	}
	copy(whole[skip:], p)
	return c.writeWhole(whole, block)
}

func (c *Cache) writeWhole(p []byte, block uint64) error {
	c.mu.Lock()
	for ; len(p) > 0; p, block = p[c.blockSize:], block+1 {
		copy(c.edit(block).data, p)
	}
	return c.unlockAndThrottle()
}

// edit returns a block's dirty page, with what the cache knew of its contents.
func (c *Cache) edit(block uint64) *page {
	p := c.find(block)
	c.clean.Delete(block)
	if old := p; old == nil || old.lent || old == c.writing[block] {
		p = c.newPage()
		if old != nil {
			copy(p.data, old.data)
		}
	}
	c.dirty[block], c.changed[block] = p, p
	return p
}

func (c *Cache) unlockAndThrottle() error {
	full := len(c.dirty) >= c.maxDirty
	c.mu.Unlock()
	if full {
		return c.Writeback()
	}
	return nil
}

// Writeback returns once the disk has every Write that came before. It does not flush.
func (c *Cache) Writeback() error { return c.writeback(false) }

// WritebackForCommit is Writeback for a caller that will flush, after which Snapshot can answer again.
func (c *Cache) WritebackForCommit() error { return c.writeback(true) }

func (c *Cache) writeback(forCommit bool) error {
	c.writebackMu.Lock()
	defer c.writebackMu.Unlock()
	if err := c.disk.Fault(); err != nil {
		return err
	}
	c.mu.Lock()
	c.writing, c.dirty, c.changed = c.dirty, map[uint64]*page{}, map[uint64]*page{}
	c.snapshotInvalid = !forCommit && (c.snapshotInvalid || len(c.writing) > 0)
	blocks := make([]disk.Block, 0, len(c.writing))
	for block, p := range c.writing {
		blocks = append(blocks, disk.Block{Number: block, Data: p.data})
	}
	c.mu.Unlock()

	if err := c.disk.WriteAll(blocks); err != nil {
		return err // the pages stay, so that reads still see them
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	for _, b := range blocks {
		if c.dirty[b.Number] == nil {
			c.clean.Put(b.Number, c.writing[b.Number])
		}
	}
	c.writing = nil
	return nil
}
