package dhcp

import (
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/nic/wire"
)

const (
	maxRoutes  = 64
	maxServers = 8
	// minMTU is the size of packet that every host must take (RFC 791). A smaller MTU is ignored.
	minMTU = 576
	// minLease keeps a faulty server from having the client renew without pause.
	minLease = 4 * time.Second
)

// A Lease is what a server has granted. It never changes.
type Lease struct {
	Addr   netip.Prefix
	Routes []netconf.Route
	DNS    []netip.Addr
	MTU    int // zero if the server names none

	server                 netip.Addr
	renew, rebind, expires time.Duration // on the client's clock
}

// Expires returns when the lease ends, on the client's clock.
func (l *Lease) Expires() time.Duration { return l.expires }

func addrOf(ip net.IP) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip.To4())
	return addr
}

// readLease checks an offer or acknowledgement, whose times count from asked (RFC 2131 section 4.4.1).
func readLease(m *dhcpv4.DHCPv4, asked time.Duration) (*Lease, error) {
	addr := addrOf(m.YourIPAddr)
	if !wire.IsUnicast(addr) {
		return nil, fmt.Errorf("%s is not a host's address", addr)
	}
	mask := m.SubnetMask()
	if mask == nil {
		mask = m.YourIPAddr.DefaultMask()
	}
	bits, _ := mask.Size()
	l := &Lease{Addr: netip.PrefixFrom(addr, bits), server: addrOf(m.ServerIdentifier())}
	length := m.IPAddressLeaseTime(0) // "for ever" is 136 years
	switch {
	case bits == 0:
		return nil, fmt.Errorf("%s is not a subnet mask", net.IP(mask))
	case l.isReserved(addr):
		return nil, fmt.Errorf("%s is its subnet's own or broadcast address", l.Addr)
	case !wire.IsUnicast(l.server):
		return nil, errors.New("it names no server")
	case length <= 0:
		return nil, errors.New("it has no lease time")
	}
	length = max(length, minLease)
	rebind, renew := m.IPAddressRebindingTime(0), m.IPAddressRenewalTime(0)
	if rebind < minLease/2 || rebind >= length {
		rebind = length / 8 * 7
	}
	if renew < minLease/4 || renew > rebind {
		renew = min(length/2, rebind)
	}
	l.renew, l.rebind, l.expires = asked+renew, asked+rebind, asked+length
	if mtu, err := dhcpv4.GetUint16(dhcpv4.OptionInterfaceMTU, m.Options); err == nil && mtu >= minMTU {
		l.MTU = int(mtu)
	}
	l.readRoutes(m)
	for _, ip := range m.DNS() {
		if server := addrOf(ip); wire.IsUnicast(server) && len(l.DNS) < maxServers {
			l.DNS = append(l.DNS, server)
		}
	}
	return l, nil
}

// Never is a time that does not come.
const Never = time.Duration(math.MaxInt64)

func (l *Lease) isReserved(addr netip.Addr) bool {
	return l.Addr.Bits() < 31 && addr == l.Addr.Masked().Addr() || wire.IsBroadcastOf(l.Addr, addr)
}

// readRoutes takes the classless routes or, only if there are none, the first router that will do (RFC 3442).
func (l *Lease) readRoutes(m *dhcpv4.DHCPv4) {
	for _, r := range m.ClasslessStaticRoute() {
		bits, _ := r.Dest.Mask.Size()
		l.addRoute(netip.PrefixFrom(addrOf(r.Dest.IP), bits).Masked(), addrOf(r.Router))
	}
	if len(l.Routes) > 0 {
		return
	}
	for _, ip := range m.Router() {
		if !ip.IsUnspecified() {
			l.addRoute(netip.PrefixFrom(netip.IPv4Unspecified(), 0), addrOf(ip))
		}
	}
}

func (l *Lease) addRoute(to netip.Prefix, via netip.Addr) {
	if via.IsUnspecified() {
		via = netip.Addr{}
	} else if !wire.IsUnicast(via) || via == l.Addr.Addr() || l.isReserved(via) {
		return
	}
	if len(l.Routes) < maxRoutes && !slices.ContainsFunc(l.Routes, func(r netconf.Route) bool { return r.To == to }) {
		l.Routes = append(l.Routes, netconf.Route{To: to, Via: via})
	}
}
