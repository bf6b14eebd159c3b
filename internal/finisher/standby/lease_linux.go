package standby

import (
	"time"

	"github.com/duet/duet/internal/addressing"
	"github.com/duet/duet/tcpip"
)

func (p *process) hasLease() bool { return time.Now().Before(p.addressing.LeaseEnd) }

// releaseLease sends the program's DHCPRELEASE, which nobody answers (RFC 2131 section 4.4.6).
func (p *process) releaseLease(s *tcpip.Stack) {
	if !p.hasLease() {
		return
	}
	p.addressing.LeaseEnd = time.Time{}
	if socket, err := s.BindDHCP(addressing.Discard{}); err == nil {
		_ = socket.Send(p.addressing.Release.Payload, p.addressing.Release.To) // or else the lease expires
	}
}
