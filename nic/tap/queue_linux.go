package tap

import (
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver/sleeper"
	"github.com/duet/duet/nic/driver/virtio"
)

const (
	maxRecord = virtio.MaxRecord
	// batchSpace bounds the bytes of a batch, each way. Records are packed
	// from its start, so a batch of small frames stays in the cache.
	batchSpace = 8 * maxRecord
	// maxStaged bounds the frames of an outgoing batch.
	maxStaged = 256
)

var errRemoved = fmt.Errorf("tap: the device is gone: %w", unix.ENODEV)

// A queue is one descriptor of the device, which takes a system call per frame.
type queue struct {
	sleeper  *sleeper.Sleeper
	fd       int
	longest  int // frame that may be staged
	received []byte
	outgoing []byte // the staged records, end to end
	staged   []virtio.Record
	flushed  int // how many of staged Flush has seen
	sent     int // how many of staged the kernel has taken

	oversize, unsent atomic.Uint64
}

// newQueue owns fd, and closes it on failure.
func newQueue(fd, longest int) (*queue, error) {
	s, err := sleeper.New(fd)
	if err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	return &queue{
		sleeper:  s,
		fd:       fd,
		longest:  longest,
		received: make([]byte, batchSpace),
		outgoing: make([]byte, 0, batchSpace),
		staged:   make([]virtio.Record, 0, maxStaged),
	}, nil
}

func (q *queue) Receive(batch []nic.Frame) (n int, err error) {
	if err := q.sleeper.Err(); err != nil {
		return 0, err
	}
	// The kernel cuts short a frame that does not fit, so every read has room for the longest.
	for space := q.received; n < len(batch) && len(space) >= maxRecord; {
		size, errno := q.transfer(unix.SYS_READ, unsafe.Pointer(&space[0]), maxRecord)
		if errno != 0 {
			if n > 0 {
				return n, nil // a lasting error comes again
			}
			return 0, fatal("tap: read", errno)
		}
		if size < virtio.HeaderLen+nic.HeaderLen || size > maxRecord {
			q.oversize.Add(1)
			break
		}
		batch[n] = nic.Frame{Data: space[virtio.HeaderLen:size:size], Checksum: (*virtio.Header)(space).ChecksumState()}
		space = space[size:]
		n++
	}
	return n, nil
}

func (q *queue) Stage(size int, offload nic.Offload) []byte { return q.StageHead(size, nil, offload) }

func (q *queue) StageHead(size int, tail []byte, offload nic.Offload) []byte {
	if q.joinLast(); len(q.staged) == maxStaged {
		return nil
	}
	record, head := virtio.Append(&q.outgoing, q.longest, size, tail, offload)
	if head != nil {
		q.staged = append(q.staged, record)
	}
	return head
}

func (q *queue) joinLast() {
	if virtio.JoinLast(&q.outgoing, q.staged[q.flushed:]) {
		q.staged = q.staged[:len(q.staged)-1]
	}
}

func (q *queue) Flush() (pending bool, err error) {
	q.joinLast()
	for q.flushed = len(q.staged); q.sent < len(q.staged); q.sent++ {
		q.staged[q.sent].Finish()
		_, errno := q.transfer(unix.SYS_WRITEV, unsafe.Pointer(&q.staged[q.sent]), q.staged[q.sent].Pieces())
		if errno == unix.EAGAIN { // only on a device with a TUNSETSNDBUF limit
			return true, nil
		}
		if err := fatal("tap: write", errno); err != nil {
			return false, err
		}
		if errno != 0 {
			q.unsent.Add(1)
		}
	}
	clear(q.staged) // lets go of the tails
	q.outgoing, q.staged, q.flushed, q.sent = q.outgoing[:0], q.staged[:0], 0, 0
	return false, nil
}

// transfer reads or writes one record. It never waits, so the scheduler need not know.
func (q *queue) transfer(call uintptr, record unsafe.Pointer, length int) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall(call, uintptr(q.fd), uintptr(record), uintptr(length))
	return int(n), errno
}

// fatal returns nil for what costs at most one frame: nothing to read, a device
// that is down (EIO), a frame that the kernel refuses (EINVAL), no memory.
func fatal(call string, errno unix.Errno) error {
	switch errno {
	case 0, unix.EAGAIN, unix.EINTR, unix.EIO, unix.EINVAL, unix.ENOMEM, unix.ENOBUFS:
		return nil
	case unix.EBADFD:
		return errRemoved
	default:
		return os.NewSyscallError(call, errno)
	}
}

func (q *queue) Arm() bool       { return q.sleeper.Arm() }
func (q *queue) Wait() error     { return q.sleeper.Wait() }
func (q *queue) Descriptor() int { return q.fd }

// drain offers again the frames that a Flush left pending, and drops those only staged. It stops at a
// frame with a tail, since that memory may have other contents by now.
func (q *queue) drain(deadline time.Time) {
	q.staged = q.staged[:q.flushed]
	if i := slices.IndexFunc(q.staged[q.sent:], func(r virtio.Record) bool { return r.Pieces() > 1 }); i >= 0 {
		q.staged, q.flushed = q.staged[:q.sent+i], q.sent+i
	}
	for pending, _ := q.Flush(); pending && time.Now().Before(deadline); pending, _ = q.Flush() {
		time.Sleep(time.Millisecond)
	}
}

func (q *queue) close() error {
	q.sleeper.Close()
	return os.NewSyscallError("close", unix.Close(q.fd))
}
