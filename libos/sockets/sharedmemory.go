//go:build linux && (amd64 || arm64)

package sockets

import (
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/hooked"
	"github.com/duet/duet/libos/internal/defaultstack"
	"github.com/duet/duet/libos/internal/engine"
	"github.com/duet/duet/libos/internal/followed"
	"github.com/duet/duet/libos/internal/nonblock"
	"github.com/duet/duet/libos/internal/shm"
)

// This file joins the hooks to package followed, through which the kernel's loopback connections use shared memory.

// StartFollowing is given the table in which the hook in package syscall looks descriptors up.
func StartFollowing(marks *[followed.MaxDescriptors]uint32) {
	followed.Marks = marks
	nonblock.BeforeSharing = func(fd int) { followed.Release(fd) }
	if os.Getenv("DUET_TEST_SHARED_MEMORY") == "1" {
		shm.BeEager()
	}
}

// BeforeControl is told of each socket that a dialer's Control function is about to get.
// That function may already hand the socket to epoll, so it is followed from here on.
func BeforeControl(fd int, remoteAddr net.Addr) {
	if _, isTCP := remoteAddr.(*net.TCPAddr); isTCP && !hooked.IsSocket(uintptr(fd)) {
		followed.Add(fd, defaultstack.Access.Streams())
	}
}

// Connected is told of each connection that package net has dialled or accepted, before the program has it.
func Connected(fd int, localAddr, remoteAddr net.Addr, dialled, controlled bool) {
	if _, isTCP := remoteAddr.(*net.TCPAddr); !isTCP || hooked.IsSocket(uintptr(fd)) {
		return
	}
	switch may := maySharedMemoryServe(engine.EndpointOf(localAddr), engine.EndpointOf(remoteAddr), dialled); {
	case may && !controlled:
		followed.Add(fd, defaultstack.Access.Streams())
	case !may && controlled:
		followed.Release(fd)
	}
}

func maySharedMemoryServe(local, remote netip.AddrPort, dialled bool) bool {
	switch env := currentEnvironment(); {
	case !remote.Addr().IsLoopback() && remote.Addr() != local.Addr(), env.KernelSockets && !env.Local:
		return false
	case dialled:
		return !env.except.hasDestination(remote.Addr())
	default:
		return !env.except.hasPort(local.Port())
	}
}

// CheckExec comes before a program is started. attr is nil if that is to replace this one.
func CheckExec(_ string, attr *syscall.ProcAttr) error {
	if attr == nil {
		return nil
	}
	return followed.ReleaseForChild(attr.Files)
}

// AwaitShared comes before each wait in the netpoller. If it reports true, the call should be tried again instead.
func AwaitShared(fd, mode int) bool { return followed.Await(fd, mode == 'w') }

// KernelDeadlineSet follows each change of the deadline of a descriptor of the kernel's.
func KernelDeadlineSet(fd int, t time.Time, mode int) {
	followed.DeadlineSet(fd, t, mode != 'w', mode != 'r')
}

// kernelCall serves a call whose first descriptor is the kernel's.
func kernelCall(c *hooked.Call) (int, syscall.Errno) {
	if isPoll(c.Trap) {
		set := unsafe.Slice((*unix.PollFd)(c.Pointers[0]), c.Args[1])
		for _, entry := range set {
			if hooked.IsSocket(uintptr(entry.Fd)) || hooked.IsFile(uintptr(entry.Fd)) {
				return 0, errNeedsKernel
			}
		}
		return followed.Poll(c, set)
	}
	if isSelect(c.Trap) {
		return followed.Select(c)
	}
	if isDupOnto(c.Trap) {
		return followed.DupOnto(c)
	}
	if c.Trap == unix.SYS_EPOLL_CTL && hooked.IsSocket(c.Args[2]) {
		return 0, errNeedsKernel
	}
	return followed.Syscall(c)
}

// The rest serves the connections between two programs of one netd. These calls name their
// types, since an interface would move their arguments to the heap.

func (s *socket) readNow(v engine.Vector, peek bool) (int, error) {
	if s.viaNetd == nil {
		return s.conn.ReadNow(v, peek)
	}
	buffer := hooked.GetScratch()
	defer buffer.Release()
	n, err := s.viaNetd.Shared.Read(buffer[:min(v.Len(), len(buffer))], peek)
	for i, rest := 0, buffer[:n]; len(rest) > 0; i++ {
		rest = rest[copy(v.At(i), rest):]
	}
	return n, err
}

func (s *socket) writeNow(v engine.Vector) (int, error) {
	if s.viaNetd == nil {
		return s.conn.WriteNow(v)
	}
	buffer := hooked.GetScratch()
	defer buffer.Release()
	return s.viaNetd.Shared.Write(buffer[:v.Gather(buffer[:])])
}

func (s *socket) read(p []byte) (int, error) {
	switch {
	case s.viaNetd == nil:
		return s.conn.ReadRaw(p)
	case !hooked.OnStack(p):
		return s.viaNetd.ReadRaw(p)
	}
	buffer := hooked.GetScratch()
	defer buffer.Release()
	n, err := s.viaNetd.ReadRaw(buffer[:min(len(p), len(buffer))])
	return copy(p, buffer[:n]), err
}

func (s *socket) write(p []byte) (int, error) {
	if s.viaNetd == nil {
		return s.conn.WriteRaw(p)
	}
	return s.viaNetd.WriteRaw(p)
}
