package vhostuser

import (
	"fmt"
	"sync"

	"github.com/duet/duet/nvme/internal/block"
)

var errCacheLost = fmt.Errorf("%w: the connection to the back end was lost, and perhaps the writes since the last flush; "+
	"open the device again, and check its contents", block.StatusWriteFault)

// A volatileCache knows whether a back end that keeps writes in its own memory may have lost any.
type volatileCache struct {
	mu sync.Mutex
	// changes counts those that have succeeded, and flushed those of them that a Flush has covered.
	changes, flushed uint64
	lost             bool
}

// mark names the changes that a Flush sent after this call covers.
func (c *volatileCache) mark() uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.changes
}

// succeeded notes the command in s, and returns why a Flush must fail all the same.
func (c *volatileCache) succeeded(s *slot) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch s.Op {
	case block.Write, block.WriteZeroes:
		c.changes++
	case block.Flush:
		if c.lost {
			return errCacheLost
		}
		c.flushed = max(c.flushed, s.covers)
	default: // what a Discard leaves is undefined anyway
	}
	return nil
}

// disconnected follows the last completion of a session.
func (c *volatileCache) disconnected() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lost = c.lost || c.flushed < c.changes
}
