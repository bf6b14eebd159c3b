//go:build linux && (amd64 || arm64)

package sockets

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/hooked"
	"github.com/duet/duet/internal/system/mmsg"
	"github.com/duet/duet/libos/internal/engine"
)

// The flags that Duet cannot honour. Linux ignores those that it does not know, and so does Duet.
const (
	refusedSendFlags     = unix.MSG_OOB | unix.MSG_FASTOPEN
	refusedDatagramFlags = refusedSendFlags | unix.MSG_MORE // which would join several calls into one datagram
)

// transferBuffer serves the calls that take a single buffer.
func (s *socket) transferBuffer(trap uintptr, a *[6]uintptr, p *[6]unsafe.Pointer) (int, syscall.Errno) {
	buffer := unix.Iovec{Base: (*byte)(p[1]), Len: uint64(a[2])}
	m := unix.Msghdr{Iov: &buffer, Iovlen: 1, Name: (*byte)(p[4])}
	switch trap {
	case unix.SYS_READ:
		if a[2] == 0 {
			return 0, 0
		}
		return s.receiveMessage(&m, 0)
	case unix.SYS_WRITE:
		return s.sendMessage(&m, 0, false)
	case unix.SYS_SENDTO:
		m.Namelen = uint32(a[5])
		return s.sendMessage(&m, int(a[3]), false)
	}
	size := (*uint32)(p[5])
	if size == nil {
		return s.receiveMessage(&m, int(a[3]))
	}
	m.Namelen = *size
	n, errno := s.receiveMessage(&m, int(a[3]))
	*size = m.Namelen
	return n, errno
}

// transferBatch serves recvmmsg and sendmmsg, which fail only if their first message does.
func (s *socket) transferBatch(sending bool, first *mmsg.Header, count uint32, flags int) (done int, errno syscall.Errno) {
	if first == nil && count > 0 {
		return 0, syscall.EFAULT
	}
	batch := unsafe.Slice(first, min(count, hooked.MaxVector))
	for ; done < len(batch); done++ {
		var n int
		if entry := &batch[done]; sending {
			n, errno = s.sendMessage(&entry.Msghdr, flags, true)
		} else {
			n, errno = s.receiveMessage(&entry.Msghdr, flags)
		}
		if errno != 0 {
			break
		}
		batch[done].Length = uint32(n)
	}
	if done == 0 {
		return 0, errno
	}
	if sending && s.udp != nil {
		s.udp.Flush()
	} else if s.udp != nil && (errno == syscall.ECONNREFUSED || errno == syscall.EHOSTUNREACH || errno == syscall.ENETUNREACH) {
		s.udp.KeepErr(errno) // for the next call
	}
	return done, 0
}

func vectorOf(m *unix.Msghdr) (engine.Vector, syscall.Errno) {
	switch {
	case m == nil || m.Iov == nil && m.Iovlen > 0:
		return nil, syscall.EFAULT
	case m.Iovlen > hooked.MaxVector:
		return nil, syscall.EMSGSIZE
	}
	v := engine.Vector(unsafe.Slice((*syscall.Iovec)(unsafe.Pointer(m.Iov)), m.Iovlen))
	for i := range v {
		if v[i].Len > hooked.MaxTransfer {
			return nil, syscall.EINVAL
		}
		if v[i].Base == nil && v[i].Len > 0 {
			return nil, syscall.EFAULT
		}
	}
	return v, 0
}

func (s *socket) receiveMessage(m *unix.Msghdr, flags int) (int, syscall.Errno) {
	v, errno := vectorOf(m)
	switch {
	case errno != 0:
		return 0, errno
	case flags&unix.MSG_ERRQUEUE != 0: // nothing can be queued, since IP_RECVERR cannot be set
		return 0, syscall.EAGAIN
	case s.udp != nil:
		return s.receiveDatagram(m, v, flags)
	case s.conn == nil:
		return 0, syscall.ENOTCONN
	case flags&unix.MSG_OOB != 0:
		return 0, syscall.EINVAL
	case flags&unix.MSG_TRUNC != 0:
		return 0, syscall.EOPNOTSUPP
	}
	n, err := s.readNow(v, flags&unix.MSG_PEEK != 0)
	if errno = errnoOf(err); errno == 0 {
		m.Namelen, m.Controllen, m.Flags = 0, 0, 0
	}
	return n, errno
}

// sendMessage may leave a datagram on the link's queue if more follow.
func (s *socket) sendMessage(m *unix.Msghdr, flags int, more bool) (int, syscall.Errno) {
	v, errno := vectorOf(m)
	switch {
	case errno != 0:
		return 0, errno
	case s.udp != nil && flags&refusedDatagramFlags == 0:
		return s.sendDatagram(m, v, more)
	case !s.stream || flags&refusedSendFlags != 0:
		return 0, syscall.EOPNOTSUPP
	case s.conn == nil:
		return 0, syscall.EPIPE
	case m.Controllen > 0:
		return 0, syscall.EINVAL
	case anyOnStack(v):
		buffer := hooked.GetScratch()
		defer buffer.Release()
		v = engine.Vector{iovecOf(buffer[:v.Gather(buffer[:])])}
	}
	n, err := s.writeNow(v)
	return n, errnoOf(err)
}

// sendFile is sendfile(2).
func (s *socket) sendFile(file int, offset *int64, count uintptr) (int, syscall.Errno) {
	if s.conn == nil {
		return 0, syscall.EINVAL
	}
	return hooked.SendFile(file, offset, count, func(chunk []byte) (int, syscall.Errno) {
		n, err := s.writeNow(engine.Vector{iovecOf(chunk)})
		return n, errnoOf(err)
	})
}

func anyOnStack(v engine.Vector) bool {
	for i := range v {
		if hooked.OnStack(v.At(i)) {
			return true
		}
	}
	return false
}

func iovecOf(p []byte) syscall.Iovec {
	return syscall.Iovec{Base: unsafe.SliceData(p), Len: uint64(len(p))}
}
