package loopback

import (
	"net"
	"net/netip"
	"sync"
)

// A UDPConn is a kernel socket that answers each client from the loopback
// address which that client last sent to. Left alone, the kernel would answer
// from 127.0.0.1, and a client that is connected to 127.0.1.1 would drop the answer.
type UDPConn struct {
	*net.UDPConn
	sources *replySources
	control [64]byte // has room for one IP_PKTINFO message
}

// ReadFromUDPAddrPort is that of [net.UDPConn]. Only one goroutine may call it at a time.
func (c *UDPConn) ReadFromUDPAddrPort(p []byte) (int, netip.AddrPort, error) {
	n, controlLen, _, from, err := c.ReadMsgUDPAddrPort(p, c.control[:])
	if err == nil {
		c.sources.set(from, parseDestination(c.control[:controlLen]))
	}
	return n, from, err
}

// WriteToUDPAddrPort is that of [net.UDPConn].
func (c *UDPConn) WriteToUDPAddrPort(p []byte, to netip.AddrPort) (int, error) {
	source := c.sources.get(to)
	if !source.IsValid() {
		return c.UDPConn.WriteToUDPAddrPort(p, to)
	}
	n, _, err := c.WriteMsgUDPAddrPort(p, sourceMessage(source), to)
	return n, err
}

// recentClients is how many clients a port is sure to remember. It keeps at most twice as many.
const recentClients = 4096

// replySources remembers the clients that asked a loopback address other than 127.0.0.1.
type replySources struct {
	mu             sync.Mutex
	recent, former map[netip.AddrPort]netip.Addr
}

func (s *replySources) set(client netip.AddrPort, asked netip.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !asked.IsValid() || asked == localhost4 {
		delete(s.recent, client)
		delete(s.former, client)
		return
	}
	if s.recent == nil || len(s.recent) == recentClients {
		s.recent, s.former = map[netip.AddrPort]netip.Addr{}, s.recent
	}
	s.recent[client] = asked
}

func (s *replySources) get(client netip.AddrPort) netip.Addr {
	s.mu.Lock()
	defer s.mu.Unlock()
	if asked, ok := s.recent[client]; ok {
		return asked
	}
	return s.former[client]
}
