package inspect

import "golang.org/x/sys/unix"

func credentials(fd int) (peer, error) {
	cred, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return peer{}, err
	}
	return peer{int(cred.Pid), int(cred.Uid)}, nil
}

// bindPrivately sets the mode before it binds, because Linux gives the file the socket's mode.
func bindPrivately(fd int, path string) error {
	if err := unix.Fchmod(fd, socketMode); err != nil {
		return err
	}
	return unix.Bind(fd, &unix.SockaddrUnix{Name: path})
}
