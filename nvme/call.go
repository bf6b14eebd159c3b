package nvme

import (
	"github.com/duet/duet/fetchcache"
	"github.com/duet/duet/nvme/internal/block"
)

// A transfer keeps up to window chunks open, so that the device works while others are copied.
const (
	chunkSize = 256 << 10
	window    = 6
)

// A call is one blocking call of a Device, such as ReadAt. The caller's buffer may change under it,
// so each byte is fetched once, into staging memory, and digests and resends use that copy.
type call struct {
	*Device
	stalls uint64 // the shared queue's count at the start
}

// do runs a command that has no data.
func (c call) do(command Command) error {
	s, err := c.shared.acquire(0, c.stalls)
	if err != nil {
		return err
	}
	defer c.shared.release(s)
	if flusher, ok := c.driver.(block.DirectFlusher); ok && command.Op == Flush {
		if done, err := flusher.FlushDirectly(); done {
			return c.flushes.result(err)
		}
	}
	c.shared.start(s, command)
	return c.shared.await(s)
}

// writePartial writes p, which lies within one block, by reading the block and writing it back.
func (c call) writePartial(p fetchcache.Memory, off int64) error {
	if p.Len() == 0 {
		return nil
	}
	size := int64(c.info.BlockSize)
	lock := &c.partialWrites[off/size%int64(len(c.partialWrites))]
	lock.Lock()
	defer lock.Unlock()
	s, err := c.shared.acquire(int(size), c.stalls)
	if err != nil {
		return err
	}
	defer c.shared.release(s)
	skip := off % size
	c.shared.start(s, Command{Op: Read, Offset: off - skip})
	if err := c.shared.await(s); err != nil {
		return err
	}
	s.fetch(s.data[skip:][:p.Len()], p, 0)
	c.shared.start(s, Command{Op: Write, Offset: off - skip})
	return c.shared.await(s)
}

// A chunk is an open command of a transfer. The n bytes after skip in its buffer are the caller's.
type chunk struct {
	*slot
	skip, n int
}

// transfer reads into p, or writes p, which must then be whole blocks. It
// returns how many bytes were done before the first error.
func (c call) transfer(op Op, p fetchcache.Memory, off int64) (done int, err error) {
	var (
		ring           [window]chunk
		started, ended int // chunks
		sent           int // bytes
	)
	for {
		for err == nil && sent < p.Len() && started-ended < window {
			at := off + int64(sent)
			next := chunk{skip: int(at & int64(c.info.BlockSize-1))}
			next.n = min(p.Len()-sent, chunkSize-next.skip)
			size := roundUp(next.skip+next.n, c.info.BlockSize)
			// Waiting for a slot while holding another could deadlock with another call.
			if started == ended {
				next.slot, err = c.shared.acquire(size, c.stalls)
			} else {
				next.slot = c.shared.tryAcquire(size)
			}
			if next.slot == nil {
				break
			}
			if op == Write {
				next.fetch(next.data, p, sent)
			}
			c.shared.start(next.slot, Command{Op: op, Offset: at - int64(next.skip)})
			ring[started%window] = next
			started++
			sent += next.n
		}
		if started == ended {
			return done, err
		}
		oldest := ring[ended%window]
		ended++
		if outcome := c.shared.await(oldest.slot); err == nil {
			err = outcome
		}
		if err == nil {
			if op == Read {
				oldest.deliver(p, done, oldest.data[oldest.skip:][:oldest.n])
			}
			done += oldest.n
		}
		c.shared.release(oldest.slot)
	}
}

// fetch fills dst from the caller's buffer. One range within bounds cannot fail.
func (s *slot) fetch(dst []byte, p fetchcache.Memory, off int) {
	_ = s.cache.FetchZeroCopy(dst, p, off)
	s.cache.End()
}

// deliver copies src to the caller's buffer.
func (s *slot) deliver(p fetchcache.Memory, off int, src []byte) {
	_ = s.cache.Write(p, off, src)
	s.cache.End()
}
