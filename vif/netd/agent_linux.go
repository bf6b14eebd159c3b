package netd

import (
	"context"
	"crypto/rand"
	"net/netip"
	"time"

	"github.com/duet/duet/internal/addressing/dhcp"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/tcpip"
)

const (
	// identity seeds the DHCP client identifier and IPv6 addresses, so that every keeper on a link gets the same.
	identity = "duet netd"
	// maxRelayed bounds the frames that wait to pass between the agent and a forwarder, each way.
	maxRelayed = 256
)

// An agent is netd's standing on the link: a stack that checks addresses, follows routers, keeps
// a lease and reports groups. It lives in the keeper so that it outlasts forwarders, which relay
// its few frames. The keeper's lock guards it.
type agent struct {
	keeper *keeper
	stack  *tcpip.Stack
	began  time.Time
	wake   chan struct{}
	outbox [][]byte

	outdated bool          // what follows from the stack has yet to be published
	changed  chan struct{} // closed and replaced when it is
	filter   *nic.Filter   // without the pool

	checking map[netip.Addr]struct{} // addresses of the pool

	client     *dhcp.Client // nil until there is a link, or without DHCP
	dhcpSocket *tcpip.UDPSocket
	lease      *dhcp.Lease

	member  *tcpip.UDPSocket // joins the applications' groups
	groups  map[netip.Addr]struct{}
	crowded bool // some are left out
}

func newAgent(k *keeper) *agent {
	a := &agent{
		keeper: k, began: time.Now(), wake: make(chan struct{}, 1), changed: make(chan struct{}),
		checking: map[netip.Addr]struct{}{}, groups: map[netip.Addr]struct{}{},
	}
	config := tcpip.Config{Autoconfigure: k.config.Network.SLAAC, Identity: identity, Observer: a}
	_, _ = rand.Read(config.Seed[:]) // never fails
	a.stack = tcpip.New(config)
	// A new stack has every port free, and this socket hears no broadcast.
	a.member, _ = a.stack.BindUDP(netip.AddrPortFrom(netip.IPv6Unspecified(), 1), netip.AddrPort{}, a)
	if k.config.Network.DHCP {
		a.dhcpSocket, _ = a.stack.BindDHCP(a)
	}
	a.configure()
	return a
}

func (a *agent) now() time.Duration { return time.Since(a.began) }

// use brings the stack up to date for a change, whose effects run then passes on.
func (a *agent) use() *tcpip.Stack {
	a.stack.Advance(tcpip.Instant(a.now()))
	post(a.wake)
	return a.stack
}

// attach follows the start of each forwarder.
func (a *agent) attach(link nic.Info) {
	a.use().Attach(a, nic.Info{MAC: link.MAC, MTU: link.MTU})
	if a.client != nil {
		a.client.SetMAC(link.MAC)
	} else if a.dhcpSocket != nil {
		a.client = a.newDHCPClient(link.MAC)
	}
}

// Stage implements tcpip.Sink. Without a forwarder the link is full, so no address passes its check unasked.
func (a *agent) Stage(size int, _ nic.Offload) []byte {
	if len(a.outbox) == maxRelayed || a.keeper.forwarderPID == 0 {
		return nil
	}
	a.outbox = append(a.outbox, make([]byte, size))
	return a.outbox[len(a.outbox)-1]
}

// NetworkChanged implements tcpip.Observer.
func (a *agent) NetworkChanged() {
	a.outdated = true
	post(a.wake)
}

// Solicit implements tcpip.Observer. Only a stack on the host's addresses calls it.
func (*agent) Solicit(netip.Addr) {}

func (a *agent) input(frame nic.Frame) {
	a.keeper.mu.Lock()
	defer a.keeper.mu.Unlock()
	a.use().Input([]nic.Frame{frame})
}

// run never releases the lease, since connections wait for the next keeper.
func (a *agent) run(ctx context.Context) {
	for due := time.NewTimer(0); ; due.Reset(a.step()) {
		select {
		case <-ctx.Done():
			return
		case <-due.C:
		case <-a.wake:
		}
	}
}

// step returns the time until the next is due.
func (a *agent) step() time.Duration {
	k := a.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	a.stack.Advance(tcpip.Instant(a.now()))
	next := a.keepLease()
	if a.outdated {
		a.publish()
	}
	a.stack.Output()
	k.briefAll()
	return max(min(next, time.Duration(a.stack.NextTimer()))-a.now(), time.Millisecond)
}

// await releases the keeper's lock until ready holds, and reports false if ctx ends first.
func (a *agent) await(ctx context.Context, ready func(tcpip.Network) bool) bool {
	for a.outdated || !ready(a.stack.Network()) {
		if ctx.Err() != nil {
			return false
		}
		changed := a.changed
		a.keeper.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		a.keeper.mu.Lock()
	}
	return true
}
