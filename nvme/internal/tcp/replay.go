package tcp

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/duet/duet/nvme/internal/block"
	"github.com/duet/duet/nvme/internal/writelog"
)

// replay writes the unflushed writes again through c, while no queue is attached.
func (c *connection) replay(log *writelog.Log, device *description, limit time.Duration) error {
	const batchSize = 32
	return log.Replay(batchSize, func(batch []block.Command) (refusal, err error) { return c.runBatch(batch, device, limit) })
}

// runBatch returns the first status that is not success, or the connection's failure.
func (c *connection) runBatch(batch []block.Command, device *description, limit time.Duration) (refusal, err error) {
	tasks := make([]*task, len(batch))
	for i := range batch {
		tasks[i] = &task{Command: batch[i]}
		tasks[i].build(device)
	}
	for deadline := time.Now().Add(limit); len(tasks) > 0; {
		requests := make([]*request, len(tasks))
		for i, t := range tasks {
			requests[i] = &t.request
		}
		if err := c.run(limit, requests...); err != nil {
			return nil, err
		}
		var delay time.Duration
		tasks = slices.DeleteFunc(tasks, func(t *task) bool {
			if t.answer.Status.Transient() {
				delay = max(delay, t.retryLater(device))
				t.build(device)
				return false
			}
			if t.advance(device) {
				return false
			}
			refusal = cmp.Or(refusal, t.answer.Status.Err())
			return true
		})
		if time.Now().Add(delay).After(deadline) && delay > 0 {
			return nil, fmt.Errorf("the target still answers with: %w", tasks[0].refusal)
		}
		if err := sleep(c.association.life, delay); err != nil {
			return nil, err
		}
	}
	return refusal, nil
}
