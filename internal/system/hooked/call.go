//go:build linux && (amd64 || arm64)

package hooked

import (
	"runtime"
	"syscall"
	"unsafe"
)

// CallFlags describe a system call to the hook in package syscall, which has the same constants.
type CallFlags uint16

// The flags from Pointer1 to Pointer6 say that the argument is a pointer. With those
// from Descriptor1 to Descriptor3, the call is Duet's if the argument is one of its descriptors.
const (
	Pointer1 CallFlags = 1 << iota
	Pointer2
	Pointer3
	Pointer4
	Pointer5
	Pointer6
	Descriptor1
	Descriptor2
	Descriptor3
	// PollSet makes the call Duet's if its array of struct pollfd has one of Duet's descriptors.
	PollSet
	// Always sends the call to the handler, which may pass it on to the kernel.
	Always
	// Followed also sends it there if one of its descriptors is a loopback connection of the kernel's that may use shared memory.
	Followed
)

const (
	// Traps is higher than the number of any call that can be hooked.
	Traps = 512
	// MaxTransfer is the most that one call moves, as in Linux.
	MaxTransfer = 0x7ffff000
	// MaxVector bounds the buffers of one call, and the messages of a batch (UIO_MAXIOV).
	MaxVector = 1024
)

// A Call is a system call. An argument that is a pointer is valid only in Pointers, so a Call must stay on the stack.
type Call struct {
	Trap     uintptr
	Args     [6]uintptr
	Pointers [6]unsafe.Pointer
}

// Kernel passes the call to the kernel.
func (c *Call) Kernel() (int, syscall.Errno) {
	a, p := c.Args, &c.Pointers
	for i := range a {
		if p[i] != nil {
			a[i] = 0
		}
	}
	// The stack cannot move between these conversions and the kernel, since Syscall6 does not grow it.
	r, _, errno := syscall.Syscall6(c.Trap|Bypass, a[0]+uintptr(p[0]), a[1]+uintptr(p[1]), a[2]+uintptr(p[2]),
		a[3]+uintptr(p[3]), a[4]+uintptr(p[4]), a[5]+uintptr(p[5]))
	runtime.KeepAlive(c)
	return int(r), errno
}

// Int returns an argument that the kernel takes as an int of C, whatever its upper half holds.
func (c *Call) Int(i int) int { return int(int32(c.Args[i])) }

// BytesAt returns a caller's buffer.
func BytesAt(p unsafe.Pointer, length uintptr) []byte {
	if p == nil {
		return nil
	}
	return unsafe.Slice((*byte)(p), min(length, MaxTransfer))
}
