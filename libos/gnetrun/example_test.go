package gnetrun_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"time"

	"github.com/panjf2000/gnet/v2"

	"github.com/duet/duet/libos"
	"github.com/duet/duet/libos/gnetrun"
	"github.com/duet/duet/nic/ring"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// A shouter answers in capitals.
type shouter struct {
	gnet.BuiltinEventEngine
	listening chan struct{}
}

func (s *shouter) OnBoot(gnet.Engine) gnet.Action {
	close(s.listening)
	return gnet.None
}

func (s *shouter) OnTraffic(c gnet.Conn) gnet.Action {
	said, _ := c.Next(-1)
	_, _ = c.Write(bytes.ToUpper(said))
	return gnet.Close
}

func say(c net.Conn, err error) {
	check(err)
	defer c.Close()
	fmt.Fprintln(c, "hello")
	_, err = io.Copy(os.Stdout, c)
	check(err)
}

func ExampleServer() {
	ctx := context.Background()
	link, _ := ring.Pair(1500, 1)
	stack, err := libos.New(libos.Config{Device: link, Addr: "198.18.0.2/24"})
	check(err)

	handler := &shouter{listening: make(chan struct{})}
	server := &gnetrun.Server{Handler: handler, Stack: stack}
	go func() { check(server.Run("tcp://198.18.0.2:7")) }()
	<-handler.listening
	say(stack.DialContext(ctx, "tcp", "198.18.0.2:7"))

	check(server.Stop(ctx))
	check(stack.Shutdown(ctx))
	// Output: HELLO
}

// A countdown stops its server after three ticks.
type countdown struct {
	gnet.BuiltinEventEngine
	ticks int
}

func (c *countdown) OnTick() (time.Duration, gnet.Action) {
	c.ticks++
	if fmt.Println("tick", c.ticks); c.ticks == 3 {
		return time.Hour, gnet.Shutdown
	}
	return time.Millisecond, gnet.None
}

func ExampleRotate() {
	check(gnetrun.Rotate(new(countdown), []string{"tcp://127.0.0.1:0", "udp://127.0.0.1:0"}, gnet.WithTicker(true)))
	// Output:
	// tick 1
	// tick 2
	// tick 3
}

func ExampleRun() {
	// This example ends the default stack, so it has to come last.
	handler := &shouter{listening: make(chan struct{})}
	go func() {
		<-handler.listening // a real program waits for SIGTERM
		check(libos.Shutdown(context.Background()))
	}()
	fmt.Println(gnetrun.Run(handler, "tcp://127.0.0.1:0"))
	// Output: <nil>
}
