package nvme

import "github.com/duet/duet/fetchcache"

// A transfer keeps up to window chunks open, so that the device works while others are copied.
const (
	chunkSize = 256 << 10
	window    = 6
)

// A call is one use of the easy form. The caller's buffer may change under it,
// so each byte is fetched once, into staging memory, and digests and resends use that copy.
type call struct {
	*Device
	stalls uint64 // the lane's count at the start
}

// do runs a command that has no data.
func (c call) do(command Command) error {
	s, err := c.lane.acquire(0, c.stalls)
	if err != nil {
		return err
	}
	defer c.lane.release(s)
	c.lane.start(s, command)
	return c.lane.await(s)
}

// patch writes p, which lies within one block.
func (c call) patch(p fetchcache.Memory, off int64) error {
	if p.Len() == 0 {
		return nil
	}
	size := int64(c.info.BlockSize)
	edge := &c.edges[off/size%int64(len(c.edges))]
	edge.Lock()
	defer edge.Unlock()
	s, err := c.lane.acquire(int(size), c.stalls)
	if err != nil {
		return err
	}
	defer c.lane.release(s)
	skip := off % size
	c.lane.start(s, Command{Op: Read, Offset: off - skip})
	if err := c.lane.await(s); err != nil {
		return err
	}
	s.fetch(s.data[skip:][:p.Len()], p, 0)
	c.lane.start(s, Command{Op: Write, Offset: off - skip})
	return c.lane.await(s)
}

// A chunk is an open command of a transfer. The n bytes after skip in its buffer are the caller's.
type chunk struct {
	*step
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
			// To wait for room while holding some could deadlock with another call.
			if started == ended {
				next.step, err = c.lane.acquire(size, c.stalls)
			} else {
				next.step = c.lane.tryAcquire(size)
			}
			if next.step == nil {
				break
			}
			if op == Write {
				next.fetch(next.data, p, sent)
			}
			c.lane.start(next.step, Command{Op: op, Offset: at - int64(next.skip)})
			ring[started%window] = next
			started++
			sent += next.n
		}
		if started == ended {
			return done, err
		}
		oldest := ring[ended%window]
		ended++
		if outcome := c.lane.await(oldest.step); err == nil {
			err = outcome
		}
		if err == nil {
			if op == Read {
				oldest.deliver(p, done, oldest.data[oldest.skip:][:oldest.n])
			}
			done += oldest.n
		}
		c.lane.release(oldest.step)
	}
}

// fetch fills dst from the caller's buffer. One range within bounds cannot fail.
func (s *step) fetch(dst []byte, p fetchcache.Memory, off int) {
	_ = s.cache.FetchZeroCopy(dst, p, off)
	s.cache.End()
}

// deliver is the reverse of fetch.
func (s *step) deliver(p fetchcache.Memory, off int, src []byte) {
	_ = s.cache.Write(p, off, src)
	s.cache.End()
}
