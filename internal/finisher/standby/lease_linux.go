package standby

import (
	"net/netip"
	"syscall"
	"time"

	"github.com/duet/duet/tcpip"
)

func (p *process) hasLease() bool { return time.Now().Before(p.network.LeaseEnd) }

// releaseLease sends the program's DHCPRELEASE, which nobody answers (RFC 2131 section 4.4.6).
func (p *process) releaseLease(s *tcpip.Stack) {
	if !p.hasLease() {
		return
	}
	p.network.LeaseEnd = time.Time{}
	if socket, err := s.BindDHCP(discarder{}); err == nil {
		_ = socket.Send(p.network.Release.Payload, p.network.Release.To) // or else the lease expires
	}
}

// A discarder is a tcpip.Receiver that wants nothing.
type discarder struct{}

func (discarder) Datagram(netip.AddrPort, []byte) {}
func (discarder) Refused(syscall.Errno)           {}
