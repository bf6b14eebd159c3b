package libos

import (
	"net"
	"net/netip"
	"time"

	"github.com/duet/duet/libos/internal/engine"
	"github.com/duet/duet/libos/internal/loopback"
	"github.com/duet/duet/libos/internal/relay"
)

// TCPConn is what every TCP connection of a stack implements, on any link.
// Use it in a type assertion where code would use *net.TCPConn, which implements it too.
type TCPConn interface {
	net.Conn
	CloseRead() error
	CloseWrite() error
	SetKeepAlive(bool) error
	SetKeepAliveConfig(net.KeepAliveConfig) error
	SetKeepAlivePeriod(time.Duration) error
	SetLinger(seconds int) error
	SetNoDelay(bool) error
	SetReadBuffer(bytes int) error
	SetWriteBuffer(bytes int) error
}

// UDPConn is what every UDP socket of a stack implements, on any link, as *net.UDPConn does.
type UDPConn interface {
	net.Conn
	net.PacketConn
	ReadFromUDP([]byte) (int, *net.UDPAddr, error)
	ReadFromUDPAddrPort([]byte) (int, netip.AddrPort, error)
	WriteToUDP([]byte, *net.UDPAddr) (int, error)
	WriteToUDPAddrPort([]byte, netip.AddrPort) (int, error)
	SetReadBuffer(bytes int) error
	SetWriteBuffer(bytes int) error
}

var (
	_ TCPConn = (*net.TCPConn)(nil)
	_ TCPConn = (*engine.Conn)(nil)
	_ TCPConn = (*relay.Conn)(nil)
	_ TCPConn = (*loopback.Conn)(nil)
	_ UDPConn = (*net.UDPConn)(nil)
	_ UDPConn = (*engine.PacketConn)(nil)
)
