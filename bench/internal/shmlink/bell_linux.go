package shmlink

import (
	"encoding/binary"
	"errors"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// A bell is a ring.Bell made of an eventfd for each end.
type bell struct {
	mine      *os.File
	theirs    int
	one, rung [8]byte
}

func newBell(mine, theirs int) (*bell, error) {
	// os.NewFile hands only a non-blocking descriptor to the netpoller.
	if err := unix.SetNonblock(mine, true); err != nil {
		return nil, os.NewSyscallError("fcntl", err)
	}
	b := &bell{mine: os.NewFile(uintptr(mine), "bell"), theirs: theirs}
	binary.NativeEndian.PutUint64(b.one[:], 1)
	return b, nil
}

// Ring can fail only on a full counter, which wakes the other end too.
func (b *bell) Ring() { _, _ = unix.Write(b.theirs, b.one[:]) }

func (b *bell) Wait() error {
	_, err := b.mine.Read(b.rung[:])
	if errors.Is(err, os.ErrClosed) {
		return net.ErrClosed
	}
	return err
}

func (b *bell) Close() error { return b.mine.Close() }
