package inspect

import "golang.org/x/sys/unix"

func credentials(fd int) (peer, error) {
	cred, err := unix.GetsockoptXucred(fd, unix.SOL_LOCAL, unix.LOCAL_PEERCRED)
	if err != nil {
		return peer{}, err
	}
	pid, _ := unix.GetsockoptInt(fd, unix.SOL_LOCAL, unix.LOCAL_PEERPID) // zero if it has hung up
	return peer{pid, int(cred.Uid)}, nil
}

// bindPrivately may set the mode late, as nobody can connect until the socket listens.
func bindPrivately(fd int, path string) error {
	if err := unix.Bind(fd, &unix.SockaddrUnix{Name: path}); err != nil {
		return err
	}
	return unix.Fchmodat(unix.AT_FDCWD, path, socketMode, unix.AT_SYMLINK_NOFOLLOW)
}
