package hostnet

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/nic"
)

const (
	// maxWaiting bounds the queue of solicitations, and that of the kernel's messages about neighbours.
	maxWaiting = 1024
	// reloadPause is the least time between two readings of the kernel's tables.
	reloadPause = 20 * time.Millisecond
	// retryPause follows a reading that failed.
	retryPause = 250 * time.Millisecond
)

// A Follower keeps an observer in step with one interface of the kernel's.
type Follower struct {
	name     string
	observer Observer
	logger   *slog.Logger
	kernel   *netlink.Handle
	requests nl.SocketHandle // for those that kernel has no method for
	events   *nl.NetlinkSocket
	present  atomic.Pointer[string] // the interface's name, which may have changed
	table    atomic.Pointer[table]
	asker    routeAsker

	outdated chan struct{}
	heard    chan *netlink.Neigh
	wanted   chan netip.Addr
	closing  chan struct{}
	running  sync.WaitGroup

	// Only the goroutine of run uses the rest.
	iface      kernelInterface
	announcer  announcer
	neighbours map[netip.Addr]neighbour // as many as the kernel keeps
}

type neighbour struct {
	mac   nic.MAC
	fixed bool
}

// Follow returns once the observer has been told the present state of the named interface.
// A nil logger is slog.Default().
func Follow(name string, observer Observer, logger *slog.Logger) (*Follower, error) {
	f := &Follower{
		name: name, observer: observer, logger: logger, outdated: make(chan struct{}, 1), closing: make(chan struct{}),
		heard: make(chan *netlink.Neigh, maxWaiting), wanted: make(chan netip.Addr, maxWaiting), neighbours: map[netip.Addr]neighbour{},
	}
	if err := f.open(); err != nil {
		f.Close()
		return nil, fmt.Errorf("follow the kernel's addresses on %s: %w", name, err)
	}
	f.running.Go(f.listen)
	f.running.Go(f.run)
	return f, nil
}

func (f *Follower) open() (err error) {
	f.kernel, err = netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	// It has a socket of its own, so that a dial does not wait while the tables are read.
	f.asker.kernel, err = netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	f.requests.Socket, err = nl.Subscribe(unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	// Links too: the kernel says nothing of the IPv4 routes that go down with one.
	f.events, err = nl.Subscribe(unix.NETLINK_ROUTE, unix.RTNLGRP_LINK, unix.RTNLGRP_NEIGH,
		unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV4_ROUTE, unix.RTNLGRP_IPV6_IFADDR, unix.RTNLGRP_IPV6_ROUTE,
		unix.RTNLGRP_IPV4_RULE, unix.RTNLGRP_IPV6_RULE, unix.RTNLGRP_IPV6_IFINFO)
	if err != nil {
		return err
	}
	const attempts = 10
	for range attempts {
		if err = f.reload(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return err
}

// Close returns once the observer will not be called again. Call it once.
func (f *Follower) Close() {
	close(f.closing)
	if f.events != nil {
		f.events.Close()
	}
	f.running.Wait()
	f.asker.close()
	f.requests.Close()
	if f.kernel != nil {
		f.kernel.Close()
	}
}

// Name returns the name that the interface has now.
func (f *Follower) Name() string { return *f.present.Load() }

// Reaches reports whether the kernel would send to addr through the interface, as the stack would. It is
// false for the host's own addresses, for groups and broadcasts, and without a route.
func (f *Follower) Reaches(addr netip.Addr) bool {
	switch t := f.table.Load(); {
	case !t.isRemote(addr):
		return false
	case t.incomplete:
		return f.asker.agrees(t, addr)
	default:
		return t.reaches(addr)
	}
}

// Solicit has the kernel find a neighbour, or check it. The observer is given the answer. It does not block.
func (f *Follower) Solicit(addr netip.Addr) {
	select {
	case f.wanted <- addr:
	default: // the stack asks again
	}
}

func (f *Follower) markOutdated() {
	select {
	case f.outdated <- struct{}{}:
	default:
	}
}

// listen takes the kernel's notifications. If one is lost, all of the tables are read again.
func (f *Follower) listen() {
	for {
		messages, from, err := f.events.Receive()
		if err != nil {
			f.markOutdated()
			select {
			case <-f.closing:
				return
			case <-time.After(reloadPause):
				continue
			}
		}
		if from.Pid != nl.PidKernel {
			continue
		}
		for _, m := range messages {
			if m.Header.Type != unix.RTM_NEWNEIGH && m.Header.Type != unix.RTM_DELNEIGH {
				f.markOutdated()
			} else if n, err := netlink.NeighDeserialize(m.Data); err == nil {
				if m.Header.Type == unix.RTM_DELNEIGH {
					n.State = netlink.NUD_NONE
				}
				select {
				case f.heard <- n:
				default:
					f.markOutdated()
				}
			}
		}
	}
}

func (f *Follower) run() {
	outdated, failing := f.outdated, false
	for rested := (<-chan time.Time)(nil); ; {
		select {
		case <-f.closing:
			return
		case n := <-f.heard:
			f.note(n)
		case addr := <-f.wanted:
			f.solicit(addr)
		case <-f.announcer.due:
			if err := f.announcer.announce(f.iface, f.table.Load().addrs); err != nil {
				cmp.Or(f.logger, slog.Default()).Warn("duet: the new hardware address cannot be announced, so neighbours may take a minute to find it", "interface", f.Name(), "error", err)
			}
		case <-rested:
			outdated = f.outdated
		case <-outdated:
			pause, err := reloadPause, f.reload()
			if err != nil {
				pause = retryPause
				f.markOutdated()
			}
			if err != nil && !failing && !errors.Is(err, netlink.ErrDumpInterrupted) {
				cmp.Or(f.logger, slog.Default()).Warn("duet: the kernel's addresses cannot be read; the last ones stay in use", "interface", f.name, "error", err)
			}
			outdated, rested, failing = nil, time.After(pause), err != nil
		}
	}
}

func (f *Follower) reload() error {
	iface, err := f.readInterface()
	if err != nil {
		return err
	}
	f.iface = iface
	f.present.Store(&iface.name)
	for len(f.heard) > 0 {
		<-f.heard // older than what is about to be read
	}
	addrs, addrErr := f.kernel.AddrList(nil, netlink.FAMILY_ALL)
	routes, routeErr := f.kernel.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_TABLE)
	rules, ruleErr := listRules(f.kernel)
	neighbours, neighbourErr := f.kernel.NeighList(f.iface.index, netlink.FAMILY_ALL)
	if err := errors.Join(addrErr, routeErr, ruleErr, neighbourErr); err != nil {
		return err
	}
	iface.limitRoutes(routes)
	t := newTable(f.iface.index, addrs, routes, rules)
	if old := f.table.Load(); old == nil || !slices.Equal(old.addrs, t.addrs) || !slices.Equal(old.own, t.own) {
		f.observer.SetNetwork(netconf.Network{Addrs: t.addrs, Routes: t.own})
	}
	f.table.Store(t)
	f.announcer.follow(iface)
	gone := maps.Clone(f.neighbours)
	for _, n := range neighbours {
		delete(gone, addrOf(n.IP))
		f.note(&n)
	}
	for addr := range gone {
		f.forget(addr)
	}
	return nil
}

func (f *Follower) forget(addr netip.Addr) {
	delete(f.neighbours, addr)
	f.observer.SetNeighbour(addr, nic.MAC{})
}

func addrOf(ip net.IP) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap()
}

func prefixOf(n *net.IPNet) netip.Prefix {
	bits, _ := n.Mask.Size()
	return netip.PrefixFrom(addrOf(n.IP), bits)
}

func newTable(index int, addrs []netlink.Addr, routes []netlink.Route, rules []netlink.Rule) *table {
	t := &table{index: index, local: map[netip.Addr]struct{}{}}
	// The stack picks the first source that fits, so deprecated addresses go last.
	slices.SortStableFunc(addrs, func(a, b netlink.Addr) int { return a.Flags&unix.IFA_F_DEPRECATED - b.Flags&unix.IFA_F_DEPRECATED })
	for _, a := range addrs {
		t.local[addrOf(a.IP)] = struct{}{}
		if a.LinkIndex == index && a.Flags&(unix.IFA_F_TENTATIVE|unix.IFA_F_DADFAILED) == 0 && len(t.addrs) < netconf.MaxAddrs {
			t.addrs = append(t.addrs, prefixOf(a.IPNet))
		}
	}
	tables := map[int][]route{}
	for _, r := range routes {
		if r.Table == unix.RT_TABLE_LOCAL || r.Dst == nil || r.Tos != 0 || r.Family != unix.AF_INET && r.Family != unix.AF_INET6 || !prefixOf(r.Dst).IsValid() {
			continue
		}
		if i := slices.IndexFunc(r.MultiPath, func(hop *netlink.NexthopInfo) bool { return hop.LinkIndex == index }); i >= 0 {
			hop := r.MultiPath[i]
			r.LinkIndex, r.Gw, r.Via, r.Encap = index, hop.Gw, hop.Via, hop.Encap
		}
		tables[r.Table] = append(tables[r.Table], route{
			Route: netconf.Route{
				To: prefixOf(r.Dst), Via: addrOf(r.Gw), Source: addrOf(r.Src), MTU: r.MTU,
				Unreachable: r.Type == unix.RTN_BLACKHOLE || r.Type == unix.RTN_UNREACHABLE || r.Type == unix.RTN_PROHIBIT,
			},
			metric: r.Priority,
			ours:   t.canFollow(r),
		})
	}
	t.setRoutes(tables[unix.RT_TABLE_MAIN])
	t.applyRules(rules, tables)
	return t
}

// canFollow reports whether r leaves by the interface, in a way that the stack knows.
func (t *table) canFollow(r netlink.Route) bool {
	sourced := r.Src == nil || netconf.Network{Addrs: t.addrs}.Has(addrOf(r.Src))
	return r.LinkIndex == t.index && r.Type == unix.RTN_UNICAST && r.Via == nil && r.Encap == nil && sourced
}

func (f *Follower) note(n *netlink.Neigh) {
	const fixed, answered = netlink.NUD_PERMANENT | netlink.NUD_NOARP, netlink.NUD_REACHABLE | netlink.NUD_STALE | netlink.NUD_DELAY | netlink.NUD_PROBE
	addr := addrOf(n.IP)
	if n.LinkIndex != f.iface.index || !addr.IsValid() || addr.IsMulticast() || n.Flags&netlink.NTF_PROXY != 0 {
		return
	}
	was, known := f.neighbours[addr]
	if n.State&(fixed|answered) == 0 || len(n.HardwareAddr) != len(nic.MAC{}) {
		if known {
			f.forget(addr)
		}
		return
	}
	now := neighbour{nic.MAC(n.HardwareAddr), n.State&fixed != 0}
	f.neighbours[addr] = now
	if now.mac != was.mac {
		f.observer.SetNeighbour(addr, now.mac)
	}
}

func (f *Follower) solicit(addr netip.Addr) {
	for len(f.heard) > 0 {
		f.note(<-f.heard)
	}
	n, known := f.neighbours[addr]
	if known {
		f.observer.SetNeighbour(addr, n.mac)
	}
	// NTF_USE acts as a packet of the kernel's own would, but would also unpin a permanent entry.
	if !n.fixed {
		_ = f.kernel.NeighSet(&netlink.Neigh{LinkIndex: f.iface.index, IP: addr.AsSlice(), Flags: netlink.NTF_USE}) // the stack asks again
	}
}
