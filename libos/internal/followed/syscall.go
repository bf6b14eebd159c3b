//go:build linux && (amd64 || arm64)

package followed

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/hooked"
	"github.com/duet/duet/libos/internal/shm"
)

// Traps lists the system calls that [Syscall] must see when they name a followed descriptor.
var Traps = []uintptr{
	unix.SYS_READ, unix.SYS_READV, unix.SYS_RECVFROM, unix.SYS_RECVMSG, unix.SYS_RECVMMSG,
	unix.SYS_WRITE, unix.SYS_WRITEV, unix.SYS_SENDTO,
	unix.SYS_SENDFILE, unix.SYS_SPLICE, unix.SYS_SHUTDOWN, unix.SYS_CLOSE, unix.SYS_SETSOCKOPT,
	unix.SYS_FCNTL, unix.SYS_IOCTL, unix.SYS_DUP, unix.SYS_DUP3, unix.SYS_EPOLL_CTL,
}

// ErrUnread is the error of a call that needs the connection to be wholly the kernel's. The hooks give it a text that names the cure.
const ErrUnread = 4096 + syscall.EBUSY

// The flags that make no difference to a socket that never blocks.
const (
	plainReceiveFlags = unix.MSG_DONTWAIT | unix.MSG_WAITALL | unix.MSG_CMSG_CLOEXEC
	plainSendFlags    = unix.MSG_DONTWAIT | unix.MSG_NOSIGNAL | unix.MSG_MORE
)

// Syscall serves a call whose descriptors are all the kernel's.
func Syscall(c *hooked.Call) (int, syscall.Errno) {
	fd := c.Int(0)
	switch c.Trap {
	case unix.SYS_SPLICE:
		return transferInKernel(c, fd, c.Int(2))
	case unix.SYS_SENDFILE:
		return transferInKernel(c, c.Int(1), fd)
	case unix.SYS_EPOLL_CTL:
		return releasing(c, c.Int(2))
	case unix.SYS_IO_URING_SETUP:
		return setUpRing(c)
	case unix.SYS_SENDMSG, unix.SYS_SENDMMSG:
		Release(fd) // which ends the use of the outgoing ring even if it fails
		if !releaseRights(c) {
			return 0, ErrUnread
		}
		return c.Kernel()
	}
	s := streamOf(fd)
	if s == nil {
		return c.Kernel()
	}
	switch buffer := c.Pointers[1]; c.Trap {
	case unix.SYS_READ:
		return read(s, hooked.BytesAt(buffer, c.Args[2]), false)
	case unix.SYS_WRITE:
		return result(s.Write(hooked.BytesAt(buffer, c.Args[2])))
	case unix.SYS_RECVFROM:
		if flags := c.Int(3); flags&^(plainReceiveFlags|unix.MSG_PEEK) == 0 {
			if addrLen := (*uint32)(c.Pointers[5]); addrLen != nil {
				*addrLen = 0
			}
			return read(s, hooked.BytesAt(buffer, c.Args[2]), flags&unix.MSG_PEEK != 0)
		}
	case unix.SYS_READV:
		if !Release(fd) {
			return readVector(s, (*unix.Iovec)(buffer), uint64(c.Args[2]), false)
		}
	case unix.SYS_RECVMSG:
		if m, flags := (*unix.Msghdr)(buffer), c.Int(2); !Release(fd) && m != nil && flags&^(plainReceiveFlags|unix.MSG_PEEK) == 0 {
			m.Namelen, m.Controllen, m.Flags = 0, 0, 0
			return readVector(s, m.Iov, m.Iovlen, flags&unix.MSG_PEEK != 0)
		}
	case unix.SYS_WRITEV:
		if s.Paired() {
			return writeVector(s, (*unix.Iovec)(buffer), uint64(c.Args[2]))
		}
		return writeInKernel(s, c)
	case unix.SYS_SENDTO:
		if c.Int(3)&^plainSendFlags == 0 {
			return result(s.Write(hooked.BytesAt(buffer, c.Args[2])))
		}
		Release(fd) // as for sendmsg
		return c.Kernel()
	default:
		return manage(s, fd, c)
	}
	return releasing(c, fd)
}

// manage serves the calls that move no bytes.
func manage(s *shm.Stream, fd int, c *hooked.Call) (int, syscall.Errno) {
	switch arg := c.Int(1); c.Trap {
	case unix.SYS_CLOSE:
		s.Close()
		forget(fd)
	case unix.SYS_SHUTDOWN:
		s.Shutdown(arg)
	case unix.SYS_SETSOCKOPT:
		if arg == unix.IPPROTO_TCP && c.Int(2) == unix.TCP_ULP { // the kernel is going to encrypt the bytes
			return releasing(c, fd)
		}
	case unix.SYS_FCNTL:
		blocks, inherited := arg == unix.F_SETFL && c.Int(2)&unix.O_NONBLOCK == 0, arg == unix.F_SETFD && c.Int(2)&unix.FD_CLOEXEC == 0
		if arg == unix.F_DUPFD || arg == unix.F_DUPFD_CLOEXEC || blocks || inherited {
			return releasing(c, fd)
		}
	case unix.SYS_IOCTL:
		if unread := (*int32)(c.Pointers[2]); !Release(fd) && arg == unix.SIOCINQ && unread != nil {
			n, errno := c.Kernel()
			inRing, _ := s.Buffered()
			*unread += int32(inRing)
			return n, errno
		}
	default:
		return releasing(c, fd)
	}
	return c.Kernel()
}

// DupOnto serves dup2 and dup3, which also close the descriptor that they replace.
func DupOnto(c *hooked.Call) (int, syscall.Errno) {
	if !Release(c.Int(1)) {
		return 0, ErrUnread
	}
	return releasing(c, c.Int(0))
}

func releasing(c *hooked.Call, fd int) (int, syscall.Errno) {
	if !Release(fd) {
		return 0, ErrUnread
	}
	return c.Kernel()
}

// transferInKernel serves splice and sendfile. On EINVAL, callers copy through a buffer.
func transferInKernel(c *hooked.Call, from, to int) (int, syscall.Errno) {
	if s := streamOf(from); s != nil && s.Paired() || !Release(from) {
		return 0, syscall.EINVAL
	}
	if s := streamOf(to); s != nil {
		return writeInKernel(s, c)
	}
	return c.Kernel()
}

func writeInKernel(s *shm.Stream, c *hooked.Call) (n int, errno syscall.Errno) {
	s.WriteCarrier(func() int64 {
		n, errno = c.Kernel()
		return int64(n)
	})
	return n, errno
}

func read(s *shm.Stream, p []byte, peek bool) (int, syscall.Errno) {
	if !s.Paired() || !hooked.OnStack(p) {
		return result(s.Read(p, peek))
	}
	buffer := hooked.GetScratch() // the fetch cache keeps a pointer to its destination
	defer buffer.Release()
	n, err := s.Read(buffer[:min(len(p), len(buffer))], peek)
	return result(copy(p, buffer[:n]), err)
}

func vectorAt(first *unix.Iovec, count uint64) []unix.Iovec {
	if first == nil || count > hooked.MaxVector {
		return nil
	}
	return unsafe.Slice(first, count)
}

func bytesOf(v unix.Iovec) []byte { return hooked.BytesAt(unsafe.Pointer(v.Base), uintptr(v.Len)) }

// readVector fills only one buffer, as a stream's read may.
func readVector(s *shm.Stream, first *unix.Iovec, count uint64, peek bool) (int, syscall.Errno) {
	for _, v := range vectorAt(first, count) {
		if v.Len > 0 {
			return read(s, bytesOf(v), peek)
		}
	}
	return 0, 0
}

// writeVector joins small buffers, so that they cost one system call whenever the ring is not open.
func writeVector(s *shm.Stream, first *unix.Iovec, count uint64) (int, syscall.Errno) {
	buffer := hooked.GetScratch()
	defer buffer.Release()
	n := 0
	for _, v := range vectorAt(first, count) {
		if n == 0 && v.Len >= uint64(len(buffer)) {
			return result(s.Write(bytesOf(v)))
		}
		n += copy(buffer[n:], bytesOf(v))
	}
	return result(s.Write(buffer[:n]))
}

func result(n int, err error) (int, syscall.Errno) {
	errno, bare := err.(syscall.Errno) //nolint:errorlint // never wrapped
	if err != nil && !bare {
		errno = syscall.EBADF // the stream is closed
	}
	return n, errno
}
