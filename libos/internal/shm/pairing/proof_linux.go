package pairing

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// An identity tells one socket from all others. Sockets all have one device, whose major number is zero.
type identity struct{ device, inode uint32 }

func identityOf(socket int) (identity, error) {
	var stat unix.Stat_t
	err := unix.Fstat(socket, &stat)
	return identity{device: unix.Minor(uint64(stat.Dev)), inode: uint32(stat.Ino)}, err //nolint:unconvert // its type depends on the processor
}

// newProof returns an epoll set in which socket carries the mailbox's inode as its data.
func newProof(socket, mailbox int) (int, error) {
	named, err := identityOf(mailbox)
	if err != nil {
		return -1, err
	}
	set, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return -1, err
	}
	// The two halves are equal, so that the order of bytes does not matter.
	event := unix.EpollEvent{Fd: int32(named.inode), Pad: int32(named.inode)}
	if err := unix.EpollCtl(set, unix.EPOLL_CTL_ADD, socket, &event); err != nil {
		_ = unix.Close(set)
		return -1, err
	}
	return set, nil
}

// proves reports whether a holder of socket has named mailbox, and whether that is a Unix socket.
func proves(proof int, socket identity, mailbox int) bool {
	// This comes before fstat, which could block on another kind of file.
	if domain, err := unix.GetsockoptInt(mailbox, unix.SOL_SOCKET, unix.SO_DOMAIN); err != nil || domain != unix.AF_UNIX {
		return false
	}
	named, err := identityOf(mailbox)
	if kind, _ := os.Readlink("/proc/self/fd/" + strconv.Itoa(proof)); err != nil || kind != "anon_inode:[eventpoll]" {
		return false
	}
	file, err := os.Open("/proc/self/fdinfo/" + strconv.Itoa(proof))
	if err != nil {
		return false
	}
	defer file.Close()
	const maxInfo = 1 << 10
	info, _ := io.ReadAll(io.LimitReader(file, maxInfo))
	member, data, ok := parseEpollInfo(string(info))
	return ok && member == socket && uint32(data) == named.inode
}

// parseEpollInfo returns the first member of an epoll set, from the text that proc_pid_fdinfo(5) describes.
func parseEpollInfo(info string) (member identity, data uint64, ok bool) {
	_, entry, found := strings.Cut(info, "\ntfd:")
	var fd, position int64
	var events uint32
	_, err := fmt.Sscanf(entry, "%d events: %x data: %x pos:%d ino:%x sdev:%x\n", &fd, &events, &data, &position, &member.inode, &member.device)
	return member, data, found && err == nil
}
