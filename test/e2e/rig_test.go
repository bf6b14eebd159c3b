//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
)

var duetIP, duetIP6 = testnet.DuetAddr.Addr(), testnet.DuetAddr6.Addr()

// A rig is a Linux client, and a link from it to a place where Duet can run.
type rig struct {
	link
	client testnet.Device // Linux's end
	server testnet.Device // Duet's end; on a TAP device, the same
	env    []string
	// tapIsOurs is set if the TAP device outlives Duet.
	tapIsOurs bool
	ipv6      bool
}

// newRig applies o's Queues to every link, and its MTU to all but DPDK's TAP device.
func newRig(t *testing.T, l link, o testnet.VethOptions) *rig {
	t.Helper()
	r := &rig{link: l, ipv6: o.IPv6}
	if l.onTAP {
		r.client = testrig.Namespace(t).Device(tapDevice)
		r.server = r.client
	} else {
		veth := testrig.Veth(t, o)
		r.client, r.server = veth.Client, veth.Server
	}
	if o.MTU != 0 && l == tapLink {
		r.makeTAP(t, o.MTU)
	}
	r.env = []string{"DUET_LINK=" + r.duetLink, "DUET_ADDR=" + testnet.DuetAddr.String()}
	if o.IPv6 {
		r.env[1] += "," + testnet.DuetAddr6.String()
	}
	if o.Queues != 0 {
		r.env = append(r.env, fmt.Sprint("DUET_QUEUES=", o.Queues), fmt.Sprint("GOMAXPROCS=", o.Queues))
	}
	return r
}

func (r *rig) makeTAP(t *testing.T, mtu int) {
	t.Helper()
	tap := &netlink.Tuntap{LinkAttrs: netlink.NewLinkAttrs(), Mode: netlink.TUNTAP_MODE_TAP}
	tap.Name = tapDevice
	require.NoError(t, r.client.Namespace.Do(func() error { return netlink.LinkAdd(tap) }))
	require.NoError(t, r.client.SetMTU(mtu))
	r.addClientAddrs(t)
	require.NoError(t, r.client.SetUp(true))
	r.tapIsOurs = true
}

// addClientAddrs allows for a TAP device that has outlived the last program, and so has them.
func (r *rig) addClientAddrs(t *testing.T) {
	t.Helper()
	addrs := []netip.Prefix{testnet.ClientAddr}
	if r.ipv6 {
		addrs = append(addrs, testnet.ClientAddr6)
	}
	for _, addr := range addrs {
		if err := r.client.AddAddr(addr); !errors.Is(err, fs.ErrExist) {
			require.NoError(t, err)
		}
	}
}

// start runs one of our programs on the link, and returns once Linux can reach it.
func (r *rig) start(t *testing.T, program string, args ...string) *process {
	t.Helper()
	p := spawn(t, r.server.Namespace, command(r.env, program, args...))
	p.awaitReady(t)
	if r.onTAP && !r.tapIsOurs {
		r.adoptTAP(t)
	}
	require.NoError(t, r.client.AwaitCarrier())
	return p
}

// adoptTAP gives Linux its address on the device that Duet makes.
func (r *rig) adoptTAP(t *testing.T) {
	t.Helper()
	require.Eventually(t, func() bool {
		attrs, err := r.client.Attrs()
		return err == nil && attrs.Flags&net.FlagUp != 0
	}, patience, pollStep, "Duet has not made its device")
	r.addClientAddrs(t)
}

// dial connects from the client's namespace. The connection ends with the test, or when patience does.
func (r *rig) dial(t *testing.T, network string, to netip.AddrPort) net.Conn {
	t.Helper()
	c := testrig.In(t, r.client.Namespace, func() (net.Conn, error) { return net.DialTimeout(network, to.String(), patience) })
	t.Cleanup(func() { _ = c.Close() })
	require.NoError(t, c.SetDeadline(time.Now().Add(patience)))
	return c
}

// pinNeighbour spares the client from asking who has ip.
func (r *rig) pinNeighbour(t *testing.T, ip netip.Addr, mac net.HardwareAddr) {
	t.Helper()
	require.NoError(t, r.client.Namespace.Netlink().NeighSet(&netlink.Neigh{
		LinkIndex: linkOf(t, r.client).Attrs().Index, State: netlink.NUD_PERMANENT, IP: ip.AsSlice(), HardwareAddr: mac,
	}))
}

func linkOf(t *testing.T, d testnet.Device) netlink.Link {
	t.Helper()
	found, err := d.Namespace.Netlink().LinkByName(d.Name)
	require.NoError(t, err)
	return found
}

// joinByVeth makes a and b as the ends of a veth pair, and brings them up.
func joinByVeth(t *testing.T, a, b testnet.Device) {
	t.Helper()
	other := testrig.In(t, b.Namespace, netns.Get)
	defer other.Close()
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.NumRxQueues, attrs.NumTxQueues = a.Name, 1, 1
	pair := netlink.NewVeth(attrs)
	pair.PeerName, pair.PeerNamespace = b.Name, netlink.NsFd(other)
	require.NoError(t, a.Namespace.Netlink().LinkAdd(pair))
	require.NoError(t, a.SetUp(true))
	require.NoError(t, b.SetUp(true))
	require.NoError(t, a.AwaitCarrier())
	require.NoError(t, b.AwaitCarrier())
}
