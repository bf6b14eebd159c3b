package xdp

import (
	"errors"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/nic/driver"
)

// rawSockets send whole IPv4 and IPv6 packets. On a host without IPv6, both are the same socket.
type rawSockets [2]int

func (s rawSockets) distinct() []int {
	if s[0] == s[1] {
		return s[:1]
	}
	return s[:]
}

func openRawSockets() (s rawSockets, err error) {
	s[0], err = openRawSocket(unix.AF_INET, unix.SOL_IP, unix.IP_RECVERR)
	if err != nil {
		return s, err
	}
	s[1], err = openRawSocket(unix.AF_INET6, unix.SOL_IPV6, unix.IPV6_RECVERR)
	if errors.Is(err, unix.EAFNOSUPPORT) {
		return rawSockets{s[0], s[0]}, nil
	}
	if err != nil {
		_ = unix.Close(s[0])
	}
	return s, err
}

func openRawSocket(family, level, reportErrors int) (int, error) {
	fd, err := unix.Socket(family, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.IPPROTO_RAW)
	if err != nil {
		return -1, os.NewSyscallError("socket", err)
	}
	// Without this option a packet that the device's own hooks drop counts as sent.
	if err := unix.SetsockoptInt(fd, level, reportErrors, 1); err != nil {
		_ = unix.Close(fd)
		return -1, os.NewSyscallError("setsockopt", err)
	}
	// One socket stands in for all of the stack's. The default buffer only loses more in a burst.
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, 4<<20)
	return fd, nil
}

// openRawSocketsAs makes sockets that rules take for the owner's. Netfilter and `ip rule` go by the file system ids of the
// thread that made a socket. Without CAP_SETUID and CAP_SETGID those cannot change, and the sockets are this process's.
func openRawSocketsAs(owner driver.Owner) (rawSockets, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	// A change of ids resets these two settings (prctl(2)).
	deathSignal := new(int32)
	_, _, _ = unix.RawSyscall(unix.SYS_PRCTL, unix.PR_GET_PDEATHSIG, uintptr(unsafe.Pointer(deathSignal)), 0)
	dumpable, _ := unix.PrctlRetInt(unix.PR_GET_DUMPABLE, 0, 0, 0, 0)
	gid, _ := unix.SetfsgidRetGid(owner.GID)
	uid, _ := unix.SetfsuidRetUid(owner.UID)
	defer func() {
		_, _ = unix.Setfsuid(uid), unix.Setfsgid(gid)
		_, _ = unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(*deathSignal), 0, 0, 0), unix.Prctl(unix.PR_SET_DUMPABLE, uintptr(dumpable), 0, 0, 0)
	}()
	return openRawSockets()
}

// maxOwners bounds the owners whose sockets one queue keeps open. Past it, sockets are closed and opened again as needed.
const maxOwners = 64

// ownerSockets has the raw sockets that one queue has made for the owners of its frames.
type ownerSockets map[driver.Owner]rawSockets

func (o ownerSockets) of(owner driver.Owner) (rawSockets, error) {
	if s, open := o[owner]; open {
		return s, nil
	}
	for other, s := range o {
		if len(o) < maxOwners {
			break
		}
		unixmsg.CloseAll(s.distinct())
		delete(o, other)
	}
	s, err := openRawSocketsAs(owner)
	if err == nil {
		o[owner] = s
	}
	return s, err
}

func (o ownerSockets) close() {
	for _, s := range o {
		unixmsg.CloseAll(s.distinct())
	}
	clear(o)
}
