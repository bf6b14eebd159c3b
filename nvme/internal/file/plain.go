package file

import (
	"errors"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/nvme/internal/block"
)

// maxWorkers bounds the threads that one queue keeps blocked in the kernel.
const maxWorkers = 32

// A plainQueue has goroutines make one blocking system call for each command.
type plainQueue struct {
	*driver
	// Each holds Info.Depth, so a send never blocks.
	commands chan block.Command
	ended    chan block.Completion

	armed atomic.Bool
	block.Signal
}

func newPlainQueue(d *driver) *plainQueue {
	q := &plainQueue{
		driver:   d,
		commands: make(chan block.Command, d.info.Depth),
		ended:    make(chan block.Completion, d.info.Depth),
		Signal:   block.NewSignal(),
	}
	for range min(d.info.Depth, maxWorkers) {
		go q.work()
	}
	return q
}

func (q *plainQueue) work() {
	for c := range q.commands {
		err := q.run(&c)
		for errors.Is(err, unix.EINTR) {
			err = q.run(&c)
		}
		q.ended <- block.Completion{Tag: c.Tag, Err: statusOf(c.Op, err)}
		if q.armed.Swap(false) {
			q.Fire()
		}
	}
}

func (q *plainQueue) run(c *block.Command) (err error) {
	switch c.Op {
	case block.Read:
		_, err = q.file.ReadAt(c.Data, c.Offset)
	case block.Write:
		_, err = q.file.WriteAt(c.Data, c.Offset)
	case block.Flush:
		err = flush(q.file)
	default:
		err = erase(q.fd, c)
	}
	return err
}

func (q *plainQueue) Submit(batch []block.Command) {
	for i := range batch {
		q.commands <- batch[i]
	}
}

func (q *plainQueue) Poll(done []block.Completion) int {
	n := min(len(done), len(q.ended))
	for i := range n {
		done[i] = <-q.ended
	}
	return n
}

func (q *plainQueue) Arm() bool {
	q.armed.Store(true)
	return len(q.ended) == 0
}

func (q *plainQueue) Close() error {
	close(q.commands)
	q.End()
	return nil
}
