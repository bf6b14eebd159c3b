package netd

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/duet/duet/internal/addressing"
	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/tcpip"
	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/orders"
)

const (
	// identity seeds the DHCP client identifier and IPv6 addresses, so that every keeper on a link gets the same.
	identity = "duet netd"
)

// An addressStack runs the addressing state machine for netd's own addresses, on a TCP/IP stack that carries nothing
// else. That stack checks for duplicates, listens to routers, keeps the DHCP lease and reports the programs' multicast
// groups. It is in the keeper so that it outlives forwarders, which relay its few frames. It implements
// addressing.Driver, and the keeper's lock guards it.
type addressStack struct {
	network *network
	machine *addressing.Machine
	stack   *tcpip.Stack
	began   time.Time
	outbox  [][]byte
	filter  *nic.Filter // It leaves out the addresses of the pool.

	groups     *addressing.Groups
	groupsFull bool // Some groups have not been joined.
}

// start publishes the first network.
func (a *addressStack) start(nw *network) error {
	a.network, a.began = nw, time.Now()
	a.machine = addressing.New(addressing.Config{
		Asked: nw.config.Network, Identity: identity, ProbeIPv4: true,
		Link: nw.setup.Link.String(), AddrSetting: "--addr", VLANSetting: "--vlan", Logger: nw.log,
	})
	a.stack = tcpip.New(a.machine.StackConfig())
	a.groups = addressing.NewGroups(a.stack, control.MaxGroupsInAll)
	return a.machine.Start(a, a.stack)
}

func (a *addressStack) now() time.Duration { return time.Since(a.began) }

func (a *addressStack) ReadStacks(read func(*tcpip.Stack)) { read(a.stack) }

// ChangeStacks leaves it to step to pass the frames on.
func (a *addressStack) ChangeStacks(change func(*tcpip.Stack)) {
	a.stack.Advance(tcpip.Instant(a.now()))
	change(a.stack)
	a.machine.Wake()
}

func (a *addressStack) Publish(state *addressing.State) {
	a.refilter()
	n := state.Network
	n.Addrs, n.Routes = a.sharedAddrs(n), n.Routes[:min(len(n.Routes), netconf.MaxRoutes)] // They must fit a message.
	a.network.set(n)
}

// sharedAddrs returns the addresses for programs. A link-local address comes last, because listings show only the
// first address.
func (a *addressStack) sharedAddrs(n netconf.Network) []netip.Prefix {
	var addrs, linkLocal []netip.Prefix
	for _, prefix := range n.Addrs {
		switch addr := prefix.Addr(); {
		case addr.Is4() || slices.Contains(a.network.config.Network.Addrs, prefix):
			addrs = append(addrs, prefix)
		case addr.IsLinkLocalUnicast():
			linkLocal = append(linkLocal, prefix)
		case slices.Contains(n.Routes, netconf.Route{To: prefix.Masked()}):
			addrs = append(addrs, prefix)
		default: // Its router does not say that the prefix is on the link (RFC 5942).
			addrs = append(addrs, netip.PrefixFrom(addr, addr.BitLen()))
		}
	}
	return append(addrs, linkLocal...)
}

// setLink is called each time that a forwarder has started, or has reported a change.
func (a *addressStack) setLink(link driver.State) {
	link.Info = nic.Info{MAC: link.MAC, MTU: link.MTU} // The stack's frames are relayed without offloads.
	a.ChangeStacks(func(s *tcpip.Stack) {
		s.Attach(a, nic.Info{})
		s.SetLinkState(link)
	})
	a.machine.SetLink(link)
}

// Stage implements tcpip.Sink. While no forwarder runs it reports a full link, so that no address passes its duplicate
// check without a probe having been sent.
func (a *addressStack) Stage(size int, _ nic.Offload) []byte {
	if len(a.outbox) == orders.MaxRelayed || !a.network.forwarders.isRunning() {
		return nil
	}
	a.outbox = append(a.outbox, make([]byte, size))
	return a.outbox[len(a.outbox)-1]
}

// NetworkChanged has the filter and the groups worked out again.
func (a *addressStack) NetworkChanged() { a.machine.NetworkChanged() }

func (a *addressStack) input(frame nic.Frame) {
	a.network.mu.Lock()
	defer a.network.mu.Unlock()
	a.ChangeStacks(func(s *tcpip.Stack) { s.Input([]nic.Frame{frame}) })
}

// run keeps the addresses until ctx ends. It never releases the DHCP lease, because connections wait for the next
// keeper.
func (a *addressStack) run(ctx context.Context) { a.machine.Run(ctx, a.step) }

// step runs the state machine and the stack once, and returns the time until they are next due.
func (a *addressStack) step() time.Duration {
	nw := a.network
	nw.mu.Lock()
	defer nw.mu.Unlock()
	a.stack.Advance(tcpip.Instant(a.now()))
	next := a.machine.Step(a.now())
	a.stack.Output()
	nw.forwarders.updateAll()
	return max(min(next, time.Duration(a.stack.NextTimer()))-a.now(), time.Millisecond)
}

// join waits until netd has the addresses that it was asked to have. Being stopped meanwhile is no error.
func (a *addressStack) join(ctx context.Context) error {
	if err := a.machine.Join(ctx, addressing.JoinTimeout); ctx.Err() == nil {
		return err
	}
	return nil
}
