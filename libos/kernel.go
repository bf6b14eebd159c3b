package libos

import (
	"io"
	"net"
	"slices"
	"sync"
	"syscall"
)

// A kernelSocket is a listener or packet socket of package net.
type kernelSocket interface {
	io.Closer
	syscall.Conn
}

// kernelSockets are those that a stack has handed out unwrapped, for Shutdown to close.
type kernelSockets struct {
	mu     sync.Mutex
	open   []kernelSocket
	closed bool
}

func (k *kernelSockets) add(socket kernelSocket) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.closed {
		_ = socket.Close()
		return net.ErrClosed
	}
	if len(k.open) == cap(k.open) {
		k.open = slices.DeleteFunc(k.open, isClosed)
	}
	k.open = append(k.open, socket)
	return nil
}

func isClosed(socket kernelSocket) bool {
	raw, err := socket.SyscallConn()
	return err != nil || raw.Control(func(uintptr) {}) != nil
}

func (k *kernelSockets) closeAll() {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, socket := range k.open {
		_ = socket.Close()
	}
	k.open, k.closed = nil, true
}
