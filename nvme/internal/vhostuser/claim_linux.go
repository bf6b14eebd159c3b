package vhostuser

import (
	"fmt"
	"hash/fnv"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// claim refuses a second opener, which SPDK would admit and QEMU would leave
// waiting. A socket cannot be locked, and is made anew when its target restarts,
// so the lock is on one byte of its folder, chosen by its name. A folder takes
// only shared locks: each opener takes one and then looks for another's.
func claim(path string) (release func(), err error) {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	folder, err := os.OpenFile(filepath.Dir(path), os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, fmt.Errorf("%w; name a socket in a folder that this user can read", err)
	}
	name := fnv.New64a()
	_, _ = name.Write([]byte(filepath.Base(path)))
	lock := func(command int, kind int16) (int16, error) {
		l := unix.Flock_t{Type: kind, Start: int64(name.Sum64() >> 2), Len: 1}
		err := unix.FcntlFlock(folder.Fd(), command, &l)
		return l.Type, err
	}
	release = func() {
		_, _ = lock(unix.F_OFD_SETLK, unix.F_UNLCK) // a child between fork and exec keeps the folder open
		_ = folder.Close()
	}
	var other int16
	if _, err = lock(unix.F_OFD_SETLK, unix.F_RDLCK); err == nil {
		other, err = lock(unix.F_OFD_GETLK, unix.F_WRLCK)
	}
	switch {
	case err != nil:
		err = fmt.Errorf("lock it against other openers: %w; move the socket to a file system that has locks", err)
	case other != unix.F_UNLCK:
		err = fmt.Errorf("it is open elsewhere: %w; close it there", unix.EBUSY)
	default:
		return release, nil
	}
	release()
	return nil, err
}
