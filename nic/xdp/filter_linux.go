package xdp

import (
	"errors"
	"fmt"
	"iter"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/driver/multicast"
)

const dhcpClientPort = 68

var broadcast = netip.AddrFrom4([4]byte{255, 255, 255, 255})

// A filter keeps the program's tables, and the device's multicast list, as the stack wants them.
type filter struct {
	portsOnly bool

	mu      sync.Mutex
	tables  *tables         // nil once closed
	host    *netlink.Handle // in the device's namespace
	members *membership
	roles   map[netip.Addr]role // as in the tables
	ports   [portSets]portBitmap

	// inherited are the ports that the last link had. The table has them too, until expiry.
	inherited [portSets]portBitmap
	expiry    *time.Timer
}

type portBitmap [wordsPerSet]uint64

func (b *portBitmap) set(port int, on bool) {
	b[port/64] &^= 1 << (port % 64)
	if on {
		b[port/64] |= 1 << (port % 64)
	}
}

// open does not take over the tables.
func (f *filter) open(t *tables, dev device, o driver.Options) (err error) {
	f.tables, f.portsOnly, f.roles = t, o.PortsOnly, map[netip.Addr]role{}
	f.host, err = netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return fmt.Errorf("create a netlink socket: %w", err)
	}
	f.members, err = newMembership(dev.index)
	if err != nil {
		return err
	}
	return f.replace(nic.Filter{Addrs: o.Addrs})
}

// SetFilter changes nothing if it refuses an address or a group.
func (f *filter) SetFilter(want nic.Filter) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.replace(want); err != nil {
		return fmt.Errorf("xdp: set the filter: %w", err)
	}
	return nil
}

func (f *filter) replace(want nic.Filter) error {
	if f.tables == nil {
		return net.ErrClosed
	}
	roles, err := rolesOf(want, f.portsOnly)
	if err == nil {
		err = f.refuseHostAddrs(want.Addrs)
	}
	if err != nil {
		return err
	}
	var broadcasts, anyAddr portBitmap
	for _, port := range want.BroadcastPorts {
		broadcasts.set(int(port), true)
		broadcasts.set(portOfLaterFragments, true)
	}
	anyAddr.set(dhcpClientPort, want.DHCP)
	if err := f.writeRoles(roles); err != nil {
		return err
	}
	if err := f.writePorts(broadcastPorts, &broadcasts); err != nil {
		return err
	}
	if err := f.writePorts(anyAddrPorts, &anyAddr); err != nil {
		return err
	}
	return f.members.set(roles)
}

func rolesOf(f nic.Filter, portsOnly bool) (map[netip.Addr]role, error) {
	if len(f.Addrs) > maxAddrs {
		return nil, fmt.Errorf("%w: %d addresses; give at most %d", unix.EINVAL, len(f.Addrs), maxAddrs)
	}
	roles := map[netip.Addr]role{}
	for _, addr := range f.Addrs {
		if !addr.IsValid() || addr.IsUnspecified() || addr.IsMulticast() || addr.IsLoopback() || addr.Is4In6() || addr == broadcast {
			return nil, fmt.Errorf("%w: %s is no unicast address; set DUET_ADDR to one", unix.EINVAL, addr)
		}
		roles[addr.WithZone("")] = ownAddr
	}
	if !portsOnly {
		for _, group := range multicast.Implied(f) {
			roles[group] = joinedGroup
		}
	}
	implied := len(roles)
	for _, group := range f.Groups {
		if !group.IsMulticast() || group.Is4In6() {
			return nil, fmt.Errorf("%w: %s is no multicast group; join one in 224.0.0.0/4 or ff00::/8", unix.EINVAL, group)
		}
		roles[group.WithZone("")] = joinedGroup
	}
	if count := len(roles) - implied; count > maxGroups {
		return nil, fmt.Errorf("%w: %d multicast groups; join at most %d", unix.ENOBUFS, count, maxGroups)
	}
	return roles, nil
}

// refuseHostAddrs looks only at addresses that are new to the filter.
func (f *filter) refuseHostAddrs(addrs []netip.Addr) error {
	added := map[netip.Addr]bool{}
	for _, addr := range addrs {
		if addr = addr.WithZone(""); f.roles[addr] != ownAddr {
			added[addr] = true
		}
	}
	if f.portsOnly || len(added) == 0 {
		return nil
	}
	held, err := f.hostAddrs()
	if err != nil {
		return err
	}
	for addr, index := range held {
		onAnotherLink := addr.Is6() && addr.IsLinkLocalUnicast() && index != f.members.index
		if added[addr] && !onAnotherLink {
			return fmt.Errorf("%w: %s is the host's, which would lose its traffic, SSH too; set DUET_ADDR to a free address, or to host", unix.EADDRINUSE, addr)
		}
	}
	return nil
}

// hostAddrs lists the host's addresses, each with the index of its interface.
func (f *filter) hostAddrs() (iter.Seq2[netip.Addr, int], error) {
	held, err := f.host.AddrList(nil, netlink.FAMILY_ALL)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return nil, fmt.Errorf("list the host's addresses: %w", err)
	}
	return func(yield func(netip.Addr, int) bool) {
		for _, h := range held {
			if addr, _ := netip.AddrFromSlice(h.IP); !yield(addr.Unmap(), h.LinkIndex) {
				return
			}
		}
	}, nil
}

// writeRoles leaves alone the entries that stay, so that their frames never miss.
func (f *filter) writeRoles(roles map[netip.Addr]role) error {
	for addr := range f.roles {
		if roles[addr] == 0 {
			if err := f.tables.addrs.Delete(addr.As16()); err != nil {
				return fmt.Errorf("remove %s from the XDP program: %w", addr, err)
			}
			delete(f.roles, addr)
		}
	}
	for addr, r := range roles {
		if f.roles[addr] == 0 {
			if err := f.tables.addrs.Put(addr.As16(), uint64(r)); err != nil {
				return fmt.Errorf("add %s to the XDP program: %w", addr, err)
			}
			f.roles[addr] = r
		}
	}
	return nil
}

func (f *filter) writePorts(set portSet, want *portBitmap) error {
	for i, word := range want {
		if f.ports[set][i] != word {
			if err := f.tables.ports.Put(uint32(int(set)*wordsPerSet+i), word|f.inherited[set][i]); err != nil {
				return fmt.Errorf("change the XDP program's ports: %w", err)
			}
			f.ports[set][i] = word
		}
	}
	return nil
}

// inheritedPortsLife is how long the user of a link that replaces another has to take its ports again.
const inheritedPortsLife = 5 * time.Second

// inheritPorts diverts the claim's ports for a while. The host would reset their connections, were it to see them before TakePorts.
func (f *filter) inheritPorts(last *claim) error {
	if last == nil || last.ports == nil || !f.portsOnly {
		return nil
	}
	taken, err := readPorts(last.ports)
	if err != nil {
		return err
	}
	f.inherited[tcpPorts], f.inherited[udpPorts] = taken[tcpPorts], taken[udpPorts]
	if f.inherited == [portSets]portBitmap{} {
		return nil
	}
	if len(f.roles) == 0 { // Until SetFilter names the addresses, the interface's stand in.
		held, err := f.hostAddrs()
		if err != nil {
			return err
		}
		var addrs []netip.Addr
		for addr, index := range held {
			if index == f.members.index && len(addrs) < maxAddrs && (addr.IsGlobalUnicast() || addr.IsLinkLocalUnicast()) {
				addrs = append(addrs, addr)
			}
		}
		if err := f.replace(nic.Filter{Addrs: addrs}); err != nil {
			return err
		}
	}
	return replacePorts(f.tables.ports, &f.inherited)
}

// expireInheritedPorts starts their time, which must not run while the link is being opened.
func (f *filter) expireInheritedPorts() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.inherited == [portSets]portBitmap{} {
		return
	}
	f.expiry = time.AfterFunc(inheritedPortsLife, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.inherited = [portSets]portBitmap{}
		if f.tables != nil {
			_ = replacePorts(f.tables.ports, &f.ports) // the same call has worked before
		}
	})
}

func readPorts(table *ebpf.Map) (sets [portSets]portBitmap, err error) {
	const count = int(portSets) * wordsPerSet
	words := make([]uint64, count)
	if _, err := table.BatchLookup(new(ebpf.MapBatchCursor), make([]uint32, count), words, nil); err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
		return sets, fmt.Errorf("read the last link's ports: %w", err)
	}
	for set := range sets {
		copy(sets[set][:], words[set*wordsPerSet:])
	}
	return sets, nil
}

func (f *filter) TakePorts(r driver.PortRange) error   { return f.divert(r, true) }
func (f *filter) ReturnPorts(r driver.PortRange) error { return f.divert(r, false) }

func (f *filter) divert(r driver.PortRange, taken bool) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.tables == nil:
		return fmt.Errorf("xdp: divert ports: %w", net.ErrClosed)
	case !f.portsOnly:
		return fmt.Errorf("xdp: divert ports: %w: the link takes whole addresses; open it with PortsOnly", errors.ErrUnsupported)
	case r.First == 0 || r.Count < 0 || r.Count > 1<<16-int(r.First):
		return fmt.Errorf("xdp: divert %d ports from %d: %w; stay within 1 to 65535", r.Count, r.First, unix.EINVAL)
	}
	set := tcpPorts
	if r.UDP {
		set = udpPorts
	}
	want := f.ports[set]
	for i := range r.Count {
		want.set(int(r.First)+i, taken)
	}
	return f.writePorts(set, &want)
}

// closeFilter also undoes an open that stopped half-way.
func (f *filter) closeFilter() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.tables = nil
	if f.expiry != nil {
		f.expiry.Stop()
	}
	if f.host != nil {
		f.host.Close()
	}
	if f.members != nil {
		f.members.close()
	}
}
