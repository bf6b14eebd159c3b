package gnetrun

import (
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/panjf2000/gnet/v2"
	gneterrors "github.com/panjf2000/gnet/v2/pkg/errors"

	"github.com/duet/duet/libos/internal/engine"
)

const (
	maxDatagram = 64 << 10
	// datagramsPerTurn keeps one socket from holding up the loop.
	datagramsPerTurn = 64
)

// A datagramSocket gives each datagram of a UDP socket to OnTraffic.
type datagramSocket struct {
	loop *eventLoop
	udp  *engine.PacketConn
	done bool
}

func (s *service) serveDatagrams(udp *engine.PacketConn) {
	if s.options.SocketRecvBuffer > 0 {
		_ = udp.SetReadBuffer(s.options.SocketRecvBuffer)
	}
	s.working.Add(1)
	if udp.Subscribe(&datagramSocket{loop: s.loops[udp.Loop()], udp: udp}) != nil {
		s.working.Done()
	}
}

func (d *datagramSocket) Run() {
	l := d.loop
	l.enter()
	defer l.leave()
	for range datagramsPerTurn {
		n, from, err := d.udp.TryRead(l.buffer)
		if err != nil && !d.done {
			d.done = true
			l.service.working.Done()
		}
		if !from.IsValid() {
			return
		}
		// Not reused: handlers keep it to answer later.
		c := &datagram{connBase: connBase{loop: l, unread: l.buffer[:n]}, udp: d.udp, from: from}
		action := l.service.handler.OnTraffic(c)
		c.unread = nil
		if action == gnet.Shutdown {
			l.service.stopByHandler()
		}
	}
	d.udp.Reschedule()
}

// A datagram is one datagram and its sender, as a gnet.Conn.
type datagram struct {
	connBase
	udp  *engine.PacketConn
	from netip.AddrPort
}

func (c *datagram) LocalAddr() net.Addr  { return c.udp.LocalAddr() }
func (c *datagram) RemoteAddr() net.Addr { return net.UDPAddrFromAddrPort(c.from) }

func (c *datagram) Write(p []byte) (int, error) { return c.udp.WriteToUDPAddrPort(p, c.from) }

func (c *datagram) SendTo(p []byte, to net.Addr) (int, error) {
	if to, ok := to.(interface{ AddrPort() netip.AddrPort }); ok {
		return c.udp.WriteToUDPAddrPort(p, to.AddrPort())
	}
	return 0, gneterrors.ErrInvalidNetworkAddress
}

// AsyncWrite is not asynchronous for UDP, in gnet either.
func (c *datagram) AsyncWrite(p []byte, callback gnet.AsyncCallback) error {
	_, err := c.Write(p)
	if callback != nil {
		_ = callback(c, err)
	}
	return err
}

func (c *datagram) Flush() error                   { return nil }
func (c *datagram) OutboundBuffered() int          { return 0 }
func (c *datagram) SetReadBuffer(bytes int) error  { return c.udp.SetReadBuffer(bytes) }
func (c *datagram) SetWriteBuffer(bytes int) error { return c.udp.SetWriteBuffer(bytes) }

// There is nothing to close or wake, so these only call back.
func (c *datagram) Close() error                           { return nil }
func (c *datagram) Wake(callback gnet.AsyncCallback) error { return c.CloseWithCallback(callback) }

func (c *datagram) CloseWithCallback(callback gnet.AsyncCallback) error {
	if callback == nil {
		return nil
	}
	return c.loop.post(func() { _ = callback(c, nil) })
}

var errStreamOnly = gneterrors.ErrUnsupportedOp

func (c *datagram) Writev([][]byte) (int, error)                   { return 0, errStreamOnly }
func (c *datagram) AsyncWritev([][]byte, gnet.AsyncCallback) error { return errStreamOnly }
func (c *datagram) ReadFrom(io.Reader) (int64, error)              { return 0, errStreamOnly }
func (c *datagram) SetLinger(int) error                            { return errStreamOnly }
func (c *datagram) SetNoDelay(bool) error                          { return errStreamOnly }
func (c *datagram) SetKeepAlivePeriod(time.Duration) error         { return errStreamOnly }

func (c *datagram) SetKeepAlive(bool, time.Duration, time.Duration, int) error { return errStreamOnly }
