package writelog

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/duet/duet/nvme/internal/block"
)

// Replay writes the logged changes again and flushes them. No other command may
// be with the device meanwhile.
//
// The function run sends up to batchSize commands, in any order, and waits for
// them. It returns the first status that is not success as refusal, and err if
// the device did not answer. After an err the log is intact, and Replay must be
// repeated. After a refusal the device can go on, but no Flush succeeds again.
func (l *Log) Replay(batchSize int, run func([]block.Command) (refusal, err error)) error {
	if l.Empty() {
		return nil
	}
	var refusal error
	for _, batch := range append(slices.Collect(slices.Chunk(l.changes(), batchSize)), []block.Command{{Op: block.Flush}}) {
		refused, err := run(batch)
		if err != nil {
			return fmt.Errorf("write unflushed data again: %w", err)
		}
		refusal = cmp.Or(refusal, refused)
	}
	if refusal != nil {
		l.abandon(fmt.Errorf("the device refused them after it came back: %w", refusal))
	}
	_ = l.Flushed(l.Mark())
	return nil
}
