package tcp

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/duet/duet/nvme/internal/block"
	"github.com/duet/duet/nvme/internal/writelog"
)

// replay makes the journal's changes durable through c, while no queue is
// attached. An error is the connection's. If the target refuses a change, the
// device goes on, but no Flush succeeds again.
func (c *connection) replay(j *writelog.Log, device *description, limit time.Duration) error {
	if j.Empty() {
		return nil
	}
	const batchSize = 32
	var refusal error
	for _, batch := range append(slices.Collect(slices.Chunk(j.Changes(), batchSize)), []block.Command{{Op: block.Flush}}) {
		refused, err := c.runBatch(batch, device, limit)
		if err != nil {
			return fmt.Errorf("write unflushed data again: %w", err)
		}
		refusal = cmp.Or(refusal, refused)
	}
	if refusal != nil {
		j.Abandon(j.Mark(), fmt.Errorf("the target refused them after a reconnect: %w", refusal))
	}
	_ = j.Flushed(j.Mark())
	return nil
}

// runBatch returns the first status that is not success, or the connection's failure.
func (c *connection) runBatch(batch []block.Command, device *description, limit time.Duration) (refusal, err error) {
	tasks := make([]*task, len(batch))
	for i := range batch {
		tasks[i] = &task{Command: batch[i]}
		tasks[i].build(device)
	}
	for len(tasks) > 0 {
		requests := make([]*request, len(tasks))
		for i, t := range tasks {
			requests[i] = &t.request
		}
		if err := c.run(limit, requests...); err != nil {
			return nil, err
		}
		tasks = slices.DeleteFunc(tasks, func(t *task) bool {
			if t.advance(device) {
				return false
			}
			refusal = cmp.Or(refusal, t.answer.Status.Err())
			return true
		})
	}
	return refusal, nil
}
