package tcp

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

// claim holds a namespace against all processes in this network namespace. The
// lock is the name of an abstract socket, which no crash leaves behind. Nothing listens on it.
func claim(identity string) (release func(), err error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("make the socket that keeps a second opener out: %w", err)
	}
	name := &unix.SockaddrUnix{Name: fmt.Sprintf("@duet/nvme-tcp/%x", sha256.Sum256([]byte(identity)))}
	// A child of the last holder has the socket too, between fork and exec.
	const tries, pause = 25, 20 * time.Millisecond
	for range tries {
		if err = unix.Bind(fd, name); !errors.Is(err, unix.EADDRINUSE) {
			break
		}
		time.Sleep(pause)
	}
	if err == nil {
		return func() { _ = unix.Close(fd) }, nil
	}
	_ = unix.Close(fd)
	if errors.Is(err, unix.EADDRINUSE) {
		return nil, errClaimed
	}
	return nil, fmt.Errorf("name the socket that keeps a second opener out: %w", err)
}
