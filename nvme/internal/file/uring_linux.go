package file

import (
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/fdwait"
	"github.com/duet/duet/nvme/internal/block"
)

const (
	// maxPinned bounds the memory that is registered, since that makes all of it resident.
	maxPinned = 256 << 20
	// maxRetries bounds the resends of a command that makes no progress.
	maxRetries = 16
	// blockLimit is how long Wait holds its thread before it turns to the netpoller.
	blockLimit = 2 * time.Millisecond
)

// A uringQueue makes one system call for two commands, none to poll or arm, and one to wait.
type uringQueue struct {
	fd              int32
	ring            *ring
	readOp, writeOp uint8
	commands        []uringCommand // by tag
	open            atomic.Int32
	// refused holds the commands that the kernel would not take.
	refused []block.Completion

	mayBlock bool
	waiter   *fdwait.Waiter
	armed    chan struct{}
	waiting  sync.Mutex // keeps the ring mapped under Wait
	closed   atomic.Bool
}

// A uringCommand is what is left of a command.
type uringCommand struct {
	block.Command
	retries int
}

func newUringQueue(d *driver) (block.Queue, error) {
	r, err := newRing(d.info.Depth)
	if err != nil {
		return nil, err
	}
	waiter, err := fdwait.New(r.fd)
	if err != nil {
		r.close()
		return nil, err
	}
	q := &uringQueue{
		fd: int32(d.fd), ring: r, waiter: waiter,
		readOp: opRead, writeOp: opWrite,
		commands: make([]uringCommand, d.info.Depth),
		// A thread in a system call keeps its P for a while, and the network may need the only one.
		mayBlock: runtime.GOMAXPROCS(0) > 1,
		armed:    make(chan struct{}, 1),
	}
	r.hold(int32(d.pipeWriter.Fd()))
	if len(d.memory) <= maxPinned && r.register(d.memory) {
		q.readOp, q.writeOp = opReadFixed, opWriteFixed
	}
	return q, nil
}

func (q *uringQueue) Submit(batch []block.Command) {
	q.open.Add(int32(len(batch)))
	for i := range batch {
		c := &q.commands[batch[i].Tag]
		c.Command, c.retries = batch[i], 0
		q.prepare(&c.Command)
	}
	q.submit()
}

func (q *uringQueue) prepare(c *block.Command) {
	s := q.ring.next()
	*s = submission{fd: q.fd, offset: uint64(c.Offset), tag: c.Tag}
	switch c.Op {
	case block.Read, block.Write:
		s.address, s.length = uint64(uintptr(unsafe.Pointer(&c.Data[0]))), uint32(len(c.Data))
		s.op = q.readOp
		if c.Op == block.Write {
			s.op = q.writeOp
		}
		if c.FUA {
			s.flags = unix.RWF_DSYNC
		}
	case block.Flush:
		s.op, s.flags = opFsync, fsyncDatasync
	default:
		s.op, s.address, s.length = opFallocate, uint64(c.Length), eraseMode(c.Op)
	}
}

// submit fails what the kernel will not take, which happens when it is out of memory.
func (q *uringQueue) submit() {
	errno := q.ring.submit()
	if errno == 0 {
		return
	}
	for q.ring.unsubmitted() > 0 {
		tag := q.ring.withdraw()
		q.refused = append(q.refused, block.Completion{Tag: tag, Err: statusOf(q.commands[tag].Op, errno)})
	}
	q.waiter.Ring()
}

func (q *uringQueue) Poll(done []block.Completion) (n int) {
	if len(q.refused) > 0 {
		n = copy(done, q.refused)
		q.refused = q.refused[n:]
	}
	r := q.ring
	head, tail := r.cqHead.Load(), r.cqTail.Load()
	if head == tail && n == 0 {
		return 0
	}
	for ; head != tail && n < len(done); head++ {
		entry := r.completions[head&uint32(len(r.completions)-1)]
		c := &q.commands[entry.tag]
		if again, err := c.advance(entry.result); again {
			q.prepare(&c.Command)
		} else {
			done[n] = block.Completion{Tag: entry.tag, Err: err}
			n++
		}
	}
	r.cqHead.Store(head)
	q.open.Add(int32(-n))
	if r.unsubmitted() > 0 {
		q.submit()
	}
	return n
}

// advance takes the kernel's result for c, and says whether the rest must be sent again.
func (c *uringCommand) advance(result int32) (again bool, err error) {
	switch {
	case int(result) >= len(c.Data):
		return false, nil
	case result > 0:
		c.Data, c.Offset = c.Data[result:], c.Offset+int64(result)
		return true, nil
	case result == 0:
		return false, errShrunk
	}
	errno := unix.Errno(-result)
	// The kernel ends the commands of a thread that exits in one of these ways.
	if errno == unix.ECANCELED || errno == unix.EINTR || errno == unix.EAGAIN || errno == unix.EFAULT {
		c.retries++
		if c.retries <= maxRetries {
			return true, nil
		}
	}
	return false, statusOf(c.Op, errno)
}

func (q *uringQueue) Arm() bool {
	if q.ring.hasCompletion() || len(q.refused) > 0 {
		return false
	}
	q.release()
	return true
}

// release lets one Wait go on to watch the ring.
func (q *uringQueue) release() {
	select {
	case q.armed <- struct{}{}:
	default:
	}
}

// Wait first blocks in the ring. The kernel posts a completion on the thread
// that submitted, so by way of the netpoller it would cost a second wake-up and
// three more system calls.
func (q *uringQueue) Wait() error {
	q.waiting.Lock()
	defer q.waiting.Unlock()
	if !q.closed.Load() {
		<-q.armed
	}
	if q.closed.Load() {
		return os.ErrClosed
	}
	if q.ring.hasCompletion() || q.mayBlock && q.open.Load() > 0 && q.ring.block(blockLimit) {
		return nil
	}
	if q.waiter.Arm() {
		_ = q.waiter.Wait() // Close rings, and closes the waiter only after this returns
	}
	return nil
}

func (q *uringQueue) Close() error {
	q.closed.Store(true)
	q.release()
	q.waiter.Ring()
	q.waiting.Lock()
	defer q.waiting.Unlock()
	err := q.waiter.Close()
	q.ring.close()
	return err
}
