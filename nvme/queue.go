package nvme

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/duet/duet/nvme/internal/block"
)

// ErrQueueFull is the error of a Submit that found Info.Depth commands open.
// Poll, and submit the rest.
var ErrQueueFull = errors.New("the queue is full; poll for completions first")

// A Queue takes batches of commands and gives their
// completions, without copying or allocating. It is meant for one loop, though
// any goroutine may call it. Commands make progress only while it is polled.
type Queue struct {
	device *Device
	memory []byte // where Data must lie

	mu       sync.Mutex
	splitter *splitter
	closed   bool

	// waiting lets only one goroutine into the transport's Wait, as the transport requires.
	waiting sync.Mutex
}

// Submit starts commands[:n], each of which will complete exactly once. It
// does not wait for the device. If n < len(commands), err says why commands[n]
// was refused: [ErrQueueFull], os.ErrClosed, or a [Status] for a bad command.
func (q *Queue) Submit(commands []Command) (n int, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return 0, os.ErrClosed
	}
	for ; n < len(commands); n++ {
		c := &commands[n]
		if err = q.check(c); err != nil {
			break
		}
		if q.splitter.full() {
			err = ErrQueueFull
			break
		}
		q.splitter.add(c)
	}
	q.splitter.send()
	return n, err
}

func (q *Queue) check(c *Command) error {
	info := &q.device.info
	length := c.Length
	switch c.Op {
	case Flush:
		return nil
	case Read, Write:
		length = int64(len(c.Data))
		at, size := offsetIn(q.memory, c.Data), uintptr(len(q.memory))
		if at >= size || uintptr(length) > size-at || at&uintptr(min(info.BlockSize, pageSize)-1) != 0 {
			return fmt.Errorf("%w: Data must be whole blocks of a buffer from this device's Alloc", block.StatusInvalidField)
		}
	case Discard, WriteZeroes:
	default:
		return fmt.Errorf("%w: there is no Op %d", block.StatusInvalidOpcode, c.Op)
	}
	if c.Op != Read && info.ReadOnly {
		return errReadOnly
	}
	if length == 0 || (c.Offset|length)&int64(info.BlockSize-1) != 0 {
		return fmt.Errorf("%w: %d bytes at %d; give one or more whole blocks of %d",
			block.StatusInvalidField, length, c.Offset, info.BlockSize)
	}
	return q.device.checkRange(c.Offset, length)
}

// Poll fills done[:n] with commands that have ended. It does not wait.
func (q *Queue) Poll(done []Completion) (n int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return 0
	}
	return q.splitter.poll(done)
}

// Arm asks that Wait return once Poll has work. It reports false if Poll has
// some already, and then there is no need to wait. Until it fires, it also
// covers commands that are submitted later, and their timeouts.
func (q *Queue) Arm() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.closed || q.splitter.arm()
}

// Wait sleeps until an Arm has fired, and may return early. Other goroutines
// may use the queue meanwhile. After Close it returns os.ErrClosed.
func (q *Queue) Wait() error {
	q.waiting.Lock()
	defer q.waiting.Unlock()
	return q.splitter.transport.Wait()
}

// Close waits for the open commands, drops their completions and ends Wait.
func (q *Queue) Close() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return os.ErrClosed
	}
	q.closed = true
	q.drain()
	err := q.splitter.transport.Close()
	// The device's memory must outlast a Wait that is on its way out.
	q.waiting.Lock()
	defer q.waiting.Unlock()
	q.device.forget(q)
	return err
}

// drain sleeps between polls instead of calling Wait, which another goroutine may be in.
func (q *Queue) drain() {
	var done [32]Completion
	for !q.splitter.idle() {
		if q.splitter.poll(done[:]) == 0 {
			time.Sleep(200 * time.Microsecond)
		}
	}
}
