package pci

import (
	"encoding/binary"
	"os"

	"golang.org/x/sys/unix"
)

// An eventfd wakes the goroutine that waits on a queue. An interrupt or the driver signals it.
type eventfd int

func newEventfd() (eventfd, error) {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	return eventfd(fd), os.NewSyscallError("eventfd", err)
}

func (b eventfd) signal() {
	var one [8]byte
	binary.NativeEndian.PutUint64(one[:], 1)
	_, _ = unix.Write(int(b), one[:])
}

func (b eventfd) reset() {
	var count [8]byte
	_, _ = unix.Read(int(b), count[:])
}

func (b eventfd) close() { _ = unix.Close(int(b)) }
