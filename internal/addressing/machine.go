package addressing

import (
	"cmp"
	"context"
	"crypto/rand"
	"log/slog"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/duet/duet/internal/addressing/arpprobe"
	"github.com/duet/duet/internal/addressing/dhcp"
	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/tcpip"
)

// Config describes a machine.
type Config struct {
	// Asked is what the user wants. [Machine.SetGiven] replaces its addresses and routes.
	Asked netconf.Config
	// Identity tells the stack from others with the same hardware address. Its DHCP
	// client identifier and its IPv6 addresses follow from it.
	Identity string
	// ProbeIPv4 has the IPv4 addresses of Asked checked for duplicates before they are used.
	ProbeIPv4 bool
	// InUse are addresses that need no such check, because a predecessor has used them on the link until now.
	InUse []netip.Prefix
	// Solicit, which must not block, asks the host's kernel for a neighbour's hardware address. It may be nil.
	Solicit func(netip.Addr)

	// Link, AddrSetting and VLANSetting name the link and the user's settings in
	// messages, such as "xdp:eth0", "DUET_ADDR" and "--vlan".
	Link, AddrSetting, VLANSetting string
	// Logger is nil for slog.Default().
	Logger *slog.Logger
}

// A Driver lends a machine its stacks, which all have the same addresses. The machine
// calls it only from the methods that need the driver's lock.
type Driver interface {
	// ReadStacks calls read with each stack.
	ReadStacks(read func(*tcpip.Stack))
	// ChangeStacks tells each stack the time, calls change with it, and then sends the frames that follow.
	ChangeStacks(change func(*tcpip.Stack))
	// Publish makes the frames of a new state's addresses arrive. [Machine.State] returns that state only afterwards.
	Publish(*State)
}

// A Machine keeps the addresses and routes of one host's stacks up to date.
type Machine struct {
	config   Config
	wake     chan struct{}
	outdated atomic.Bool // the stacks have changed since state was read from them
	state    atomic.Pointer[State]
	answers  chan []byte // from DHCP servers

	// The driver's lock guards the rest.
	driver Driver
	main   *tcpip.Stack // sends the probes and the DHCP messages
	given  netconf.Network
	// probes has the checks of IPv4 addresses. One of Asked is held back until its check has found it free.
	probes map[netip.Addr]*arpprobe.Check
	// candidates are the addresses between BeginCheck and EndCheck.
	candidates []netip.Addr
	linked     bool // SetLink has been called
	link       driver.State

	socket *tcpip.UDPSocket // nil without DHCP
	client *dhcp.Client     // nil until there is a link, and after Release
	lease  *dhcp.Lease
}

// New returns a machine, which needs [Machine.Start] once its stacks exist.
func New(config Config) *Machine {
	m := &Machine{
		config: config, wake: make(chan struct{}, 1), answers: make(chan []byte, maxAnswers),
		given: config.Asked.Given(), probes: map[netip.Addr]*arpprobe.Check{},
	}
	for _, prefix := range config.Asked.Addrs {
		// A /32 is routed to the machine, or is anycast. It is in no subnet of the link, where an answer would mean a conflict.
		if config.ProbeIPv4 && prefix.Addr().Is4() && !prefix.IsSingleIP() && !slices.Contains(config.InUse, prefix) {
			m.beginProbe(prefix.Addr())
		}
	}
	return m
}

// StackConfig returns the part of each stack's configuration that concerns addresses.
func (m *Machine) StackConfig() tcpip.Config {
	n := m.merged()
	config := tcpip.Config{Addrs: n.Addrs, Routes: n.Routes, Autoconfigure: m.config.Asked.SLAAC, Identity: m.config.Identity, Observer: m}
	_, _ = rand.Read(config.Seed[:]) // never fails
	return config
}

// Start publishes the first state. Of the driver's stacks, main is the one that owns
// [tcpip.DHCPPort]. Nothing else may be using the stacks yet.
func (m *Machine) Start(d Driver, main *tcpip.Stack) (err error) {
	m.driver, m.main = d, main
	if m.config.Asked.DHCP {
		m.socket, err = main.BindDHCP(dhcpReceiver{m})
	}
	m.refresh()
	return err
}

// SetGiven replaces the addresses and routes that the stacks were given, and keeps those that they have learnt.
func (m *Machine) SetGiven(n netconf.Network) {
	m.given = n
	m.configure()
}

// Step does what is due, and returns when it is next due. Times are those of the stacks' clock.
func (m *Machine) Step(now time.Duration) (next time.Duration) {
	next = dhcp.Never
	if m.linked {
		next = min(m.stepProbes(now), m.stepLease(now))
	}
	m.Sync()
	return next
}

// Sync publishes what the stacks have changed by themselves, if they have.
func (m *Machine) Sync() {
	if m.outdated.Load() {
		m.refresh()
	}
}

// Run calls step until ctx ends: at once, whenever the machine has been woken, and
// after the delay that step has returned. Call it without the lock. step takes
// the lock and calls [Machine.Step].
func (m *Machine) Run(ctx context.Context, step func() (delay time.Duration)) {
	due := time.NewTimer(0)
	defer due.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-due.C:
		case <-m.wake:
		}
		due.Reset(step())
	}
}

// Wake has Run take a step soon. Any goroutine may call it.
func (m *Machine) Wake() {
	select {
	case m.wake <- struct{}{}:
	default:
	}
}

// NetworkChanged implements tcpip.Observer: a new state is published soon. Any goroutine may call it.
func (m *Machine) NetworkChanged() {
	m.outdated.Store(true)
	m.Wake()
}

// Solicit implements tcpip.Observer. Any goroutine may call it.
func (m *Machine) Solicit(addr netip.Addr) {
	if m.config.Solicit != nil {
		m.config.Solicit(addr)
	}
}

func (m *Machine) log() *slog.Logger { return cmp.Or(m.config.Logger, slog.Default()) }

func (m *Machine) onMain(change func(*tcpip.Stack)) {
	m.driver.ChangeStacks(func(s *tcpip.Stack) {
		if s == m.main {
			change(s)
		}
	})
}

// merged returns what the stacks are to have. What was given comes before what was leased, and so wins.
func (m *Machine) merged() netconf.Network {
	n := netconf.Network{Addrs: slices.Clone(m.given.Addrs), Routes: slices.Clone(m.given.Routes)}
	n.Addrs = slices.DeleteFunc(n.Addrs, func(p netip.Prefix) bool {
		check := m.probes[p.Addr()]
		return check != nil && check.Result != arpprobe.Free
	})
	if lease := m.lease; lease != nil {
		n.MTU4 = lease.MTU
		if !n.Has(lease.Addr.Addr()) {
			n.Addrs = append(n.Addrs, lease.Addr)
		}
		for _, route := range lease.Routes {
			if !slices.ContainsFunc(m.given.Routes, func(given netconf.Route) bool { return given.To == route.To }) {
				n.Routes = append(n.Routes, route)
			}
		}
	}
	for _, addr := range m.candidates {
		if addr.Is6() { // a stack checks these itself
			n.Addrs = append(n.Addrs, netip.PrefixFrom(addr, addr.BitLen()))
		}
	}
	return n
}

// configure gives the stacks the merged network, and publishes the result.
func (m *Machine) configure() {
	n := m.merged()
	m.driver.ChangeStacks(func(s *tcpip.Stack) { Configure(s, n) })
	m.refresh()
}

// Configure gives a stack the addresses and routes of n, and its limit on IPv4 packets.
func Configure(s *tcpip.Stack, n netconf.Network) {
	s.SetLeasedMTU(n.MTU4)
	s.SetNetwork(n.Addrs, n.Routes)
}
