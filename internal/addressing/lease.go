package addressing

import (
	"bytes"
	"crypto/rand"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/duet/duet/internal/addressing/dhcp"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/tcpip"
)

// maxAnswers bounds the datagrams that wait for the DHCP client. It asks again if one is dropped.
const maxAnswers = 64

// A dhcpReceiver queues servers' answers for Step, because a stack calls it under the stack's lock and not the driver's.
type dhcpReceiver struct{ machine *Machine }

func (r dhcpReceiver) Datagram(from netip.AddrPort, payload []byte) {
	if from.Port() != dhcp.ServerPort {
		return
	}
	select {
	case r.machine.answers <- bytes.Clone(payload):
		r.machine.Wake()
	default:
	}
}

func (dhcpReceiver) Refused(syscall.Errno) {}

func (m *Machine) newDHCPClient(mac nic.MAC) *dhcp.Client {
	config := dhcp.Config{MAC: mac, Identity: m.config.Identity, Check: dhcp.RefuseHostAddr, Prober: prober{m}}
	_, _ = rand.Read(config.Seed[:]) // never fails
	return dhcp.New(config)
}

func (m *Machine) stepLease(now time.Duration) (next time.Duration) {
	if m.client == nil {
		return dhcp.Never
	}
	for range len(m.answers) {
		m.client.Receive(now, <-m.answers)
	}
	request := m.client.Tick(now)
	switch old, lease := m.lease, m.client.Lease(); {
	case lease != old:
		m.lease = lease
		m.configure()
		if lease == nil {
			m.log().Warn("duet: the DHCP lease has ended; connections wait for another", "link", m.config.Link, "addr", old.Addr, "error", m.client.Trouble())
		} else if old == nil || old.Addr != lease.Addr {
			m.log().Info("duet: DHCP gave an address", "link", m.config.Link, "addr", lease.Addr)
		}
	case lease == nil && m.client.Trouble() != m.State().LeaseTrouble: //nolint:errorlint // any new error is to be published
		m.refresh()
	}
	m.send(request)
	return m.client.Next()
}

// send reports whether there was a message and the stack took it. The client repeats those that matter.
func (m *Machine) send(d dhcp.Datagram) (taken bool) {
	if d.Payload != nil {
		m.onMain(func(*tcpip.Stack) { taken = m.socket.Send(d.Payload, d.To) == nil })
	}
	return taken
}

// StopDHCP ends the DHCP client, and leaves the stacks their addresses. If release is set it gives
// the lease back, and reports whether there was one: the stacks must then run a moment longer.
func (m *Machine) StopDHCP(release bool) (released bool) {
	client := m.client
	m.client, m.linked = nil, true
	return client != nil && release && m.send(client.Release())
}

func (m *Machine) describeLease(state *State) {
	if lease := m.lease; lease != nil {
		state.Leased, state.LeaseEnd, state.MTU4 = true, lease.Expires(), lease.MTU
		state.DNS = slices.Concat(lease.DNS, state.DNS)
	}
	switch {
	case m.client == nil && state.Leased:
		state.Release = m.State().Release
	case state.Leased:
		state.Release = m.client.FutureRelease()
	case m.client != nil:
		state.LeaseTrouble = m.client.Trouble()
	case m.config.Asked.DHCP:
		state.LeaseTrouble = dhcp.ErrNoAnswer
	}
}
