package hostnet_test

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"

	"github.com/duet/duet/internal/addressing/hostnet"
	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
)

const patience, tick = time.Minute, 2 * time.Millisecond

// A mirror keeps what it was told, as text.
type mirror struct {
	mu         sync.Mutex
	network    []string
	neighbours []string
}

func (m *mirror) SetNetwork(n netconf.Network) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.network = nil
	for _, addr := range n.Addrs {
		m.network = append(m.network, addr.String())
	}
	for _, r := range n.Routes {
		m.network = append(m.network, fmt.Sprint(r.To, " ", r.Via), fmt.Sprint(r.To, " mtu ", r.MTU))
	}
}

func (m *mirror) SetNeighbour(addr netip.Addr, mac nic.MAC) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.neighbours = append(m.neighbours, fmt.Sprint(addr, " ", mac))
}

func (m *mirror) count(fact string) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(slices.DeleteFunc(slices.Concat(m.network, m.neighbours), func(told string) bool { return told != fact }))
}

func follow(t *testing.T) (*testnet.Veth, *hostnet.Follower, *mirror) {
	t.Parallel()
	rig, m := testrig.Veth(t, testnet.VethOptions{KernelAddr: true, IPv6: true}), new(mirror)
	f := testrig.In(t, rig.Server.Namespace, func() (*hostnet.Follower, error) { return hostnet.Follow(rig.Server.Name, m, nil) })
	t.Cleanup(f.Close)
	return rig, f, m
}

func TestAddressesAndRoutesAreFollowed(t *testing.T) {
	rig, f, m := follow(t)
	assert.Equal(t, []int{1, 1}, []int{m.count("198.18.0.3/24"), m.count("2001:2::3/64")})
	for addr, want := range map[string]bool{
		"198.18.0.1": true, "2001:2::1": true, "198.18.0.3": false, "2001:2::3": false,
		"198.18.0.255": false, "224.0.0.251": false, "127.0.0.1": false, "198.19.0.1": false,
	} {
		assert.Equal(t, want, f.Reaches(netip.MustParseAddr(addr)), addr)
	}
	require.NoError(t, rig.Server.Namespace.Device("lo").AddAddr(netip.MustParsePrefix("198.19.9.9/32")))
	kernel := rig.Server.Namespace.Netlink()
	for _, route := range []netlink.Route{
		{Dst: testnet.IPNet(netip.MustParsePrefix("198.19.1.0/24")), Type: syscall.RTN_BLACKHOLE},
		{Dst: testnet.IPNet(netip.MustParsePrefix("198.19.2.0/24")), Gw: net.IP{198, 18, 0, 1}, Src: net.IP{198, 19, 9, 9}},
		{Gw: net.IP{198, 18, 0, 1}, Priority: 10},
		{Gw: net.IP{198, 18, 0, 9}, Priority: 20},
		{Gw: net.ParseIP("2001:2::1")},
	} {
		require.NoError(t, kernel.RouteAdd(&route))
	}
	require.Eventually(t, func() bool { return m.count("::/0 2001:2::1") == 1 && f.Reaches(netip.MustParseAddr("198.19.0.1")) }, patience, tick)
	assert.Equal(t, []int{1, 0}, []int{m.count("0.0.0.0/0 198.18.0.1"), m.count("0.0.0.0/0 198.18.0.9")})
	for _, addr := range []string{"198.19.1.1", "198.19.2.1", "198.19.9.9"} {
		assert.False(t, f.Reaches(netip.MustParseAddr(addr)), addr)
	}

	require.NoError(t, rig.SetUp(false))
	require.Eventually(t, func() bool { return m.count("0.0.0.0/0 198.18.0.1") == 0 }, patience, tick)
}

func addRoute(t *testing.T, rig *testnet.Veth, route netlink.Route) {
	t.Helper()
	require.NoError(t, rig.Server.Namespace.Netlink().RouteAdd(&route))
}

func addRule(t *testing.T, rig *testnet.Veth, table int, selector func(*netlink.Rule)) *netlink.Rule {
	t.Helper()
	rule := netlink.NewRule()
	rule.Family, rule.Table = netlink.FAMILY_V4, table
	selector(rule)
	require.NoError(t, rig.Server.Namespace.Netlink().RuleAdd(rule))
	return rule
}

func ipNet(prefix string) *net.IPNet { return testnet.IPNet(netip.MustParsePrefix(prefix)) }

func TestADialDoesNotBypassARoutingRule(t *testing.T) {
	const vpn = 100
	diverted, other := netip.MustParseAddr("198.19.1.1"), netip.MustParseAddr("198.19.2.1")
	for name, selector := range map[string]func(*netlink.Rule){
		"destination":       func(r *netlink.Rule) { r.Dst = ipNet("198.19.1.0/24") },
		"source":            func(r *netlink.Rule) { r.Src = ipNet("198.18.0.3/32") },
		"mark, as wg-quick": func(r *netlink.Rule) { r.Mark, r.Invert = 51820, true },
		"port":              func(r *netlink.Rule) { r.Dst, r.Dport = ipNet("198.19.1.0/24"), netlink.NewRulePortRange(53, 53) },
	} {
		t.Run(name, func(t *testing.T) {
			rig, f, _ := follow(t)
			lo, err := rig.Server.Namespace.Device("lo").Attrs()
			require.NoError(t, err)
			addRoute(t, rig, netlink.Route{Dst: ipNet("198.19.1.0/24"), LinkIndex: lo.Index, Table: vpn})
			addRoute(t, rig, netlink.Route{Gw: net.IP{198, 18, 0, 1}})
			require.Eventually(t, func() bool { return f.Reaches(diverted) }, patience, tick)

			rule := addRule(t, rig, vpn, selector)
			require.Eventually(t, func() bool { return !f.Reaches(diverted) }, patience, tick)
			for _, addr := range []netip.Addr{other, testnet.ClientAddr.Addr(), testnet.ClientAddr6.Addr()} {
				assert.True(t, f.Reaches(addr), "the rule does not concern %s", addr)
			}
			require.NoError(t, rig.Server.Namespace.Netlink().RuleDel(rule))
			require.Eventually(t, func() bool { return f.Reaches(diverted) }, patience, tick)
		})
	}
}

func TestAnswersTakeTheTableOfTheInterfacesAddress(t *testing.T) {
	rig, f, m := follow(t)
	addRoute(t, rig, netlink.Route{Gw: net.IP{198, 18, 0, 1}})
	addRoute(t, rig, netlink.Route{Gw: net.IP{198, 18, 0, 9}, Table: 100})
	addRule(t, rig, 100, func(r *netlink.Rule) { r.Src = ipNet("198.18.0.3/32") })
	require.Eventually(t, func() bool { return m.count("0.0.0.0/0 198.18.0.9") == 1 }, patience, tick)
	assert.Zero(t, m.count("0.0.0.0/0 198.18.0.1"))
	assert.Equal(t, 1, m.count("2001:2::/64 invalid IP"), "the other family keeps the main table")
	assert.True(t, f.Reaches(testnet.ClientAddr6.Addr()))
}

func TestARouteThatIsLeftOutStillDivertsDials(t *testing.T) {
	rig, f, m := follow(t)
	hole := netip.MustParseAddr("198.19.0.0")
	for addr, i := hole, 0; i < 2*hostnet.MaxRoutes; addr, i = addr.Next(), i+1 {
		addRoute(t, rig, netlink.Route{Dst: testnet.IPNet(netip.PrefixFrom(addr, 32)), Type: syscall.RTN_BLACKHOLE})
	}
	addRoute(t, rig, netlink.Route{Gw: net.IP{198, 18, 0, 1}, MTU: 1400})
	require.Eventually(t, func() bool { return f.Reaches(netip.MustParseAddr("198.19.200.1")) }, patience, tick)
	assert.False(t, f.Reaches(hole))
	assert.Equal(t, 1, m.count("0.0.0.0/0 mtu 1400"))
}

func TestKernelFindsNeighboursOnRequest(t *testing.T) {
	rig, f, m := follow(t)
	client, err := rig.Client.Attrs()
	require.NoError(t, err)
	for _, addr := range []netip.Addr{testnet.ClientAddr.Addr(), testnet.ClientAddr6.Addr()} {
		require.Eventually(t, func() bool {
			f.Solicit(addr)
			return m.count(fmt.Sprint(addr, " ", client.HardwareAddr)) > 0
		}, patience, tick)
	}
}

func TestPinnedNeighbourStaysPinned(t *testing.T) {
	rig, f, m := follow(t)
	server, err := rig.Server.Attrs()
	require.NoError(t, err)
	kernel := rig.Server.Namespace.Netlink()
	pinned := netlink.Neigh{LinkIndex: server.Index, State: netlink.NUD_PERMANENT, IP: net.IP{198, 18, 0, 9}, HardwareAddr: net.HardwareAddr{2, 0, 0, 0, 0, 9}}
	require.NoError(t, kernel.NeighSet(&pinned))
	for told := range 3 {
		require.Eventually(t, func() bool { return m.count("198.18.0.9 02:00:00:00:00:09") > told }, patience, tick)
		f.Solicit(netip.MustParseAddr("198.18.0.9"))
	}
	all, err := kernel.NeighList(server.Index, netlink.FAMILY_V4)
	require.NoError(t, err)
	assert.True(t, slices.ContainsFunc(all, func(n netlink.Neigh) bool { return n.State == netlink.NUD_PERMANENT }))
}

// bindError returns what an ordinary server meets on a port.
func bindError(udp bool, port uint16) error {
	if udp {
		c, err := net.ListenPacket("udp", fmt.Sprint("127.0.0.1:", port))
		if err != nil {
			return err
		}
		return c.Close()
	}
	ln, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		return err
	}
	return ln.Close()
}

func inNamespace(t *testing.T, test func(*hostnet.Ports)) {
	var ports hostnet.Ports
	defer ports.Close()
	require.NoError(t, testrig.Namespace(t).Do(func() error {
		test(&ports)
		return nil
	}))
}

func TestReservedPortsAreNotTheKernelsToGive(t *testing.T) {
	inNamespace(t, func(ports *hostnet.Ports) {
		first, err := ports.ReserveBlock()
		require.NoError(t, err)
		for _, udp := range []bool{false, true} {
			one := driver.PortRange{UDP: udp, First: 80, Count: 1}
			require.NoError(t, ports.Reserve(one))
			for _, port := range []uint16{80, first, first + hostnet.BlockSize - 1} {
				assert.ErrorIs(t, bindError(udp, port), syscall.EADDRINUSE)
			}
			ports.Release(one)
			assert.NoError(t, bindError(udp, 80))
		}
		ports.Close()
		assert.NoError(t, bindError(false, first))
	})
}

func TestKernelsPortsAreNotReserved(t *testing.T) {
	inNamespace(t, func(ports *hostnet.Ports) {
		ln, err := net.Listen("tcp", "127.0.0.1:81")
		require.NoError(t, err)
		defer ln.Close()
		c, err := net.ListenPacket("udp", "127.0.0.1:81")
		require.NoError(t, err)
		defer c.Close()
		for _, udp := range []bool{false, true} {
			assert.ErrorIs(t, ports.Reserve(driver.PortRange{UDP: udp, First: 80, Count: 2}), syscall.EADDRINUSE)
			assert.NoError(t, bindError(udp, 80), "all or none")
		}
	})
}

func TestHolderMayListenOnItsPort(t *testing.T) {
	inNamespace(t, func(ports *hostnet.Ports) {
		at := netip.AddrPortFrom(netip.Addr{}, 80)
		require.NoError(t, ports.Reserve(driver.PortRange{First: 80, Count: 1}))
		require.NoError(t, ports.Reserve(driver.PortRange{UDP: true, First: 80, Count: 1}))
		ln, err := ports.Listen("tcp", at)
		require.NoError(t, err)
		require.NoError(t, ln.Close())
		assert.ErrorIs(t, bindError(false, 80), syscall.EADDRINUSE)

		c, err := ports.ListenUDP("udp", at)
		require.NoError(t, err)
		defer c.Close()
		_, err = c.WriteToUDPAddrPort([]byte("a"), netip.MustParseAddrPort("127.0.0.1:80"))
		require.NoError(t, err)
		require.NoError(t, c.SetDeadline(time.Now().Add(patience)))
		_, err = c.Read(make([]byte, 1))
		assert.NoError(t, err)
	})
}
