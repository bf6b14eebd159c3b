//go:build linux && (amd64 || arm64)

package followed

import (
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/hooked"
	"github.com/duet/duet/internal/system/mmsg"
)

// This file serves the calls that name their descriptors in memory, or not at all.

// Poll serves poll and ppoll on a set of the kernel's descriptors.
func Poll(c *hooked.Call, set []unix.PollFd) (ready int, _ syscall.Errno) {
	for i := range set {
		set[i].Revents = 0
		if !Release(int(set[i].Fd)) && set[i].Events&unix.POLLIN != 0 {
			set[i].Revents = unix.POLLIN
			ready++
		}
	}
	if ready > 0 {
		return ready, 0
	}
	return c.Kernel()
}

// A descriptorSet is an fd_set of any length. Both architectures are little-endian, so it can be taken byte by byte.
type descriptorSet []byte

func (s descriptorSet) has(fd int) bool { return fd/8 < len(s) && s[fd/8]&(1<<(fd%8)) != 0 }

// Select serves select and pselect6.
func Select(c *hooked.Call) (int, syscall.Errno) {
	count := max(c.Int(0), 0)
	var sets [3]descriptorSet
	for i := range sets {
		sets[i] = hooked.BytesAt(c.Pointers[1+i], uintptr(count+7)/8)
	}
	var readable []int
	for fd := range descriptors {
		if fd < count && (sets[0].has(fd) || sets[1].has(fd) || sets[2].has(fd)) && !Release(fd) && sets[0].has(fd) {
			readable = append(readable, fd)
		}
	}
	if readable == nil {
		return c.Kernel()
	}
	for _, set := range sets {
		clear(set)
	}
	for _, fd := range readable {
		sets[0][fd/8] |= 1 << (fd % 8)
	}
	return len(readable), 0
}

// releaseRights releases the descriptors that a call of sendmsg or sendmmsg passes on.
func releaseRights(c *hooked.Call) bool {
	if c.Trap == unix.SYS_SENDMSG || c.Pointers[1] == nil {
		return releaseRightsOf((*unix.Msghdr)(c.Pointers[1]))
	}
	batch := unsafe.Slice((*mmsg.Header)(c.Pointers[1]), min(uint32(c.Args[2]), hooked.MaxVector))
	for i := range batch {
		if !releaseRightsOf(&batch[i].Msghdr) {
			return false
		}
	}
	return true
}

func releaseRightsOf(m *unix.Msghdr) bool {
	if m == nil {
		return true
	}
	for rest := hooked.BytesAt(unsafe.Pointer(m.Control), uintptr(m.Controllen)); len(rest) >= unix.SizeofCmsghdr; {
		header, data, next, _ := unix.ParseOneSocketControlMessage(rest) // the kernel refuses one that is malformed
		rest = next
		for ; header.Level == unix.SOL_SOCKET && header.Type == unix.SCM_RIGHTS && len(data) >= 4; data = data[4:] {
			if !Release(int(*(*int32)(unsafe.Pointer(&data[0])))) {
				return false
			}
		}
	}
	return true
}

// ReleaseForChild releases the descriptors that a child is to inherit.
func ReleaseForChild(descriptors []uintptr) error {
	for _, fd := range descriptors {
		if !Release(int(fd)) {
			return ErrUnread
		}
	}
	return nil
}

// drainTime is how long the readers of all connections get to empty their shared memory.
const drainTime = time.Second

// setUpRing serves io_uring_setup. No hook sees what a ring does with a descriptor, so none is followed any more.
func setUpRing(c *hooked.Call) (int, syscall.Errno) {
	stopped.Store(true)
	deadline := time.Now().Add(drainTime)
	for fd := range descriptors {
		for !Release(fd) {
			if time.Now().After(deadline) {
				return 0, ErrUnread
			}
			time.Sleep(time.Millisecond)
		}
	}
	return c.Kernel()
}
