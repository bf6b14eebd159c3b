package file

import (
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/hooked"
)

// The numbers and layouts of <linux/io_uring.h>.
const (
	opFsync      = 3
	opReadFixed  = 4
	opWriteFixed = 5
	opFallocate  = 17
	opRead       = 22
	opWrite      = 23

	fsyncDatasync = 1

	enterGetEvents = 1 << 0
	enterExtArg    = 1 << 3

	featureSingleMmap = 1 << 0
	featureReadWrite  = 1 << 3 // RW_CUR_POS, which came with opRead and opFallocate
	featureExtArg     = 1 << 8

	registerBuffers   = 0
	unregisterBuffers = 1
	registerFiles     = 2

	submissionsOffset = 0x10000000
)

type ringParams struct {
	sqEntries, cqEntries, _, _, _, features uint32
	_                                       [4]uint32
	sq                                      struct {
		head, tail, _, _, _, _, array, _ uint32
		_                                uint64
	}
	cq struct {
		head, tail, _, _, _, entries, _, _ uint32
		_                                  uint64
	}
}

type submission struct {
	op              uint8
	_               [3]uint8
	fd              int32
	offset, address uint64
	length, flags   uint32
	tag             uint64
	_               [3]uint64
}

type completion struct {
	tag    uint64
	result int32
	_      uint32
}

// A ring is an io_uring. It asks for none of the modes that tie a ring to one
// thread or that hold completions back until that thread enters the kernel:
// the goroutine may have moved on.
type ring struct {
	fd                             int
	features                       uint32
	indexes, entries               []byte // the two mappings
	sqHead, sqTail, cqHead, cqTail *atomic.Uint32
	submissions                    []submission
	completions                    []completion
	tail                           uint32 // sqTail, with what is not yet published

	// The kernel is given their addresses, so they must not be on a stack.
	limit    unix.Timespec
	waitArgs struct{ _, _, limit uint64 }
}

func newRing(depth int) (*ring, error) {
	var p ringParams
	// This ring never touches a socket, so it need not keep the program's connections out of shared memory.
	fd, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP|hooked.Bypass, uintptr(depth), uintptr(unsafe.Pointer(&p)), 0)
	if errno != 0 {
		return nil, noUring(errno)
	}
	r := &ring{fd: int(fd), features: p.features}
	if err := r.mapRings(&p); err != nil {
		r.close()
		return nil, noUring(err)
	}
	return r, nil
}

func noUring(cause error) error {
	return fmt.Errorf("io_uring is forbidden or missing here: %w; add the option io=plain, as in PATH?io=plain", cause)
}

var saidNoUring sync.Once

// canUseUring tries to make a ring. The first time that this fails in a process, it logs why.
func canUseUring() bool {
	r, err := newRing(1)
	if err == nil {
		r.close()
		return true
	}
	saidNoUring.Do(func() {
		slog.Info("io_uring is forbidden or missing here, so file: uses plain reads and writes, which cost more CPU", "cause", errors.Unwrap(err))
	})
	return false
}

func (r *ring) mapRings(p *ringParams) (err error) {
	if need := uint32(featureSingleMmap | featureReadWrite); p.features&need != need {
		return errors.New("the kernel is older than 5.6")
	}
	const access, sharing = unix.PROT_READ | unix.PROT_WRITE, unix.MAP_SHARED | unix.MAP_POPULATE
	size := max(p.sq.array+4*p.sqEntries, p.cq.entries+p.cqEntries*uint32(unsafe.Sizeof(completion{})))
	r.indexes, err = unix.Mmap(r.fd, 0, int(size), access, sharing)
	if err != nil {
		return err
	}
	size = p.sqEntries * uint32(unsafe.Sizeof(submission{}))
	r.entries, err = unix.Mmap(r.fd, submissionsOffset, int(size), access, sharing)
	if err != nil {
		return err
	}
	word := func(at uint32) *atomic.Uint32 { return (*atomic.Uint32)(unsafe.Pointer(&r.indexes[at])) }
	r.sqHead, r.sqTail, r.cqHead, r.cqTail = word(p.sq.head), word(p.sq.tail), word(p.cq.head), word(p.cq.tail)
	r.submissions = unsafe.Slice((*submission)(unsafe.Pointer(&r.entries[0])), p.sqEntries)
	r.completions = unsafe.Slice((*completion)(unsafe.Pointer(&r.indexes[p.cq.entries])), p.cqEntries)
	for i := range p.sqEntries {
		word(p.sq.array + 4*i).Store(i)
	}
	return nil
}

// register pins memory, which saves doing so for each command. It fails beyond RLIMIT_MEMLOCK.
func (r *ring) register(memory []byte) bool {
	buffer := unix.Iovec{Base: &memory[0]}
	buffer.SetLen(len(memory))
	_, _, errno := unix.Syscall6(unix.SYS_IO_URING_REGISTER, uintptr(r.fd), registerBuffers, uintptr(unsafe.Pointer(&buffer)), 1, 0, 0)
	return errno == 0
}

// hold keeps a file open until the kernel frees the ring, which it does after the last command has ended.
func (r *ring) hold(fd int32) {
	_, _, _ = unix.Syscall6(unix.SYS_IO_URING_REGISTER, uintptr(r.fd), registerFiles, uintptr(unsafe.Pointer(&fd)), 1, 0, 0)
}

// next returns the entry to fill. The caller keeps within the ring's depth.
func (r *ring) next() *submission {
	s := &r.submissions[r.tail&uint32(len(r.submissions)-1)]
	r.tail++
	return s
}

func (r *ring) unsubmitted() uint32 { return r.tail - r.sqHead.Load() }
func (r *ring) hasCompletion() bool { return r.cqHead.Load() != r.cqTail.Load() }

// maxPerSubmit is the most entries that the kernel passes to the disk at once. It
// holds a longer batch back until all of it is prepared, and the disk idles meanwhile.
const maxPerSubmit = 2

// submit hands over the filled entries. After an error some are left.
func (r *ring) submit() unix.Errno {
	r.sqTail.Store(r.tail)
	for n := r.unsubmitted(); n > 0; n = r.unsubmitted() {
		taken, _, errno := unix.Syscall6(unix.SYS_IO_URING_ENTER, uintptr(r.fd), uintptr(min(n, maxPerSubmit)), 0, 0, 0, 0)
		if errno != 0 && errno != unix.EINTR {
			return errno
		}
		if taken == 0 {
			return unix.EAGAIN
		}
	}
	return 0
}

// withdraw takes back the newest entry that submit left.
func (r *ring) withdraw() (tag uint64) {
	r.tail--
	r.sqTail.Store(r.tail)
	return r.submissions[r.tail&uint32(len(r.submissions)-1)].tag
}

// block holds the thread until there is a completion or a signal, or limit has
// passed. It reports false in the last case, and if the kernel is older than 5.11.
func (r *ring) block(limit time.Duration) bool {
	if r.features&featureExtArg == 0 {
		return false
	}
	r.limit = unix.NsecToTimespec(int64(limit))
	r.waitArgs.limit = uint64(uintptr(unsafe.Pointer(&r.limit)))
	_, _, errno := unix.Syscall6(unix.SYS_IO_URING_ENTER, uintptr(r.fd), 0, 1, enterGetEvents|enterExtArg,
		uintptr(unsafe.Pointer(&r.waitArgs)), unsafe.Sizeof(r.waitArgs))
	return errno == 0 || errno == unix.EINTR
}

func (r *ring) close() {
	// The kernel frees a closed ring later, and its pinned memory would count until then.
	_, _, _ = unix.Syscall6(unix.SYS_IO_URING_REGISTER, uintptr(r.fd), unregisterBuffers, 0, 0, 0, 0)
	_ = unix.Munmap(r.entries)
	_ = unix.Munmap(r.indexes)
	_ = unix.Close(r.fd)
}
