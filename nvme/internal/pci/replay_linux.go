package pci

import (
	"cmp"
	"fmt"
	"time"

	"github.com/duet/duet/nvme/internal/block"
	"github.com/duet/duet/nvme/internal/spec"
)

// replayBufferSize is the most data that a command can name without a PRP list.
const replayBufferSize = 2 * spec.PageSize

// replay writes the unflushed writes again after a reset, while the queues are
// suspended. The specification does not promise that a write cache outlasts a
// reset, and a controller that crashed or lost power has lost it.
func (d *driver) replay() error {
	err := d.log.Replay(1, func(batch []block.Command) (refusal, err error) {
		c := batch[0]
		for rest := c.Data; len(rest) > replayBufferSize; c.Offset += replayBufferSize {
			c.Data, rest = rest[:replayBufferSize], rest[replayBufferSize:]
			refused, err := d.replayCommand(&c)
			if err != nil {
				return nil, err
			}
			c.Data, refusal = rest, cmp.Or(refusal, refused)
		}
		refused, err := d.replayCommand(&c)
		return cmp.Or(refusal, refused), err
	})
	if err != nil {
		// A drive that needs longer than a short timeout allows must get there in the end.
		d.replayLimit = min(2*d.replayLimit, d.adminLimit())
	}
	return err
}

// replayCommand runs c on the first queue's ring.
func (d *driver) replayCommand(c *block.Command) (refusal, err error) {
	var entry spec.Command
	d.namespace.Build(&entry, c)
	switch c.Op {
	case block.Write:
		copy(d.replayBuffer.bytes, c.Data)
		entry.Pointer[0] = d.replayBuffer.address
		if len(c.Data) > spec.PageSize {
			entry.Pointer[1] = d.replayBuffer.address + spec.PageSize
		}
	case block.Discard:
		d.namespace.PutRange(d.replayBuffer.bytes, c)
		entry.Pointer[0] = d.replayBuffer.address
	default:
	}
	q := d.queues[0]
	for began := time.Now(); time.Since(began) < d.adminLimit(); {
		_, status, err := d.exchange(&q.ring, "take a write again", entry, d.replayLimit)
		if err != nil || !status.Transient() {
			return status.Err(), err
		}
		for until := time.Now().Add(q.retryDelays.For(status)); ; {
			time.Sleep(d.plan.tick)
			if err := d.checkDeadlines(); err != nil {
				return nil, err
			}
			if time.Now().After(until) {
				break
			}
		}
	}
	return nil, fmt.Errorf("the namespace stays unavailable: %w", block.StatusTimeout)
}
