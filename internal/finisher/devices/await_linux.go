package devices

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/duet/duet/internal/system/peercred"
)

const (
	// strangerLimit bounds the wait for another user's process, since anyone can make a socket of any abstract name.
	strangerLimit = 5 * time.Second
	// The last finisher of a device may still be exiting when the next one starts.
	listenTries, listenPause = 100, 10 * time.Millisecond
)

var errUnfinished = fmt.Errorf("the finisher of the program that had it is still committing that program's writes: %w; try again", syscall.EBUSY)

func socketOf(name string) *net.UnixAddr {
	return &net.UnixAddr{Net: "unix", Name: fmt.Sprintf("@duet/volume-finisher/%x", sha256.Sum256([]byte(name)))}
}

// A finisher answers each connection with one of these bytes. After the second, it keeps the connection open until it exits.
const (
	standingBy byte = iota
	finishing
)

// Announce makes this process known as the finisher of a device, until it exits. The function ending reports that the program has ended.
func Announce(name string, ending func() bool) error {
	listener, err := net.ListenUnix("unix", socketOf(name))
	for try := 0; errors.Is(err, syscall.EADDRINUSE) && try < listenTries; try++ {
		time.Sleep(listenPause)
		listener, err = net.ListenUnix("unix", socketOf(name))
	}
	if err != nil {
		return err
	}
	go func() {
		for {
			c, err := listener.Accept()
			if err != nil {
				time.Sleep(listenPause)
				continue
			}
			go answer(c, ending())
		}
	}()
	return nil
}

func answer(c net.Conn, ending bool) {
	defer c.Close()
	if !ending {
		_, _ = c.Write([]byte{standingBy})
		return
	}
	_, _ = c.Write([]byte{finishing})
	_, _ = c.Read(make([]byte, 1)) // until the caller gives up
}

// A Finisher is a process that is committing a dead program's writes.
type Finisher struct {
	conn    *net.UnixConn
	trusted bool
}

// FindFinisher returns the other process that is at work on a device, or nil. The caller must call its Wait.
// The limit is for both calls together.
func FindFinisher(name string, limit time.Duration) *Finisher {
	c, err := net.DialUnix("unix", nil, socketOf(name))
	if err != nil {
		return nil
	}
	peer, err := peercred.Of(c)
	f := &Finisher{conn: c, trusted: err == nil && (peer.UID == 0 || peer.UID == os.Geteuid())}
	if !f.trusted {
		limit = min(limit, strangerLimit)
	}
	_ = c.SetReadDeadline(time.Now().Add(limit))
	reply := []byte{finishing} // one that exits or is too slow to answer counts as being at work
	_, _ = c.Read(reply)
	if reply[0] == standingBy || peer.PID == os.Getpid() {
		_ = c.Close()
		return nil
	}
	return f
}

// Wait returns once the finisher, which may be nil, has exited. It gives EBUSY at the limit.
func (f *Finisher) Wait() error {
	if f == nil {
		return nil
	}
	defer f.conn.Close()
	if _, err := f.conn.Read(make([]byte, 1)); errors.Is(err, os.ErrDeadlineExceeded) && f.trusted {
		return errUnfinished
	}
	return nil
}
