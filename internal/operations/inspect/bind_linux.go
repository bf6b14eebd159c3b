package inspect

import "golang.org/x/sys/unix"

// bindPrivately sets the mode before it binds, because Linux gives the file the socket's mode.
func bindPrivately(fd int, path string) error {
	if err := unix.Fchmod(fd, socketMode); err != nil {
		return err
	}
	return unix.Bind(fd, &unix.SockaddrUnix{Name: path})
}
