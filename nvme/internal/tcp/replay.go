package tcp

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/duet/duet/nvme/internal/block"
	"github.com/duet/duet/nvme/internal/spec"
)

// replay makes the journal's changes durable through c, while no queue is
// attached. An error is the connection's. If the target refuses a change, the
// device goes on, but no Flush succeeds again.
func (j *journal) replay(c *connection, namespace *spec.Namespace, limit time.Duration) error {
	if j.empty() {
		return nil
	}
	const batchSize = 32
	var refusal error
	for _, batch := range append(slices.Collect(slices.Chunk(j.changes(), batchSize)), []block.Command{{Op: block.Flush}}) {
		requests := make([]*request, len(batch))
		for i := range batch {
			t := &task{Command: batch[i]}
			t.build(namespace)
			requests[i] = &t.request
		}
		if err := c.run(limit, requests...); err != nil {
			return fmt.Errorf("write unflushed data again: %w", err)
		}
		for _, r := range requests {
			refusal = cmp.Or(refusal, r.answer.Status.Err())
		}
	}
	if refusal != nil {
		j.abandon(j.mark(), fmt.Errorf("the target refused them after a reconnect: %w", refusal))
	}
	_ = j.flushed(j.mark())
	return nil
}
