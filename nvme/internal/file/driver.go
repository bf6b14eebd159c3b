package file

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/nvme/internal/block"
)

type driver struct {
	file   *os.File
	fd     int
	plain  bool
	info   block.Info
	memory []byte
	// kernelPartitions keep the kernel from mounting the partition that was claimed.
	kernelPartitions []*os.File
	// Each io_uring holds the write end of this pipe, so it ends only when no command of this process can still run.
	pipeReader, pipeWriter *os.File
}

// Open opens the file or block device at path, which must exist.
func Open(path string, values url.Values, config block.Config) (block.Driver, error) {
	o, err := parseOptions(values)
	if err != nil {
		return nil, err
	}
	open := claim
	if config.Unclaimed {
		open = openUnclaimed
	}
	f, err := open(path, config.ReadOnly)
	if err != nil {
		return nil, err
	}
	d := &driver{file: f, fd: int(f.Fd()), plain: o.io == plainIO || o.io == anyIO && !canUseUring()}
	if err := d.setUp(o, config); err != nil {
		release(f)
		return nil, err
	}
	return d, nil
}

func (d *driver) setUp(o options, config block.Config) error {
	size, err := d.file.Seek(0, io.SeekEnd) // unlike Stat, right for a block device
	if err != nil {
		return err
	}
	if !o.cached {
		if err := bypassCache(d.fd); err != nil {
			return fmt.Errorf("its file system has no direct I/O: %w; to go through the page cache, add the option direct=false, as in PATH?direct=false", err)
		}
	}
	least := leastBlockSize(d.fd)
	blockSize := cmp.Or(o.blockSize, least)
	if blockSize < least {
		return fmt.Errorf("its disk has blocks of %d bytes; leave out block=%d", least, blockSize)
	}
	if size < int64(blockSize) {
		return fmt.Errorf("it has %d bytes, less than a block; give it a size, as with truncate -s 1G", size)
	}
	d.info = block.Info{
		Transport: "file", Size: size - size%int64(blockSize), BlockSize: blockSize,
		MaxTransfer: 4 << 20, MaxErase: 1 << 30, Queues: config.Queues, Depth: config.Depth,
		ReadOnly: config.ReadOnly, WriteCache: true, Discard: canErase, WriteZeroes: canErase,
		// In the page cache, a forced write would use up the one report of another write's failure, which a Flush must get.
		FUA: !d.plain && !o.cached,
	}
	d.memory, err = unix.Mmap(-1, 0, config.Memory, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return fmt.Errorf("map %d bytes for buffers: %w; ask for less memory", config.Memory, err)
	}
	preferHugePages(d.memory)
	d.pipeReader, d.pipeWriter, err = os.Pipe()
	if err != nil {
		_ = unix.Munmap(d.memory)
	}
	return err
}

// Descriptors implements [block.Sharer].
func (d *driver) Descriptors() []int {
	descriptors := []int{d.fd, int(d.pipeReader.Fd())}
	for _, f := range d.kernelPartitions {
		descriptors = append(descriptors, int(f.Fd()))
	}
	return descriptors
}

// FlushDirectly implements [block.DirectFlusher]. io_uring would pass a flush to a thread of its own, which takes two more wake-ups.
// But a thread in a system call keeps its P for a while, and the network may need the only one.
func (d *driver) FlushDirectly() (done bool, err error) {
	if runtime.GOMAXPROCS(0) == 1 {
		return false, nil
	}
	return true, statusOf(block.Flush, flush(d.file))
}

func (d *driver) Info() block.Info { return d.info }
func (d *driver) Memory() []byte   { return d.memory }

func (d *driver) SyscallConn() (syscall.RawConn, error) { return d.file.SyscallConn() }

func (d *driver) NewQueue() (block.Queue, error) {
	if d.plain {
		return newPlainQueue(d), nil
	}
	return newUringQueue(d)
}

func (d *driver) Close() error {
	d.releaseKernelPartitions()
	release(d.file)
	_, _ = d.pipeReader.Close(), d.pipeWriter.Close()
	return unix.Munmap(d.memory)
}

var errShrunk = fmt.Errorf("%w: the file has shrunk since it was opened", block.StatusOutOfRange)

// statusOf gives the kernel's error for op the status that a drive would give.
func statusOf(op block.Op, err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, io.EOF) {
		return errShrunk
	}
	var errno unix.Errno
	if errors.As(err, &errno) {
		err = errno // without the path, which package nvme adds
	}
	status := block.MediaError(op)
	switch {
	case errno == unix.ENOSPC, errno == unix.EDQUOT, errno == unix.EFBIG:
		status = block.StatusCapacityExceeded
	case errno == unix.EROFS, errno == unix.EPERM:
		status = block.StatusWriteProtected
	case errors.Is(errno, errors.ErrUnsupported):
		status = block.StatusInvalidOpcode
	case errno == unix.EINVAL:
		status = block.StatusInvalidField
	case errno != unix.ETIMEDOUT && errno != unix.ENOLINK: // these two say that the kernel cannot reach the disk
	case op == block.Flush:
		// The kernel may have dropped what it could not write, so a second try would prove nothing.
		return fmt.Errorf("%w: %s", status, err.Error())
	default:
		status = block.StatusTimeout
	}
	return fmt.Errorf("%w: %w", status, err)
}
