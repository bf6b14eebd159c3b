package relay

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// deliveryPoll is how often Shutdown asks, since the kernel has no event for the last ACK.
const deliveryPoll = 2 * time.Millisecond

// deliveries are descriptors of closed connections whose peers have bytes yet to acknowledge.
type deliveries []int

// closeAndFollow closes c, and keeps its socket if that has something to deliver.
func (d *deliveries) closeAndFollow(c *Conn) {
	control(c.raw, func(fd int) {
		if c.abortive.Load() || !delivering(fd) {
			return
		}
		// Without a spare descriptor the kernel delivers all the same, unobserved.
		if copied, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0); err == nil {
			*d = append(*d, copied)
			_ = unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, new(unix.Linger))
		}
	})
	_ = c.Close()
}

// delivering is false for a socket with unread data, since closing that resets it (RFC 2525 section 2.17).
func delivering(fd int) bool {
	s := readSocketState(fd)
	return s.sendQueue > 0 && s.receiveQueue == 0 && s.state != closedState
}

// await closes the sockets as they finish, and resets those that remain when ctx ends.
func (d deliveries) await(ctx context.Context) error {
	for _, fd := range d {
		_ = unix.Shutdown(fd, unix.SHUT_WR)
	}
	tick := time.NewTicker(deliveryPoll)
	defer tick.Stop()
	for len(d) > 0 {
		select {
		case <-tick.C:
			d = slices.DeleteFunc(d, closeIfDelivered)
		case <-ctx.Done():
			for _, fd := range d {
				_ = unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
				_ = unix.Close(fd)
			}
			return ctx.Err()
		}
	}
	return nil
}

func closeIfDelivered(fd int) bool {
	if delivering(fd) {
		return false
	}
	_ = unix.Close(fd)
	return true
}
