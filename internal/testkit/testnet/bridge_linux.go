package testnet

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"strconv"

	"github.com/vishvananda/netlink"
)

// BridgeDevice is the name of the client's device in a [Bridge] rig.
const BridgeDevice = "bridge0"

// PortOptions varies one veth pair of a [Bridge]. The zero value gives the kernel's defaults.
type PortOptions struct {
	// MTU is that of both ends; zero means 1500.
	MTU int
	// Queues is the number of queues each way at both ends; zero means one.
	Queues int
}

// A Port is a veth pair. Its client's end is on the bridge.
type Port struct{ Client, Server Device }

// A Bridge stands in for a NIC with virtual functions: several devices in the
// server's namespace, all on the client's subnet.
type Bridge struct {
	// Client is the bridge, which has [ClientAddr].
	Client Device
	Server *Namespace
	// Ports[i] joins "client<i>" to "server<i>".
	Ports []Port
}

// NewBridge builds the rig with one veth pair for each of ports, all passing frames.
func NewBridge(ports ...PortOptions) (*Bridge, error) {
	b := &Bridge{}
	if err := b.build(ports); err != nil {
		_ = b.Close()
		return nil, fmt.Errorf("build the bridged rig: %w", err)
	}
	return b, nil
}

func (b *Bridge) build(ports []PortOptions) error {
	client, err := NewNamespace()
	if err != nil {
		return err
	}
	b.Client = client.Device(BridgeDevice)
	b.Server, err = NewNamespace()
	if err != nil {
		return err
	}
	attrs := netlink.NewLinkAttrs()
	// Left alone, a bridge borrows a port's hardware address, and changes it when that port goes.
	attrs.Name, attrs.HardwareAddr = BridgeDevice, net.HardwareAddr{0x02, 0, 198, 18, 0, 1}
	snooping := false // or it would send IGMP reports
	if err := client.netlink.LinkAdd(&netlink.Bridge{LinkAttrs: attrs, MulticastSnooping: &snooping}); err != nil {
		return err
	}
	if err := errors.Join(b.Client.AddAddr(ClientAddr), b.Client.SetUp(true)); err != nil {
		return err
	}
	for _, o := range ports {
		if err := b.addPort(o); err != nil {
			return err
		}
	}
	if len(ports) == 0 {
		return nil
	}
	return b.Client.AwaitCarrier()
}

func (b *Bridge) addPort(o PortOptions) error {
	number := strconv.Itoa(len(b.Ports))
	p := Port{b.Client.Namespace.Device("client" + number), b.Server.Device("server" + number)}
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MTU = p.Client.Name, o.MTU
	attrs.NumRxQueues, attrs.NumTxQueues = cmp.Or(o.Queues, 1), cmp.Or(o.Queues, 1)
	pair := netlink.NewVeth(attrs)
	pair.PeerName, pair.PeerNamespace = p.Server.Name, netlink.NsFd(b.Server.handle)
	if err := p.Client.Namespace.netlink.LinkAdd(pair); err != nil {
		return err
	}
	b.Ports = append(b.Ports, p)
	if err := errors.Join(b.Plug(p.Client.Name), p.Server.SetUp(true)); err != nil {
		return err
	}
	return p.Await()
}

// Plug puts another device of the client's namespace, such as a TAP device, on the bridge, and brings it up.
func (b *Bridge) Plug(name string) error {
	bridge, err := b.Client.Attrs()
	if err != nil {
		return err
	}
	d := b.Client.Namespace.Device(name)
	if err := d.apply("bridge", func(link netlink.Link) error { return d.Namespace.netlink.LinkSetMasterByIndex(link, bridge.Index) }); err != nil {
		return err
	}
	return d.SetUp(true)
}

// Await waits until frames pass, after both ends have been brought up.
func (p Port) Await() error {
	if err := errors.Join(p.Server.AwaitCarrier(), p.Client.AwaitCarrier()); err != nil {
		return err
	}
	// The bridge hears of a carrier just after it shows, under a lock that any change takes too.
	return p.Client.SetUp(true)
}

// Close closes both namespaces.
func (b *Bridge) Close() (err error) {
	for _, ns := range []*Namespace{b.Client.Namespace, b.Server} {
		if ns != nil {
			err = errors.Join(err, ns.Close())
		}
	}
	b.Client.Namespace, b.Server = nil, nil
	return err
}
