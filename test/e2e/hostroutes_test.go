//go:build linux

package e2e

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/internal/testkit/testnet"
)

// ip runs commands of ip(8), one a line.
func ip(t *testing.T, ns *testnet.Namespace, commands string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "batch")
	require.NoError(t, os.WriteFile(path, []byte(commands+"\n"), 0o600))
	runTool(t, ns, "ip", "-batch", path)
}

// The client has more addresses, which the server's default route reaches by the link, and there is a second veth that
// stands for a VPN. The client answers by the link in any case, and counts what arrives there for those addresses.
func TestFlowsTakeTheKernelsRouteOrFail(t *testing.T) {
	testenv.NeedPrograms(t, "ip")
	withEachServer(t, func(t *testing.T, r *firewallRig) {
		server, client := r.server.Namespace, r.client.Namespace
		joinByVeth(t, server.Device("vpn0"), client.Device("vpn0"))
		for _, ns := range []*testnet.Namespace{server, client} {
			runTool(t, ns, "sysctl", "-q", "-e", "net.ipv6.conf.vpn0.accept_dad=0", "net.ipv6.conf.vpn0.disable_ipv6=0",
				"net.ipv4.conf.all.rp_filter=0", "net.ipv4.conf.vpn0.rp_filter=0", "net.ipv4.conf."+r.server.Name+".rp_filter=0")
		}
		const rerouted, narrow, blocked = 1, 2, 3
		far := func(n int) [2]netip.Addr {
			return [2]netip.Addr{netip.MustParseAddr(fmt.Sprint("198.19.0.", n)), netip.MustParseAddr(fmt.Sprint("2001:2:0:19::", n))}
		}
		for _, addr := range append(new(far(rerouted))[:], new(far(narrow))[:]...) {
			ip(t, client, fmt.Sprint("address add ", addr, " dev ", r.client.Name, " nodad"))
		}
		ip(t, client, "address add 198.18.7.1/24 dev vpn0\naddress add 2001:2:0:7::1/64 dev vpn0 nodad")
		var routes strings.Builder
		fmt.Fprintf(&routes, `address add 198.18.7.2/24 dev vpn0
address add 2001:2:0:7::2/64 dev vpn0 nodad
link set vpn0 mtu 1400
route add default via %v
route add ::/0 via %v
route add default via 198.18.7.1 table 100
route add ::/0 via 2001:2:0:7::1 table 100
route add %v via 198.18.7.1
route add %v via 2001:2:0:7::1
`, testnet.ClientAddr.Addr(), testnet.ClientAddr6.Addr(), far(narrow)[0], far(narrow)[1])
		for _, kind := range []struct {
			name string
			n    int
		}{{"blackhole", blocked}, {"unreachable", blocked + 1}, {"prohibit", blocked + 2}} {
			fmt.Fprintln(&routes, "route add", kind.name, far(kind.n)[0], "\nroute add", kind.name, far(kind.n)[1])
		}
		ip(t, server, routes.String())
		runTool(t, client, "nft", fmt.Sprintf(`table inet count { counter stray {}; chain in { type filter hook prerouting priority -500;
			meta l4proto != { tcp, udp } accept; iifname %q ip daddr 198.19.0.0/24 counter name stray; iifname %[1]q ip6 daddr 2001:2:0:19::/64 counter name stray; }; }`, r.client.Name))
		r.nft(t, nftRules)
		strays := func() int { return (&firewallRig{rig: &rig{server: r.client}}).counted(t, "stray") }
		try := func(network string, addr netip.Addr) string {
			return r.near.try(network, netip.AddrPortFrom(addr, 7000), patience/4)
		}
		awaitRoutes := func() {
			for _, addr := range far(rerouted) {
				require.Eventually(t, func() bool { return try("tcp", addr) == "7000" }, patience, pollStep)
			}
		}
		requireRefusal := func(addr netip.Addr) {
			require.Regexp(t, "unreachable|no route|denied|invalid argument", try("tcp", addr), addr)
		}
		requireKernelsWay := func(reroutes ...int) {
			before := strays()
			for family := range 2 {
				for _, n := range reroutes {
					assert.Equal(t, "7000", try("tcp", far(n)[family]), far(n)[family])
					// The answers come from another address, so only the way out is checked.
					r.near.try("udp", netip.AddrPortFrom(far(n)[family], 7000), silence/10)
				}
				for n := blocked; n < blocked+3; n++ {
					requireRefusal(far(n)[family])
					r.near.try("udp", netip.AddrPortFrom(far(n)[family], 7000), silence/10)
				}
			}
			assert.Equal(t, before, strays(), "packets that left by the link")
		}
		rule := func(action, selector string) {
			for family, flag := range []string{"-4", "-6"} {
				runTool(t, server, "ip", append([]string{flag, "rule", action, "to", far(rerouted)[family].String()}, strings.Fields(selector)...)...)
			}
		}
		awaitRoutes()
		require.Positive(t, strays())
		requireKernelsWay(narrow)

		// The routes above are longer than these, so they are the ones that programs are no longer told.
		routes.Reset()
		for i := range 1100 {
			fmt.Fprintf(&routes, "route add 198.19.%d.%d/30 via %v\n", 128+i/64, i%64*4, testnet.ClientAddr.Addr())
		}
		ip(t, server, routes.String())
		rule("add", "lookup 100")
		time.Sleep(silence) // within which Duet follows the rules
		requireKernelsWay(narrow, rerouted)

		rule("del", "lookup 100")
		rule("add", "dport 7000 lookup 100")
		time.Sleep(silence) // within which Duet follows the rules
		before := strays()
		for _, addr := range far(rerouted) {
			if r.netd != nil {
				requireRefusal(addr)
			} else {
				assert.Equal(t, "7000", try("tcp", addr))
			}
			r.near.try("udp", netip.AddrPortFrom(addr, 7000), silence/10)
			assert.Equal(t, "7000", try("tcp", far(narrow)[0]), "a destination that the rule leaves alone")
		}
		assert.Equal(t, before, strays(), "packets that left by the link")
	})
}

func TestRulesSeeTheProgramsUserAndGroup(t *testing.T) {
	withEachServer(t, func(t *testing.T, r *firewallRig) {
		r.nft(t, fmt.Sprintf(`table inet filter { chain output { type filter hook output priority 0;
			meta skuid %d th dport 7001 drop; meta skgid %[1]d th dport 7002 drop; meta skuid 0 th dport 7003 drop; }; }`, firstUser))
		const stopped = "forbidden, or silence"
		r.expect(t, outbound, outcome{7001, "7001", "7001"}, outcome{7002, "7002", "7002"}, outcome{7003, "silence", stopped})
		if !r.onKernel && r.netd == nil {
			return // An ordinary user cannot open a direct link.
		}
		dir := publicDir(t)
		require.NoError(t, os.Chown(dir, firstUser, firstUser))
		user := prober{socket: filepath.Join(dir, "prober")}
		user.process = spawn(t, r.server.Namespace, asUser(firstUser, command(r.env, "prober", user.socket)))
		user.awaitReady(t)
		r.near = user
		r.expect(t, outbound, outcome{7001, "silence", stopped}, outcome{7002, "silence", stopped}, outcome{7003, "7003", "7003"})
	})
}
