package pci

import (
	"encoding/binary"
	"os"

	"golang.org/x/sys/unix"
)

// A bell is an eventfd, which an interrupt or the driver rings.
type bell int

func newBell() (bell, error) {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	return bell(fd), os.NewSyscallError("eventfd", err)
}

func (b bell) ring() {
	var one [8]byte
	binary.NativeEndian.PutUint64(one[:], 1)
	_, _ = unix.Write(int(b), one[:])
}

func (b bell) silence() {
	var count [8]byte
	_, _ = unix.Read(int(b), count[:])
}

func (b bell) close() { _ = unix.Close(int(b)) }
