//go:build linux

package main

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/bench/internal/reply"
	"github.com/duet/duet/bench/internal/timeline"
)

const (
	// patience is how long the last answers may take.
	patience = 3 * time.Second
	// longestReply bounds an answer; a longer one fails.
	longestReply = 1024
)

// A client has one request under way on each connection. One that fails is not replaced.
type client struct {
	epoll   int
	request []byte
	// received holds the answer so far, by descriptor.
	received map[int][]byte
}

func connect(server netip.AddrPort) (*client, error) {
	epoll, err := unix.EpollCreate1(0)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	c := &client{epoll, fmt.Appendf(nil, "GET / HTTP/1.1\r\nHost: %s\r\n\r\n", server), map[int][]byte{}}
	for range connections {
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
		if err == nil {
			err = errors.Join(
				unix.Connect(fd, &unix.SockaddrInet4{Addr: server.Addr().As4(), Port: int(server.Port())}),
				unix.EpollCtl(epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(fd)}))
		}
		if err != nil {
			return nil, fmt.Errorf("connect to %s: %w", server, err)
		}
		c.received[fd] = make([]byte, 0, longestReply)
	}
	return c, nil
}

func (c *client) run(t *outcomeCounts) error {
	for fd := range c.received {
		c.ask(fd, t)
	}
	events := make([]unix.EpollEvent, connections)
	for !t.over() || len(c.received) > 0 && t.now.Sub(t.end) < patience {
		n, err := unix.EpollWait(c.epoll, events, int(timeline.BucketWidth.Milliseconds()))
		if err != nil && !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("epoll_wait", err)
		}
		if err := t.advance(time.Now()); err != nil {
			return err
		}
		for _, event := range events[:max(n, 0)] {
			c.receive(int(event.Fd), t)
		}
	}
	t.bucket.Failures += len(c.received)
	return t.flush()
}

func (c *client) receive(fd int, t *outcomeCounts) {
	answer := c.received[fd]
	n, err := unix.Read(fd, answer[len(answer):cap(answer)])
	if err != nil || n == 0 {
		c.fail(fd, t)
		return
	}
	switch answer = answer[:len(answer)+n]; reply.Judge(answer) {
	case reply.Partial:
		c.received[fd] = answer
	case reply.Wrong:
		c.fail(fd, t)
	case reply.Right:
		t.answered()
		c.received[fd] = answer[:0]
		c.ask(fd, t)
	}
}

func (c *client) ask(fd int, t *outcomeCounts) {
	if t.over() {
		c.close(fd)
	} else if n, _ := unix.Write(fd, c.request); n != len(c.request) {
		c.fail(fd, t)
	}
}

func (c *client) fail(fd int, t *outcomeCounts) {
	t.bucket.Failures++
	c.close(fd)
}

func (c *client) close(fd int) {
	_ = unix.Close(fd)
	delete(c.received, fd)
}
