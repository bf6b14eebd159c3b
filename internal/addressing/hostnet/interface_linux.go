package hostnet

import (
	"encoding/binary"
	"errors"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
)

// These are places in IFLA_INET6_CONF, from linux/ipv6.h.
const confForwarding, confMTU6 = 0, 2

// A kernelInterface has the settings of the interface that a follower needs.
type kernelInterface struct {
	index   int
	name    string
	mac     nic.MAC
	carrier bool
	mtu6    int  // It is zero unless IPv6 has a lower MTU than the interface.
	router6 bool // The kernel forwards IPv6 there.
}

// readInterface finds the interface by its index, so through a change of name. It falls back on the name that the
// user gave, which also finds an interface that has been made anew.
func (f *Follower) readInterface() (kernelInterface, error) {
	if f.iface.index != 0 {
		if found, err := f.requestInterface(f.iface.index); !errors.Is(err, unix.ENODEV) {
			return found, err
		}
	}
	link, err := f.kernel.LinkByName(f.name)
	if err != nil {
		return kernelInterface{}, err
	}
	return f.requestInterface(link.Attrs().Index)
}

// requestInterface makes its own request, because the library leaves out the settings of IPv6.
func (f *Follower) requestInterface(index int) (kernelInterface, error) {
	request, about := nl.NewNetlinkRequest(unix.RTM_GETLINK, unix.NLM_F_ACK), nl.NewIfInfomsg(unix.AF_UNSPEC)
	about.Index = int32(index)
	request.AddData(about)
	request.Sockets = map[int]*nl.SocketHandle{unix.NETLINK_ROUTE: &f.requests}
	replies, err := request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWLINK)
	if err != nil {
		return kernelInterface{}, err
	}
	if len(replies) == 0 {
		return kernelInterface{}, unix.ENODEV
	}
	link, err := netlink.LinkDeserialize(nil, replies[0])
	if err != nil {
		return kernelInterface{}, err
	}
	attrs := link.Attrs()
	found := kernelInterface{index: index, name: attrs.Name, carrier: attrs.RawFlags&unix.IFF_LOWER_UP != 0}
	copy(found.mac[:], attrs.HardwareAddr)
	if conf := nested(replies[0][unix.SizeofIfInfomsg:], unix.IFLA_AF_SPEC, unix.AF_INET6, unix.IFLA_INET6_CONF); len(conf) >= 4*(confMTU6+1) {
		found.router6 = binary.NativeEndian.Uint32(conf[4*confForwarding:]) != 0
		if mtu := int(binary.NativeEndian.Uint32(conf[4*confMTU6:])); mtu < attrs.MTU {
			found.mtu6 = mtu
		}
	}
	return found, nil
}

// nested returns the value of the attribute at the end of a path, or nil.
func nested(attributes []byte, path ...uint16) []byte {
	for _, kind := range path {
		byKind, _ := nl.ParseRouteAttrAsMap(attributes)
		attributes = byKind[kind].Value
	}
	return attributes
}

// limitRoutes gives the MTU of IPv6 to the interface's IPv6 routes that have none of their own, as the kernel does when it sends.
func (i kernelInterface) limitRoutes(routes []netlink.Route) {
	for at := range routes {
		if r := &routes[at]; r.Family == unix.AF_INET6 && r.LinkIndex == i.index && r.MTU == 0 {
			r.MTU = i.mtu6
		}
	}
}
