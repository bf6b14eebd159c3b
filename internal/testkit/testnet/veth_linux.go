package testnet

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
)

// The rig's addresses, from the range set aside for benchmarks (RFC 2544 C.2.2).
var (
	// ClientAddr is the kernel's, on the client's side.
	ClientAddr = netip.MustParsePrefix("198.18.0.1/24")
	// DuetAddr is left free for Duet, on the server's side.
	DuetAddr = netip.MustParsePrefix("198.18.0.2/24")
	// KernelAddr is the kernel's on the server's side, if [VethOptions] asks for it.
	KernelAddr = netip.MustParsePrefix("198.18.0.3/24")
)

// Their twins, from IPv6's range for benchmarks (RFC 5180 section 8).
var (
	ClientAddr6 = netip.MustParsePrefix("2001:2::1/64")
	DuetAddr6   = netip.MustParsePrefix("2001:2::2/64")
	KernelAddr6 = netip.MustParsePrefix("2001:2::3/64")
)

// The names of the rig's two devices.
const (
	ClientDevice = "client0"
	ServerDevice = "server0"
)

// VethOptions varies the rig. The zero value gives the kernel's defaults.
type VethOptions struct {
	// MTU is that of both ends; zero means 1500.
	MTU int
	// Queues is the number of queues each way at both ends; zero means one.
	Queues int
	// KernelAddr gives the server's kernel [KernelAddr].
	KernelAddr bool
	// IPv6 adds [ClientAddr6] and, with KernelAddr, [KernelAddr6].
	IPv6 bool
	// Server, if set, takes the server's end in place of a new namespace.
	// It remains the caller's to close.
	Server *Namespace
}

// A Veth is two namespaces joined by a veth pair.
type Veth struct {
	Client, Server Device
	owned          []*Namespace
}

// NewVeth builds the rig, with both ends up.
func NewVeth(o VethOptions) (*Veth, error) {
	v := &Veth{}
	if err := v.build(o); err != nil {
		_ = v.Close()
		return nil, fmt.Errorf("build the veth rig: %w", err)
	}
	return v, nil
}

func (v *Veth) build(o VethOptions) error {
	client, err := v.newNamespace()
	if err != nil {
		return err
	}
	server := o.Server
	if server == nil {
		if server, err = v.newNamespace(); err != nil {
			return err
		}
	}
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MTU = ClientDevice, o.MTU
	attrs.NumRxQueues, attrs.NumTxQueues = cmp.Or(o.Queues, 1), cmp.Or(o.Queues, 1)
	pair := netlink.NewVeth(attrs)
	pair.PeerName, pair.PeerNamespace = ServerDevice, netlink.NsFd(server.handle)
	if err := client.netlink.LinkAdd(pair); err != nil {
		return err
	}
	v.Client, v.Server = client.Device(ClientDevice), server.Device(ServerDevice)
	if err := v.Client.AddAddr(ClientAddr); err != nil {
		return err
	}
	if o.KernelAddr {
		if err := v.Server.AddAddr(KernelAddr); err != nil {
			return err
		}
	}
	if err := v.Client.SetUp(true); err != nil {
		return err
	}
	if err := v.SetUp(true); err != nil || !o.IPv6 {
		return err
	}
	if o.KernelAddr {
		err = v.Server.AddAddr(KernelAddr6)
	}
	return errors.Join(err, v.Client.AddAddr(ClientAddr6))
}

func (v *Veth) newNamespace() (*Namespace, error) {
	ns, err := NewNamespace()
	if err == nil {
		v.owned = append(v.owned, ns)
	}
	return ns, err
}

// SetUp takes the server's end down, or brings it up and waits until frames pass.
func (v *Veth) SetUp(up bool) error {
	if err := v.Server.SetUp(up); err != nil || !up {
		return err
	}
	return errors.Join(v.Server.AwaitCarrier(), v.Client.AwaitCarrier())
}

// Close removes the pair and closes the namespaces that the rig made.
func (v *Veth) Close() (err error) {
	if len(v.owned) == 1 && v.Client.Namespace != nil {
		// The server's namespace lives on, and may want the name again at once.
		_ = v.Client.Remove()
	}
	for _, ns := range v.owned {
		err = errors.Join(err, ns.Close())
	}
	v.owned = nil
	return err
}
