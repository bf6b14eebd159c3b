package gnetrun_test

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/panjf2000/gnet/v2"
	"github.com/stretchr/testify/assert"

	"github.com/duet/duet/libos"
	"github.com/duet/duet/libos/gnetrun"
	tp "github.com/duet/duet/libos/internal/testpair"
)

// A handler echoes, unless told otherwise, and reports its events.
type handler struct {
	onOpen     func(gnet.Conn) ([]byte, gnet.Action)
	onTraffic  func(gnet.Conn) gnet.Action
	onClose    func(gnet.Conn) gnet.Action
	onTick     func() (time.Duration, gnet.Action)
	onShutdown func()

	booted chan struct{}
	opened chan gnet.Conn
	closed chan error
}

func (h *handler) OnBoot(gnet.Engine) gnet.Action {
	close(h.booted)
	return gnet.None
}

func (h *handler) OnOpen(c gnet.Conn) (out []byte, action gnet.Action) {
	if h.onOpen != nil {
		out, action = h.onOpen(c)
	}
	h.opened <- c
	return out, action
}

func (h *handler) OnTraffic(c gnet.Conn) gnet.Action {
	if h.onTraffic != nil {
		return h.onTraffic(c)
	}
	return echo(c)
}

func echo(c gnet.Conn) gnet.Action {
	data, _ := c.Next(-1)
	_, _ = c.Write(data) // the client notices a failure
	return gnet.None
}

func (h *handler) OnClose(c gnet.Conn, err error) (action gnet.Action) {
	if h.onClose != nil {
		action = h.onClose(c)
	}
	h.closed <- err
	return action
}

func (h *handler) OnTick() (time.Duration, gnet.Action) { return h.onTick() }

func (h *handler) OnShutdown(gnet.Engine) {
	if h.onShutdown != nil {
		h.onShutdown()
	}
}

// A running server has a TCP and a UDP socket at address.
type running struct {
	*gnetrun.Server
	pair    tp.Pair
	address string
	ended   <-chan error
}

func serve(t *testing.T, p tp.Pair, h *handler, options ...gnet.Option) running {
	address := p.FreeAddr(t)
	r := serveAt(t, p, h, []string{"tcp://" + address, "udp://" + address}, options...)
	r.address = address
	return r
}

// maxConns is more than any test opens.
const maxConns = 64

func serveAt(t *testing.T, p tp.Pair, h *handler, protoAddrs []string, options ...gnet.Option) running {
	h.booted, h.opened, h.closed = make(chan struct{}), make(chan gnet.Conn, maxConns), make(chan error, maxConns)
	s := &gnetrun.Server{Handler: h, Stack: p.Server, Options: append(options, gnet.WithReuseAddr(true))}
	ended := tp.Go(func() error { return s.Run(protoAddrs...) })
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), tp.Patience)
		defer cancel()
		assert.NoError(t, s.Stop(ctx))
	})
	tp.Await(t, h.booted)
	return running{Server: s, pair: p, ended: ended}
}

func (r running) dial(t *testing.T) libos.TCPConn {
	return r.pair.Dial(t, "tcp", r.address).(libos.TCPConn)
}

func expectEcho(t *testing.T, c net.Conn, text string) {
	t.Helper()
	tp.Send(t, c, text)
	tp.Expect(t, c, text)
}
