package finisher

import (
	"errors"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic/driver/handover"
	"github.com/duet/duet/vif/internal/control"
)

// removalCheck is how often a finisher without a keeper checks that its socket still has a name.
const removalCheck = 125 * time.Millisecond

// A keeperSocket is the socket on which a finisher waits for keepers.
type keeperSocket struct {
	listener *net.UnixListener
	name     int // A descriptor of the socket's file in netd's folder.
}

// replace switches to copies of a listening socket's descriptor and its file's.
func (s *keeperSocket) replace(socket, name int) error {
	copies, err := handover.DuplicateAll([]int{socket, name})
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(copies[0]), "keepers")
	defer file.Close()
	opened, err := net.FileListener(file)
	listener, ok := opened.(*net.UnixListener)
	if !ok {
		_ = unix.Close(copies[1])
		return errors.Join(errors.New("the keeper's descriptor is not a listening Unix socket"), err)
	}
	if s.listener != nil {
		_, _ = s.listener.Close(), unix.Close(s.name)
	}
	s.listener, s.name = listener, copies[1]
	return nil
}

// await returns the next keeper's connection. It returns nil if none comes in time, or if none can because the socket has been removed.
func (s *keeperSocket) await() *net.UnixConn {
	for deadline := time.Now().Add(control.HoldTime); time.Now().Before(deadline); {
		var name unix.Stat_t
		if unix.Fstat(s.name, &name) != nil || name.Nlink == 0 {
			return nil
		}
		_ = s.listener.SetDeadline(time.Now().Add(removalCheck))
		if conn, err := s.listener.AcceptUnix(); !errors.Is(err, os.ErrDeadlineExceeded) {
			return conn
		}
	}
	return nil
}
