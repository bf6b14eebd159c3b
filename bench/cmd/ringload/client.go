//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/panjf2000/gnet/v2"

	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/bench/internal/reply"
	"github.com/duet/duet/libos"
	"github.com/duet/duet/libos/gnetrun"
)

const (
	// patience bounds the wait for the server to listen, and for its last answers.
	patience    = 5 * time.Second
	redialPause = 20 * time.Millisecond
)

// A client keeps one request under way on each connection until its time is up.
// Its handlers never run at once.
type client struct {
	gnet.BuiltinEventEngine
	request  []byte
	start    time.Time
	duration time.Duration
	recorder *measure.Recorder
	open     int
	// finish is when the last connection closed.
	finish          time.Duration
	booted, drained chan struct{}
}

// An exchange is the state of one connection.
type exchange struct {
	sent          time.Duration
	started, done bool
}

func request(stack *libos.Stack, addr net.Addr, d time.Duration) (measure.Traffic, error) {
	c := &client{
		request:  fmt.Appendf(nil, "GET / HTTP/1.1\r\nHost: %s\r\n\r\n", addr), // as wrk's
		duration: d, recorder: measure.NewRecorder(), open: *connections,
		booted: make(chan struct{}), drained: make(chan struct{}),
	}
	server := &gnetrun.Server{Handler: c, Stack: stack}
	ended := make(chan error, 1)
	var unused []string
	if *onKernel { // gnet itself runs only with a listener
		unused = []string{"tcp://127.0.0.1:0"}
	}
	go func() { ended <- server.Run(unused...) }()
	select {
	case <-c.booted:
	case err := <-ended:
		return measure.Traffic{}, errors.Join(errors.New("the client did not start"), err)
	}
	err := c.run(server, addr, *connections)
	if err := errors.Join(err, server.Stop(context.Background()), <-ended); err != nil {
		return measure.Traffic{}, err
	}
	return c.recorder.Traffic(c.finish), nil
}

func (c *client) run(server *gnetrun.Server, addr net.Addr, connections int) (err error) {
	conns := make([]gnet.Conn, connections)
	for i := range conns {
		conns[i], err = dial(server, addr)
		if err != nil {
			return err
		}
	}
	c.start = time.Now()
	for _, conn := range conns {
		if err := conn.Wake(nil); err != nil {
			return err
		}
	}
	select {
	case <-c.drained:
	case <-time.After(c.duration + patience): // Stop will fail the requests that remain
	}
	return nil
}

func dial(server *gnetrun.Server, addr net.Addr) (gnet.Conn, error) {
	return redial(gnet.NewNetAddrContext(context.Background(), addr), func(ctx context.Context) (gnet.Conn, error) {
		results, err := server.Register(ctx)
		if err != nil {
			return nil, err
		}
		r := <-results
		return r.Conn, r.Err
	})
}

func (c *client) OnBoot(gnet.Engine) gnet.Action {
	close(c.booted)
	return gnet.None
}

func (c *client) OnOpen(conn gnet.Conn) ([]byte, gnet.Action) {
	conn.SetContext(new(exchange))
	return nil, gnet.None
}

func (c *client) OnTraffic(conn gnet.Conn) gnet.Action {
	x, now := conn.Context().(*exchange), time.Since(c.start)
	if x.started {
		response, _ := conn.Peek(-1)
		switch reply.Judge(response) {
		case reply.Partial:
			return gnet.None
		case reply.Wrong:
			return gnet.Close
		}
		c.recorder.Answered(now - x.sent)
		_, _ = conn.Discard(len(response))
		x.done = now >= c.duration
		if x.done {
			return gnet.Close
		}
	}
	x.started, x.sent = true, now
	if _, err := conn.Write(c.request); err != nil {
		return gnet.Close
	}
	return gnet.None
}

func (c *client) OnClose(conn gnet.Conn, _ error) gnet.Action {
	x := conn.Context().(*exchange)
	if !x.done {
		c.recorder.Failed()
	}
	if x.started { // else the start may not be set yet
		c.finish = time.Since(c.start)
	}
	c.open--
	if c.open == 0 {
		close(c.drained)
	}
	return gnet.None
}
