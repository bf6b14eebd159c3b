//go:build linux

// Paced sends a request at even intervals, on kernel sockets, and prints the result as JSON. It never sleeps, since
// no timer is fine enough to keep the requests from bunching. Bench starts it.
package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/bench/internal/measure"
)

// patience is how long the last answer may take.
const patience = 10 * time.Second

var (
	server      = flag.String("server", "", "the server's `address`")
	request     = flag.String("request", "", "the `text` to send")
	ending      = flag.String("ending", "", "the `text` with which each answer ends")
	setUp       = flag.String("set-up", "", "a `text` to send first, whose answer does not matter")
	rate        = flag.Int("rate", 10_000, "`requests` a second")
	connections = flag.Int("connections", 64, "how many connections take turns")
	duration    = flag.Duration("duration", time.Second, "how long to go on")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	traffic, err := run()
	if err == nil {
		err = json.NewEncoder(os.Stdout).Encode(measure.Sample{Traffic: traffic})
	}
	if err != nil {
		log.Fatal("paced: ", err)
	}
}

// A connection has at most one request under way.
type connection struct {
	fd      int
	waiting bool
	due     time.Duration // of that request, from which its latency counts
}

// connect returns a descriptor that Go's poller does not watch.
func connect() (int, error) {
	c, err := net.DialTimeout("tcp", *server, patience)
	if err != nil {
		return 0, err
	}
	defer c.Close()
	if *setUp != "" {
		_, err = c.Write([]byte(*setUp))
		_, readErr := c.Read(make([]byte, 512))
		err = errors.Join(err, readErr)
	}
	raw, rawErr := c.(*net.TCPConn).SyscallConn()
	if err := errors.Join(err, rawErr); err != nil {
		return 0, err
	}
	var own int
	controlErr := raw.Control(func(fd uintptr) { own, err = unix.Dup(int(fd)) })
	return own, errors.Join(controlErr, err)
}

func run() (measure.Traffic, error) {
	poller, err := unix.EpollCreate1(0)
	conns := make([]connection, *connections)
	for i := 0; i < len(conns) && err == nil; i++ {
		conns[i].fd, err = connect()
		if err == nil {
			err = unix.EpollCtl(poller, unix.EPOLL_CTL_ADD, conns[i].fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(i)})
		}
	}
	if err != nil {
		return measure.Traffic{}, err
	}
	return offer(poller, conns)
}

func offer(poller int, conns []connection) (measure.Traffic, error) {
	interval := time.Second / time.Duration(*rate)
	total := int(*duration/interval) + 1
	question, end, answer := []byte(*request), []byte(*ending), make([]byte, 4096)
	recorder, events, start := measure.NewRecorder(), make([]unix.EpollEvent, len(conns)), time.Now()
	for sent, answered := 0, 0; answered < total; {
		now, due := time.Since(start), time.Duration(sent)*interval
		if c := &conns[sent%len(conns)]; sent < total && now >= due && !c.waiting {
			if _, err := unix.Write(c.fd, question); err != nil {
				return measure.Traffic{}, err
			}
			c.waiting, c.due, sent = true, due, sent+1
		} else if now > *duration+patience {
			return measure.Traffic{}, fmt.Errorf("only %d of %d requests were answered", answered, total)
		}
		ready, _ := unix.EpollWait(poller, events, 0) // only a signal can make it fail
		for _, event := range events[:max(ready, 0)] {
			c := &conns[event.Fd]
			if n, err := unix.Read(c.fd, answer); err != nil || !c.waiting || !bytes.HasSuffix(answer[:n], end) {
				return measure.Traffic{}, errors.Join(fmt.Errorf("a wrong answer: %.64q", answer[:max(n, 0)]), err)
			}
			recorder.Answered(time.Since(start) - c.due)
			c.waiting, answered = false, answered+1
		}
	}
	return recorder.Traffic(time.Since(start)), nil
}
