package standby

import (
	"net/netip"
	"syscall"
	"time"

	"github.com/duet/duet/internal/dhcp"
	"github.com/duet/duet/internal/tcpip"
	"github.com/duet/duet/nic"
)

// releaseLease sends the program's DHCPRELEASE, which nobody answers (RFC 2131 section 4.4.6).
func releaseLease(link nic.Link, n Network) {
	queues := link.Queues()
	s := tcpip.New(tcpip.Config{Addrs: n.Addrs, Routes: n.Routes, Leased: true})
	s.Attach(queues[0], link.Info())
	if filterer, ok := link.(nic.Filterer); ok {
		_ = filterer.SetFilter(s.Filter()) // without it the lease expires by itself
	}
	socket, err := s.BindDHCP(deaf{})
	if err != nil || socket.Send(n.Release.Payload, n.Release.To) != nil {
		return
	}
	batch := make([]nic.Frame, 32)
	for began := time.Now(); time.Since(began) < dhcp.ReleaseTime; time.Sleep(time.Millisecond) {
		s.Advance(tcpip.Instant(time.Since(began)))
		for _, q := range queues {
			count, _ := q.Receive(batch)
			s.Input(batch[:count])
		}
		s.Output()
		_, _ = queues[0].Flush()
	}
}

type deaf struct{}

func (deaf) Datagram(netip.AddrPort, []byte) {}
func (deaf) Refused(syscall.Errno)           {}
