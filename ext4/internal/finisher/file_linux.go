package finisher

import (
	"errors"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/finisher/devices"
)

// lastWriteLimit bounds the wait for a dead program's writes, since a child that it has forked may keep the
// pipe open. It is below the 45 seconds for which the kernel honours the image's lease.
const lastWriteLimit = 30 * time.Second

// A sharedFile is a device on the dead program's own open file. The locks and the lease belong
// to that, so they have not lapsed, and other programs wait until this process has exited.
type sharedFile struct {
	file  *os.File
	route devices.Route
}

// inherit waits for the end of the pipe, because io_uring carries out commands even after their process has died.
func inherit(route devices.Route, file, pipe int) sharedFile {
	for deadline := time.Now().Add(lastWriteLimit); ; {
		_, err := unix.Poll([]unix.PollFd{{Fd: int32(pipe), Events: unix.POLLIN}}, int(max(0, time.Until(deadline).Milliseconds())))
		if !errors.Is(err, unix.EINTR) {
			return sharedFile{os.NewFile(uintptr(file), route.Name), route}
		}
	}
}

// aligned returns memory that O_DIRECT accepts.
func aligned(size int) []byte {
	const alignment = 4096
	b := make([]byte, size+alignment)
	return b[-uintptr(unsafe.Pointer(&b[0]))%alignment:][:size]
}

func (f sharedFile) ReadAt(p []byte, off int64) (int, error) {
	b := aligned(len(p))
	n, err := f.file.ReadAt(b, f.route.Offset+off)
	return copy(p, b[:n]), err
}

func (f sharedFile) WriteAt(p []byte, off int64) (int, error) {
	b := aligned(len(p))
	copy(b, p)
	return f.file.WriteAt(b, f.route.Offset+off)
}

func (f sharedFile) Sync() error    { return unix.Fdatasync(int(f.file.Fd())) }
func (f sharedFile) Size() int64    { return f.route.Size }
func (f sharedFile) BlockSize() int { return f.route.BlockSize }
