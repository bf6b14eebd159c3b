package addressing

import (
	"net/netip"
	"slices"
	"time"

	"github.com/duet/duet/internal/addressing/arpprobe"
	"github.com/duet/duet/internal/addressing/dhcp"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/tcpip"
)

// probeInterval is far below the 1 to 2 s of RFC 5227, since every start of a program
// waits for the check. A neighbour's kernel answers in well under a millisecond.
const probeInterval = 25 * time.Millisecond

// BeginCheck finds out whether another machine has an address that is meant for another
// stack. The state lists the address as tentative until that is known, and then as a duplicate or not at all.
func (m *Machine) BeginCheck(addr netip.Addr) {
	m.candidates = append(m.candidates, addr)
	if addr.Is4() {
		m.beginProbe(addr)
	}
	m.configure()
	m.Wake()
}

// EndCheck forgets an address that BeginCheck was given.
func (m *Machine) EndCheck(addr netip.Addr) {
	m.candidates = slices.DeleteFunc(m.candidates, func(other netip.Addr) bool { return other == addr })
	delete(m.probes, addr)
	m.configure()
}

func (m *Machine) beginProbe(addr netip.Addr) {
	m.probes[addr] = &arpprobe.Check{Addr: addr, Interval: probeInterval}
}

func (m *Machine) stepProbes(now time.Duration) (next time.Duration) {
	next, ended := dhcp.Never, false
	for _, check := range m.probes {
		if check.Result != arpprobe.Pending {
			continue
		}
		check.Step(now, prober{m})
		if check.Result == arpprobe.Pending {
			next = min(next, check.Next)
		} else {
			ended = true
		}
	}
	if ended {
		m.configure()
	}
	return next
}

// A prober is the main stack as an arpprobe.Prober.
type prober struct{ machine *Machine }

func (p prober) Probe(addr netip.Addr) (sent bool) {
	p.machine.onMain(func(s *tcpip.Stack) {
		before := s.Stats().SentFrames
		s.Probe(addr)
		sent = s.Stats().SentFrames != before
	})
	return sent
}

func (p prober) Holder(addr netip.Addr) (mac nic.MAC, found bool) {
	p.machine.onMain(func(s *tcpip.Stack) { mac, found = s.Holder(addr) })
	return mac, found
}
