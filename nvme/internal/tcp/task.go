package tcp

import (
	"time"

	"github.com/duet/duet/nvme/internal/block"
	"github.com/duet/duet/nvme/internal/spec"
)

const (
	// statusLinuxUnsupported is Linux's answer to a command that it advertises but its backing file cannot do.
	statusLinuxUnsupported block.Status = 0x183
	// maxErase keeps a WriteZeroes within its timeout even as plain writes.
	maxErase = 8 << 20
	// The delay before a command is sent again after a transient status doubles from the first to the last.
	firstRetryDelay, lastRetryDelay = 5 * time.Millisecond, 250 * time.Millisecond
)

var zeroes [maxTransfer]byte

// A task is a command from Submit to its completion, through any number of connections.
type task struct {
	block.Command
	request
	// extent is the data of a Discard.
	extent [spec.RangeSize]byte
	// zeroed is how much of a WriteZeroes has been sent as plain writes.
	zeroed int64

	open     bool
	number   uint64 // the order of submission
	deadline time.Time
	// reserved says that the log has reserved room for it.
	reserved bool
	// mark is what a Flush covers in the log.
	mark uint64

	// refusal is the last transient status that the target gave, and backoff the delay that followed.
	refusal block.Status
	backoff time.Duration
	// retryAt is when the task is to be sent again, and zero unless it is waiting for that.
	retryAt time.Time
}

func (t *task) build(d *description) {
	d.namespace.Build(&t.entry, &t.Command)
	t.send, t.receive, t.zeroed = nil, nil, 0
	switch t.Op {
	case block.Read:
		t.receive = t.Data
	case block.Write:
		t.send = t.Data
	case block.Discard:
		t.send = t.extent[:]
		d.namespace.PutRange(t.send, &t.Command)
	case block.Flush, block.WriteZeroes:
	}
}

// retryLater notes a transient status, and returns how long to wait before the next attempt.
func (t *task) retryLater(d *description) time.Duration {
	t.refusal, t.backoff = t.answer.Status.Code(), min(max(2*t.backoff, firstRetryDelay), lastRetryDelay)
	return max(t.backoff, d.retryDelays.For(t.answer.Status))
}

func (t *task) changes() bool { return t.Op != block.Read && t.Op != block.Flush }

// advance follows an answer. It reports whether the task has a further request
// to send: the next plain write of a WriteZeroes that the target could not do.
func (t *task) advance(d *description) bool {
	if t.Op != block.WriteZeroes {
		return false
	}
	status := t.answer.Status.Code()
	unsupported := t.zeroed == 0 && (status == statusLinuxUnsupported || status == block.StatusInvalidOpcode)
	unfinished := t.zeroed > 0 && t.zeroed < t.Length && status == 0
	if !unsupported && !unfinished {
		return false
	}
	t.send = zeroes[:min(t.Length-t.zeroed, int64(d.info.MaxTransfer))]
	d.namespace.Build(&t.entry, &block.Command{Op: block.Write, FUA: t.FUA, Offset: t.Offset + t.zeroed, Data: t.send})
	t.zeroed += int64(len(t.send))
	return true
}
