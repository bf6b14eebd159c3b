//go:build linux && (amd64 || arm64)

package sockets

import (
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/hooked"
	"github.com/duet/duet/internal/system/mmsg"
	"github.com/duet/duet/libos/internal/followed"
)

var descriptors = hooked.Table[socket]{First: hooked.FirstSocket}

// Calls lists the system calls that [Syscall] serves. The kernel answers any other on one of Duet's descriptors with EBADF.
func Calls() map[uintptr]hooked.CallFlags {
	calls := map[uintptr]hooked.CallFlags{
		unix.SYS_SOCKET:      hooked.Descriptor3,
		unix.SYS_BIND:        hooked.Descriptor1 | hooked.Pointer2,
		unix.SYS_LISTEN:      hooked.Descriptor1,
		unix.SYS_CONNECT:     hooked.Descriptor1 | hooked.Pointer2,
		unix.SYS_ACCEPT:      hooked.Descriptor1 | hooked.Pointer2 | hooked.Pointer3,
		unix.SYS_ACCEPT4:     hooked.Descriptor1 | hooked.Pointer2 | hooked.Pointer3,
		unix.SYS_GETSOCKNAME: hooked.Descriptor1 | hooked.Pointer2 | hooked.Pointer3,
		unix.SYS_GETPEERNAME: hooked.Descriptor1 | hooked.Pointer2 | hooked.Pointer3,
		unix.SYS_SETSOCKOPT:  hooked.Descriptor1 | hooked.Pointer4,
		unix.SYS_GETSOCKOPT:  hooked.Descriptor1 | hooked.Pointer4 | hooked.Pointer5,
		unix.SYS_SHUTDOWN:    hooked.Descriptor1,
		unix.SYS_CLOSE:       hooked.Descriptor1,
		unix.SYS_READ:        hooked.Descriptor1 | hooked.Pointer2,
		unix.SYS_READV:       hooked.Descriptor1 | hooked.Pointer2,
		unix.SYS_RECVFROM:    hooked.Descriptor1 | hooked.Pointer2 | hooked.Pointer5 | hooked.Pointer6,
		unix.SYS_RECVMSG:     hooked.Descriptor1 | hooked.Pointer2,
		unix.SYS_RECVMMSG:    hooked.Descriptor1 | hooked.Pointer2 | hooked.Pointer5,
		unix.SYS_WRITE:       hooked.Descriptor1 | hooked.Pointer2,
		unix.SYS_WRITEV:      hooked.Descriptor1 | hooked.Pointer2,
		unix.SYS_SENDTO:      hooked.Descriptor1 | hooked.Pointer2 | hooked.Pointer5,
		unix.SYS_SENDFILE:    hooked.Descriptor1 | hooked.Descriptor2 | hooked.Pointer3,
		unix.SYS_SPLICE:      hooked.Descriptor1 | hooked.Descriptor3 | hooked.Pointer2 | hooked.Pointer4,
		unix.SYS_FCNTL:       hooked.Descriptor1,
		unix.SYS_IOCTL:       hooked.Descriptor1 | hooked.Pointer3,
		unix.SYS_FSTAT:       hooked.Descriptor1 | hooked.Pointer2,
		unix.SYS_LSEEK:       hooked.Descriptor1,
		unix.SYS_PREAD64:     hooked.Descriptor1,
		unix.SYS_PWRITE64:    hooked.Descriptor1,
		unix.SYS_DUP:         hooked.Descriptor1,
		unix.SYS_DUP3:        hooked.Descriptor1 | hooked.Descriptor2,
		unix.SYS_EPOLL_CTL:   hooked.Descriptor3 | hooked.Pointer4,
		unix.SYS_PPOLL:       hooked.PollSet | hooked.Pointer1 | hooked.Pointer3 | hooked.Pointer4,

		// Any of these may reach a followed descriptor that is not among its arguments.
		unix.SYS_SENDMSG:        hooked.Always | hooked.Descriptor1 | hooked.Pointer2,
		unix.SYS_SENDMMSG:       hooked.Always | hooked.Descriptor1 | hooked.Pointer2,
		unix.SYS_PSELECT6:       hooked.Always | hooked.Pointer2 | hooked.Pointer3 | hooked.Pointer4 | hooked.Pointer5 | hooked.Pointer6,
		unix.SYS_IO_URING_SETUP: hooked.Always | hooked.Pointer2,
	}
	for _, trap := range followed.Traps {
		calls[trap] |= hooked.Followed
	}
	addLegacyCalls(calls)
	return calls
}

// Syscall serves a call that names one of Duet's descriptors. The arguments that are pointers are valid only in pointers.
func Syscall(trap uintptr, args [6]uintptr, pointers [6]unsafe.Pointer) (uintptr, syscall.Errno) {
	n, errno := dispatch(trap, &args, &pointers)
	if errno == 0 {
		return uintptr(n), 0
	}
	if errno != syscall.EAGAIN {
		_ = unlessExiting(errno)
	}
	return ^uintptr(0), errno
}

func dispatch(trap uintptr, a *[6]uintptr, p *[6]unsafe.Pointer) (int, syscall.Errno) {
	fd := int(a[0])
	s := descriptors.Get(fd)
	switch {
	case trap == unix.SYS_SOCKET:
		return claim(int(a[2]), int(a[0]))
	case trap == unix.SYS_SPLICE && (hooked.IsSocket(a[0]) || hooked.IsSocket(a[2])), trap == unix.SYS_SENDFILE && hooked.IsSocket(a[1]):
		return 0, syscall.EINVAL // callers then copy through a buffer
	case !hooked.IsSocket(a[0]) || isPoll(trap):
		return kernelCall(&hooked.Call{Trap: trap, Args: *a, Pointers: *p})
	case s == nil:
		return 0, syscall.EBADF
	}
	switch trap {
	case unix.SYS_READ, unix.SYS_RECVFROM, unix.SYS_WRITE, unix.SYS_SENDTO:
		return s.transferBuffer(trap, a, p)
	case unix.SYS_READV:
		return s.receiveMessage(&unix.Msghdr{Iov: (*unix.Iovec)(p[1]), Iovlen: uint64(a[2])}, 0)
	case unix.SYS_WRITEV:
		return s.sendMessage(&unix.Msghdr{Iov: (*unix.Iovec)(p[1]), Iovlen: uint64(a[2])}, 0, false)
	case unix.SYS_RECVMSG:
		return s.receiveMessage((*unix.Msghdr)(p[1]), int(a[2]))
	case unix.SYS_SENDMSG:
		return s.sendMessage((*unix.Msghdr)(p[1]), int(a[2]), false)
	case unix.SYS_RECVMMSG, unix.SYS_SENDMMSG:
		return s.transferBatch(trap == unix.SYS_SENDMMSG, (*mmsg.Header)(p[1]), uint32(a[2]), int(a[3]))
	case unix.SYS_SENDFILE:
		return s.sendFile(int(a[1]), (*int64)(p[2]), a[3])
	case unix.SYS_CLOSE:
		s.close()
		descriptors.Remove(fd, s)
		return 0, 0
	}
	return s.manage(trap, a, p)
}

// claim answers socket(2) with the descriptor that [Open] has reserved.
func claim(fd, family int) (int, syscall.Errno) {
	s := descriptors.Get(fd)
	if s == nil || s.binding == nil || s.ctx == nil {
		return 0, syscall.EINVAL // as for any protocol that is out of range
	}
	s.ipv6 = family == syscall.AF_INET6
	return fd, 0
}

// manage serves the calls that move no data.
func (s *socket) manage(trap uintptr, a *[6]uintptr, p *[6]unsafe.Pointer) (int, syscall.Errno) {
	switch trap {
	case unix.SYS_BIND, unix.SYS_CONNECT:
		addr, errno := s.parseSockaddr(hooked.BytesAt(p[1], a[2]))
		if errno != 0 {
			return 0, errno
		}
		if trap == unix.SYS_BIND {
			return 0, s.bind(addr)
		}
		return 0, s.connect(addr)
	case unix.SYS_LISTEN:
		return 0, s.listen()
	case unix.SYS_ACCEPT, unix.SYS_ACCEPT4:
		flags := 0
		if trap == unix.SYS_ACCEPT4 {
			flags = int(a[3])
		}
		fd, peer, errno := s.accept(flags)
		if errno == 0 {
			s.putSockaddr(p[1], (*uint32)(p[2]), peer)
		}
		return fd, errno
	case unix.SYS_GETSOCKNAME:
		s.putSockaddr(p[1], (*uint32)(p[2]), s.localName())
		return 0, 0
	case unix.SYS_GETPEERNAME:
		peer, errno := s.peerName()
		if errno == 0 {
			s.putSockaddr(p[1], (*uint32)(p[2]), peer)
		}
		return 0, errno
	case unix.SYS_SETSOCKOPT:
		return 0, s.setOption(optionName{int(a[1]), int(a[2])}, hooked.BytesAt(p[3], a[4]))
	case unix.SYS_GETSOCKOPT:
		return 0, s.getOption(optionName{int(a[1]), int(a[2])}, p[3], (*uint32)(p[4]))
	case unix.SYS_SHUTDOWN:
		return 0, s.shutdown(int(a[1]))
	case unix.SYS_FCNTL:
		return fcntl(int(a[1]), int(a[2]))
	case unix.SYS_IOCTL:
		return 0, s.ioctl(uint32(a[1]), (*int32)(p[2]))
	case unix.SYS_FSTAT:
		return 0, fstat(int(a[0]), (*unix.Stat_t)(p[1]))
	case unix.SYS_LSEEK, unix.SYS_PREAD64, unix.SYS_PWRITE64:
		return 0, syscall.ESPIPE
	}
	return 0, errNeedsKernel
}

// fcntl describes a descriptor that never blocks, is not inherited, and cannot be duplicated.
func fcntl(command, arg int) (int, syscall.Errno) {
	switch {
	case command == unix.F_GETFL:
		return unix.O_RDWR | unix.O_NONBLOCK, 0
	case command == unix.F_GETFD:
		return unix.FD_CLOEXEC, 0
	case command == unix.F_SETFL && arg&(unix.O_NONBLOCK|unix.O_ASYNC) == unix.O_NONBLOCK, command == unix.F_SETFD && arg == unix.FD_CLOEXEC:
		return 0, 0
	}
	return 0, errNeedsKernel
}

func fstat(fd int, stat *unix.Stat_t) syscall.Errno {
	if stat == nil {
		return syscall.EFAULT
	}
	*stat = unix.Stat_t{Mode: unix.S_IFSOCK | 0o777, Nlink: 1, Ino: uint64(fd), Uid: uint32(os.Geteuid()), Gid: uint32(os.Getegid())}
	return 0
}

// ioctl reports the lengths of the queues.
func (s *socket) ioctl(request uint32, result *int32) syscall.Errno {
	var unread, unacknowledged int
	switch {
	case request != unix.SIOCINQ && request != unix.SIOCOUTQ:
		return syscall.ENOTTY
	case result == nil:
		return syscall.EFAULT
	case s.listener != nil:
		return syscall.EINVAL
	case s.udp != nil:
		unread = s.udp.NextLen()
	case s.conn != nil:
		info, _ := s.connInfo()
		unread, unacknowledged = info.Unread, info.Unacknowledged
		if s.viaNetd != nil {
			inRing, _ := s.viaNetd.Shared.Buffered()
			unread += inRing
		}
	}
	*result = int32(unread)
	if request == unix.SIOCOUTQ {
		*result = int32(unacknowledged)
	}
	return 0
}
