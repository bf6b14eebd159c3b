package nvme_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/panjf2000/gnet/v2"

	"github.com/duet/duet/libos"
	"github.com/duet/duet/libos/gnetrun"
	"github.com/duet/duet/nic/ring"
	"github.com/duet/duet/nvme"
)

// A blockServer answers a digit with the text in the block of that number, and
// hangs up. It has one loop; with several, give each a queue.
type blockServer struct {
	gnet.BuiltinEventEngine
	*nvme.Queue // has the Arm and Wait of a gnetrun.Poller

	dev       *nvme.Device
	listening chan struct{}
	polled    bool
	reads     map[uint64]blockRead // by tag; the queue's depth bounds them
	lastTag   uint64
}

type blockRead struct {
	conn gnet.Conn
	data []byte
}

func (s *blockServer) OnBoot(gnet.Engine) gnet.Action {
	close(s.listening)
	return gnet.None
}

func (s *blockServer) OnOpen(c gnet.Conn) ([]byte, gnet.Action) {
	if !s.polled {
		check(gnetrun.AddPoller(c.EventLoop(), s))
		s.polled = true
	}
	return nil, gnet.None
}

// OnTraffic starts the read, and does not wait for it.
func (s *blockServer) OnTraffic(c gnet.Conn) gnet.Action {
	request, _ := c.Next(-1)
	if len(request) != 1 || c.Context() != nil {
		return gnet.Close
	}
	data, err := s.dev.Alloc(s.dev.BlockSize())
	if err != nil {
		return gnet.Close
	}
	s.lastTag++
	read := nvme.Command{Op: nvme.Read, Offset: int64(request[0]-'0') * int64(len(data)), Data: data, Tag: s.lastTag}
	if _, err := s.Submit([]nvme.Command{read}); err != nil {
		s.dev.Free(data)
		return gnet.Close
	}
	s.reads[read.Tag] = blockRead{c, data}
	c.SetContext(read.Tag)
	return gnet.None
}

// OnClose keeps the buffer of an open read, which is the drive's until that completes.
func (s *blockServer) OnClose(c gnet.Conn, _ error) gnet.Action {
	tag, _ := c.Context().(uint64)
	if read, open := s.reads[tag]; open {
		s.reads[tag] = blockRead{data: read.data}
	}
	return gnet.None
}

// Poll runs on the loop, as the handlers do.
func (s *blockServer) Poll() (worked bool) {
	var done [32]nvme.Completion
	n := s.Queue.Poll(done[:])
	for _, c := range done[:n] {
		read := s.reads[c.Tag]
		delete(s.reads, c.Tag)
		if read.conn != nil {
			if c.Err == nil {
				_, _ = read.conn.Write(bytes.TrimRight(read.data, "\x00")) // the client sees a failure
			}
			_ = read.conn.Close()
		}
		s.dev.Free(read.data)
	}
	return n > 0
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// The network loop polls the queue, so a request goes from the link to the drive and back on that loop.
func ExampleQueue_networkLoop() {
	url, remove := newImage()
	defer remove()
	dev, err := nvme.Open(url)
	check(err)
	_, err = dev.WriteAt([]byte("from block seven\n"), 7*int64(dev.BlockSize()))
	check(err)
	queue, err := dev.NewQueue()
	check(err)

	dir, err := os.MkdirTemp("", "duet")
	check(err)
	defer os.RemoveAll(dir)
	ctx := context.Background()
	link, _ := ring.Pair(1500, 1)
	stack, err := libos.New(libos.Config{Device: link, Addr: "198.18.0.2/24", Dir: dir})
	check(err)
	handler := &blockServer{Queue: queue, dev: dev, listening: make(chan struct{}), reads: map[uint64]blockRead{}}
	server := &gnetrun.Server{Handler: handler, Stack: stack}
	go func() { check(server.Run("tcp://198.18.0.2:7000")) }()
	<-handler.listening

	conn, err := stack.DialContext(ctx, "tcp", "198.18.0.2:7000")
	check(err)
	fmt.Fprint(conn, 7)
	_, err = io.Copy(os.Stdout, conn)
	check(err)
	check(conn.Close())

	// The server stops first, since closing the device unmaps the buffers that Poll uses.
	check(server.Stop(ctx))
	check(dev.Close())
	check(stack.Shutdown(ctx))
	// Output: from block seven
}
