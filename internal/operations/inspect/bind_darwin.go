package inspect

import "golang.org/x/sys/unix"

// bindPrivately may set the mode late, as nobody can connect until the socket listens.
func bindPrivately(fd int, path string) error {
	if err := unix.Bind(fd, &unix.SockaddrUnix{Name: path}); err != nil {
		return err
	}
	return unix.Fchmodat(unix.AT_FDCWD, path, socketMode, unix.AT_SYMLINK_NOFOLLOW)
}
