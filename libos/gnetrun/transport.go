package gnetrun

import (
	"net"

	"github.com/duet/duet/libos/internal/engine"
)

// A transport is a connection that runs a task on a loop: an [engine.Conn] or an [engine.Adopted].
type transport interface {
	Loop() *engine.Loop
	Subscribe(engine.Task) error
	Reschedule()
	TryRead([]byte) (int, error)
	TryWrite([]byte) (int, error)
	AddPostedWrites(writes int32)
	Finish(rest []byte)
	Close() error

	LocalAddr() net.Addr
	RemoteAddr() net.Addr
	SetKeepAlive(bool) error
	SetKeepAliveConfig(net.KeepAliveConfig) error
	SetLinger(seconds int) error
	SetNoDelay(bool) error
	SetReadBuffer(bytes int) error
	SetWriteBuffer(bytes int) error
}

// transportOf takes c over. On failure it closes it.
func (s *service) transportOf(c net.Conn) (transport, error) {
	if own, ok := c.(*engine.Conn); ok && s.loops[own.Loop()] != nil {
		return own, nil
	}
	return s.engine.Adopt(c)
}
