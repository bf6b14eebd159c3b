package netd

import (
	"crypto/rand"
	"net/netip"
	"syscall"
	"time"

	"github.com/duet/duet/internal/addressing/dhcp"
	"github.com/duet/duet/nic"
)

func (a *agent) newDHCPClient(mac nic.MAC) *dhcp.Client {
	config := dhcp.Config{MAC: mac, Identity: identity, Check: dhcp.RefuseHostAddr, Prober: a.stack}
	_, _ = rand.Read(config.Seed[:]) // never fails
	return dhcp.New(config)
}

// Datagram implements tcpip.Receiver.
func (a *agent) Datagram(from netip.AddrPort, payload []byte) {
	if a.client != nil && from.Port() == dhcp.ServerPort {
		a.client.Receive(a.now(), payload)
	}
}

// Refused implements tcpip.Receiver.
func (*agent) Refused(syscall.Errno) {}

// keepLease returns when it is next due.
func (a *agent) keepLease() time.Duration {
	if a.client == nil {
		return dhcp.Never
	}
	question := a.client.Tick(a.now())
	if old, lease := a.lease, a.client.Lease(); lease != old {
		a.lease = lease
		if a.configure(); lease == nil {
			a.keeper.log.Warn("the DHCP lease has ended; connections wait for another", "addr", old.Addr, "cause", a.client.Trouble())
		} else if old == nil || old.Addr != lease.Addr {
			a.keeper.log.Info("DHCP gave an address", "addr", lease.Addr)
		}
	}
	if question.Payload != nil {
		_ = a.dhcpSocket.Send(question.Payload, question.To) // the client repeats it
	}
	return a.client.Next()
}
