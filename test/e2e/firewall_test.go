//go:build linux

package e2e

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
)

var buildProber = sync.OnceValue(func() error { return goBuild([]string{"CGO_ENABLED=0"}, "-o", binDir+"/", "./test/e2e/prober") })

// silence is how long a test waits to see that nothing comes. It covers one repeated SYN.
const silence = 1500 * time.Millisecond

// A prober is the program of that name, reached by its Unix socket.
type prober struct {
	*process
	socket string
}

func startProber(t *testing.T, ns *testnet.Namespace, env []string, ports ...string) prober {
	t.Helper()
	socket := filepath.Join(publicDir(t), "prober")
	// Without CAP_PERFMON the kernel checks BPF programs more strictly.
	plain := command(env, "prober", append([]string{socket}, ports...)...)
	limited := exec.Command("setpriv", append([]string{"--bounding-set=-all,+net_admin,+net_raw,+bpf"}, plain.Args...)...)
	limited.Env = plain.Env
	p := spawn(t, ns, limited)
	p.awaitReady(t)
	return prober{p, socket}
}

// try returns the port that answered, or what happened instead.
func (p prober) try(network string, to netip.AddrPort, timeout time.Duration) string {
	c, err := net.Dial("unix", p.socket)
	if err != nil {
		return err.Error()
	}
	defer c.Close()
	_, _ = fmt.Fprintln(c, network, to, int64(timeout))
	outcome, _ := io.ReadAll(c)
	return string(outcome)
}

// A firewallRig has a prober at each end of a veth. Both listen on ports 7000 to 7007. Port 7100
// is the client's too, and on the server it is always that of a prober on the kernel.
type firewallRig struct {
	*rig
	onKernel  bool
	netd      *networkServer // nil unless the server's prober is its client
	near, far prober         // on the server and on the client
}

// withEachServer runs a test with the server's prober on the kernel, on DUET_ADDR=host, and behind netd --addr host.
func withEachServer(t *testing.T, test func(*testing.T, *firewallRig)) {
	t.Parallel()
	testenv.NeedPrograms(t, "nft", "setpriv", "sysctl")
	require.NoError(t, buildProber())
	for _, server := range []string{"kernel", "host", "netd"} {
		t.Run(server, func(t *testing.T) {
			r := &firewallRig{rig: newHostRig(t), onKernel: server == "kernel"}
			kernel, ports := []string{"DUET_LINK=kernel"}, strings.Fields("7000 7001 7002 7003 7004 7005 7006 7007")
			switch server {
			case "kernel":
				r.env = kernel
			case "netd":
				r.netd = r.startNetd(t, "--addr", "host")
				r.env = []string{"DUET_DIR=" + r.netd.dir, "DUET_LINK=shared"}
			}
			r.near = startProber(t, r.server.Namespace, r.env, ports...)
			r.far = startProber(t, r.client.Namespace, kernel, append(ports, "7100")...)
			startProber(t, r.server.Namespace, kernel, "7100")
			require.NoError(t, r.client.AwaitCarrier())
			test(t, r)
		})
	}
}

// load feeds rules to a tool in the server's namespace.
func (r *firewallRig) load(t *testing.T, rules, tool string, args ...string) {
	t.Helper()
	cmd := exec.Command(tool, args...)
	cmd.Stdin = strings.NewReader(rules)
	cmd.Env = append(os.Environ(), "XTABLES_LOCKFILE="+filepath.Join(t.TempDir(), "lock"))
	output, err := r.server.Namespace.Run(cmd)
	require.NoError(t, err, output)
}

func (r *firewallRig) nft(t *testing.T, rules string) { r.load(t, rules, "nft", "-f", "-") }

// An outcome is what a prober gets from a port over TCP and over UDP. An empty one is not tried.
type outcome struct {
	port     uint16
	tcp, udp string
}

// expect tries all the ports at once, in both families, from the client if inbound and else from the server.
func (r *firewallRig) expect(t *testing.T, inbound bool, outcomes ...outcome) {
	t.Helper()
	from, targets := r.near, []netip.Addr{testnet.ClientAddr.Addr(), testnet.ClientAddr6.Addr()}
	if inbound {
		from, targets = r.far, []netip.Addr{duetIP, duetIP6}
	}
	var trying sync.WaitGroup
	for _, target := range targets {
		for _, o := range outcomes {
			for network, want := range map[string]string{"tcp": o.tcp, "udp": o.udp} {
				if want == "" {
					continue
				}
				// The kernel fails the write of a datagram that a rule stops. Duet's write has returned by then.
				if refusal, forbidden := strings.CutPrefix(want, "forbidden, or "); forbidden && r.onKernel {
					want = "forbidden"
				} else {
					want = refusal
				}
				to, timeout := netip.AddrPortFrom(target, o.port), patience/4
				if want == "silence" {
					timeout = silence
				}
				trying.Go(func() { assert.Equal(t, want, from.try(network, to, timeout), "%s to %s", network, to) })
			}
		}
	}
	trying.Wait()
}

const (
	inbound, outbound = true, false

	// nftRules drop by default, both ways. Unless flows are tracked from their first packet, nothing passes.
	nftRules = `table inet filter {
	chain input {
		type filter hook input priority filter; policy drop
		ct state established,related accept
		ct state invalid drop
		iif lo accept
		icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept
		tcp flags & (syn|ack) != syn drop
		th dport 7001 drop
		tcp dport 7003 reject with tcp reset
		th dport { 7002, 7003 } reject
		th dport { 7000-7006, 7100 } accept
	}
	chain output {
		type filter hook output priority filter; policy drop
		ct state established,related accept
		icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept
		tcp flags & (syn|ack) != syn drop
		th dport 7001 drop
		tcp dport 7003 reject with tcp reset
		th dport { 7002, 7003 } reject
		th dport { 7000-7006, 7100, 7300 } accept
	}
	chain prerouting {
		type nat hook prerouting priority dstnat
		meta l4proto { tcp, udp } th dport 7004 redirect to :7100
		meta l4proto { tcp, udp } th dport { 7005, 7200 } dnat to :7006
	}
	chain outputnat {
		type nat hook output priority -100
		meta l4proto { tcp, udp } th dport 7004 dnat to :7100
		meta l4proto { tcp, udp } th dport 7200 redirect to :7100
		meta l4proto { tcp, udp } th dport 7005 dnat to :7300
	}
	chain postrouting {
		type nat hook postrouting priority srcnat
		meta l4proto { tcp, udp } th dport 7006 masquerade to :20000-20100
	}
}`
)

// iptablesRules are nftRules in the other language.
func iptablesRules(icmp string) string {
	var filter, nat strings.Builder
	for _, chain := range []string{"INPUT", "OUTPUT"} {
		rules := []string{"-m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT", "-p " + icmp + " -j ACCEPT", "-p tcp ! --syn -j DROP", "-p tcp --dport 7003 -j REJECT --reject-with tcp-reset"}
		for _, p := range []string{"-p tcp ", "-p udp "} {
			rules = append(rules, p+"--dport 7001 -j DROP", p+"--dport 7002:7003 -j REJECT", p+"-m multiport --dports 7000:7006,7100,7300 -j ACCEPT")
		}
		for _, rule := range rules {
			fmt.Fprintln(&filter, "-A", chain, rule)
		}
	}
	for _, p := range []string{"tcp", "udp"} {
		for _, rule := range []string{
			"PREROUTING --dport 7004 -j REDIRECT --to-ports 7100", "PREROUTING -m multiport --dports 7005,7200 -j DNAT --to-destination :7006",
			"OUTPUT --dport 7004 -j DNAT --to-destination :7100", "OUTPUT --dport 7200 -j REDIRECT --to-ports 7100", "OUTPUT --dport 7005 -j DNAT --to-destination :7300",
			"POSTROUTING --dport 7006 -j MASQUERADE --to-ports 20000-20100",
		} {
			chain, rest, _ := strings.Cut(rule, " ")
			fmt.Fprintln(&nat, "-A", chain, "-p", p, rest)
		}
	}
	return "*filter\n:INPUT DROP\n:OUTPUT DROP\n" + filter.String() + "COMMIT\n*nat\n" + nat.String() + "COMMIT\n"
}

func TestFirewallGivesTheKernelsAnswers(t *testing.T) {
	t.Parallel()
	for _, tool := range []string{"nft", "iptables-nft", "iptables-legacy"} {
		t.Run(tool, func(t *testing.T) {
			testenv.NeedPrograms(t, tool)
			withEachServer(t, func(t *testing.T, r *firewallRig) {
				if tool == "nft" {
					r.nft(t, nftRules)
				} else {
					r.load(t, iptablesRules("icmp"), tool+"-restore")
					r.load(t, iptablesRules("ipv6-icmp"), strings.Replace(tool, "ip", "ip6", 1)+"-restore")
				}
				// Linux answers only a few packets a second from one address with an ICMP error.
				runTool(t, r.server.Namespace, "sysctl", "-q", "net.ipv4.icmp_ratemask=0", "net.ipv6.icmp.ratelimit=0")
				r.expect(t, inbound,
					outcome{7000, "7000", "7000"}, outcome{7001, "silence", "silence"}, outcome{7007, "silence", "silence"},
					outcome{7002, "refused", "refused"}, outcome{7003, "refused", "refused"},
					outcome{7004, "7100", "7100"}, outcome{7005, "7006", "7006"}, outcome{7200, "7006", "7006"},
				)
				r.expect(t, outbound,
					outcome{7000, "7000", "7000"}, outcome{7001, "silence", "forbidden, or silence"}, outcome{7007, "silence", "forbidden, or silence"},
					outcome{7002, "refused", "forbidden, or refused"}, outcome{7003, "refused", "forbidden, or refused"},
					outcome{7004, "7100", "7100"}, outcome{7200, "7100", ""}, outcome{7005, "refused", "refused"}, outcome{7006, "7006", "7006"},
				)
			})
		})
	}
}

// open returns a connection to a prober on the server, once the given port has answered it.
func (r *firewallRig) open(t *testing.T, to uint16, answering string) net.Conn {
	t.Helper()
	c := r.dial(t, "tcp", netip.AddrPortFrom(duetIP, to))
	port := make([]byte, len(answering))
	_, err := io.ReadFull(c, port)
	require.NoError(t, err)
	require.Equal(t, answering, string(port))
	return c
}

// echoes reports whether a prober answers a datagram in time.
func echoes(c net.Conn, size int, timeout time.Duration) bool {
	_ = c.SetDeadline(time.Now().Add(timeout))
	_, _ = c.Write(make([]byte, size))
	_, err := c.Read(make([]byte, 1<<16))
	return err == nil
}

func TestFirewallRulesChangeWhileDuetRuns(t *testing.T) {
	withEachServer(t, func(t *testing.T, r *firewallRig) {
		open := outcome{7000, "7000", "7000"}
		r.nft(t, "table inet filter { chain input { type filter hook input priority 0; ct state established accept; }; chain output { type filter hook output priority 0; ct state established accept; }; }")
		r.expect(t, inbound, open)
		r.expect(t, outbound, open)
		session, datagrams := r.open(t, 7000, "7000"), r.dial(t, "udp", netip.AddrPortFrom(duetIP, 7000))
		for range 10 {
			require.True(t, echoes(datagrams, 10, patience))
		}

		r.nft(t, "add rule inet filter input th dport 7000 drop; add rule inet filter output th dport 7000 drop")
		r.expect(t, inbound, outcome{7000, "silence", "silence"})
		r.expect(t, outbound, outcome{7000, "silence", "forbidden, or silence"})
		requireEcho(t, session, 10_000)
		assert.True(t, echoes(datagrams, 10, patience), "an established flow")
		fresh := r.dial(t, "udp", netip.AddrPortFrom(duetIP, 7000))
		assert.False(t, echoes(fresh, 5000, silence/3) || echoes(fresh, 10, silence/3), "fragments, and what follows them")

		r.nft(t, "insert rule inet filter input udp dport 7000 drop")
		require.Eventually(t, func() bool { return !echoes(datagrams, 10, silence/3) }, patience, pollStep, "the rule does not reach an open UDP flow")
		r.nft(t, "flush ruleset")
		r.expect(t, inbound, open)
		r.expect(t, outbound, open)
	})
}

// counted returns the packets that the server's counter of that name has seen.
func (r *firewallRig) counted(t *testing.T, counter string) int {
	t.Helper()
	_, rest, _ := strings.Cut(runTool(t, r.server.Namespace, "nft", "list", "counter", "inet", "count", counter), "packets ")
	packets, err := strconv.Atoi(strings.Fields(rest)[0])
	require.NoError(t, err)
	return packets
}

func TestAdmittedFlowsBypassTheKernel(t *testing.T) {
	withEachServer(t, func(t *testing.T, r *firewallRig) {
		r.nft(t, nftRules+`
table inet count {
	counter segments {}
	counter datagrams {}
	chain both { meta l4proto tcp counter name segments; meta l4proto udp counter name datagrams; }
	chain input { type filter hook input priority -10; jump both; }
	chain output { type filter hook output priority -10; jump both; }
}`)
		const connections, datagrams = 50, 1000
		for range connections {
			c := r.open(t, 7000, "7000")
			requireEcho(t, c, 10_000)
			require.NoError(t, c.Close())
		}
		require.Equal(t, "7000", r.near.try("tcp", netip.AddrPortFrom(testnet.ClientAddr6.Addr(), 7000), patience))
		flow, start := r.dial(t, "udp", netip.AddrPortFrom(duetIP6, 7000)), time.Now()
		for range datagrams {
			require.True(t, echoes(flow, 10, patience))
		}
		periods := int(time.Since(start).Seconds()) + 2
		entries := func() int {
			table := testrig.In(t, r.server.Namespace, func() ([]byte, error) { return os.ReadFile("/proc/thread-self/net/nf_conntrack") })
			return strings.Count(string(table), " tcp ")
		}
		if r.onKernel {
			assert.Equal(t, 2*datagrams, r.counted(t, "datagrams"))
			assert.Equal(t, connections+1, entries())
			return
		}
		// A loaded machine may repeat a SYN.
		assert.InDelta(t, connections+2, r.counted(t, "segments"), 5, "each SYN, and the dial's SYN-ACK")
		assert.LessOrEqual(t, r.counted(t, "datagrams"), 4*periods)
		assert.Zero(t, r.kernelAccepts(t))
		assert.Eventually(t, func() bool { return entries() == 0 }, patience, 10*pollStep, "half-open entries stay in conntrack")
	})
}

// The client's kernel believes in a connection that the server has never had.
func TestSegmentOfAnUnknownFlowGetsOnlyWhatTheFirewallAllows(t *testing.T) {
	withEachServer(t, func(t *testing.T, r *firewallRig) {
		r.nft(t, "table inet filter { chain input { type filter hook input priority 0; tcp dport 7001 drop; }; }")
		pretend := func(port int) error {
			fd := testrig.In(t, r.client.Namespace, func() (int, error) {
				return syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
			})
			file := os.NewFile(uintptr(fd), "repaired")
			defer file.Close()
			const repair = 19 // TCP_REPAIR, under which connect sends nothing
			require.NoError(t, syscall.SetsockoptInt(fd, syscall.IPPROTO_TCP, repair, 1))
			require.NoError(t, syscall.Connect(fd, &syscall.SockaddrInet4{Addr: duetIP.As4(), Port: port}))
			require.NoError(t, syscall.SetsockoptInt(fd, syscall.IPPROTO_TCP, repair, 0))
			c, err := net.FileConn(file)
			require.NoError(t, err)
			defer c.Close()
			require.NoError(t, c.SetDeadline(time.Now().Add(map[int]time.Duration{7000: patience, 7001: silence}[port])))
			if _, err = c.Write([]byte("a")); err == nil {
				_, err = c.Read(make([]byte, 1))
			}
			return err
		}
		assert.ErrorIs(t, pretend(7000), syscall.ECONNRESET)
		assert.ErrorIs(t, pretend(7001), os.ErrDeadlineExceeded)
	})
}

func TestKernelKeepsItsConnectionsOnAPortThatDuetTakes(t *testing.T) {
	withEachServer(t, func(t *testing.T, r *firewallRig) {
		web := netip.AddrPortFrom(duetIP, 7010)
		ln := testrig.In(t, r.server.Namespace, func() (net.Listener, error) { return net.Listen("tcp", web.String()) })
		draining := r.dial(t, "tcp", web)
		accepted, err := ln.Accept()
		require.NoError(t, err)
		defer accepted.Close()
		go func() { _, _ = io.Copy(accepted, accepted) }()
		require.NoError(t, ln.Close())
		r.nft(t, "table inet nat { chain prerouting { type nat hook prerouting priority dstnat; tcp dport 7011 redirect to :7100; }; }")
		redirected := r.open(t, 7011, "7100")

		r.near.kill()
		startProber(t, r.server.Namespace, r.env, "7010", "7011")
		requireEcho(t, draining, 100_000)
		requireEcho(t, redirected, 100_000)
		requireEcho(t, r.open(t, 7010, "7010"), 100)
	})
}

// Of the three streams, one is dialled and translated, one is only dialled, and one is accepted.
func TestFirewallOutlivesForwardersAndPrograms(t *testing.T) {
	withEachServer(t, func(t *testing.T, r *firewallRig) {
		r.nft(t, nftRules)
		r.near.kill()
		peer := r.start(t, "peer")
		ln := testrig.In(t, r.client.Namespace, func() (net.Listener, error) { return net.Listen("tcp", ":7300") })
		defer ln.Close()
		var streams []net.Conn
		for _, port := range []uint16{7005, 7300} {
			tell(t, r.dial(t, "tcp", peerAddr), "dial tcp "+netip.AddrPortFrom(testnet.ClientAddr.Addr(), port).String())
			require.NoError(t, ln.(*net.TCPListener).SetDeadline(time.Now().Add(patience)))
			c, err := ln.Accept()
			require.NoError(t, err)
			defer c.Close()
			tell(t, c, "echo")
			streams = append(streams, c)
		}
		streams = append(streams, r.openEcho(t))
		requireEchoes(t, streams...)
		if n := r.netd; n != nil {
			n.awaitForwarderAfter(t, n.signalForwarder(t, syscall.SIGKILL))
			requireEchoes(t, streams...)
			n.runDuet(t, "upgrade")
			requireEchoes(t, streams...)
			r.nft(t, "insert rule inet filter input tcp flags syn tcp dport 7000 drop")
			assert.Equal(t, "silence", r.far.try("tcp", peerAddr, silence))
		}

		// The echoes cannot arrive until the program is dead.
		const size = 1000
		runTool(t, r.client.Namespace, "nft", "table inet block { chain input { type filter hook input priority 0; }; }")
		for _, c := range streams {
			runTool(t, r.client.Namespace, "nft", fmt.Sprint("add rule inet block input ip length > 200 tcp sport ", c.RemoteAddr().(*net.TCPAddr).Port, " tcp dport ", c.LocalAddr().(*net.TCPAddr).Port, " counter drop"))
			_, err := c.Write(make([]byte, size))
			require.NoError(t, err)
		}
		for deadline := time.Now().Add(patience); strings.Contains(runTool(t, r.client.Namespace, "nft", "list", "ruleset"), "packets 0 "); time.Sleep(10 * pollStep) {
			require.True(t, time.Now().Before(deadline), "the program has not written every echo")
		}
		peer.kill()
		runTool(t, r.client.Namespace, "nft", "flush", "ruleset")
		for i, c := range streams {
			echo, err := io.ReadAll(moving{c})
			assert.NoError(t, err, "stream %d", i)
			assert.Len(t, echo, size, "stream %d", i)
		}
	})
}

// Rules that do not use conntrack see a raw socket's fragments one by one, and only the first has the ports.
func TestStatelessRulesJudgeAFragmentedDatagramWhole(t *testing.T) {
	withEachServer(t, func(t *testing.T, r *firewallRig) {
		runTool(t, r.client.Namespace, "nft", "table inet count { chain arrivals { type filter hook prerouting priority 0; ip frag-off & 0x3fff != 0 counter; exthdr frag exists counter; }; }")
		r.nft(t, "table inet filter { chain output { type filter hook output priority 0; udp sport 7001 drop; }; }")
		for _, ip := range []netip.Addr{duetIP, duetIP6} {
			require.True(t, echoes(r.dial(t, "udp", netip.AddrPortFrom(ip, 7000)), 10, patience))
			assert.False(t, echoes(r.dial(t, "udp", netip.AddrPortFrom(ip, 7001)), 5000, silence/3), ip)
		}
		assert.Equal(t, 2, strings.Count(runTool(t, r.client.Namespace, "nft", "list", "ruleset"), "packets 0 "), "fragments of a dropped datagram have left")

		r.nft(t, "flush ruleset; table inet filter { chain output { type filter hook output priority 0; policy drop; meta l4proto ipv6-icmp accept; udp sport 7000 accept; }; }")
		for _, ip := range []netip.Addr{duetIP, duetIP6} {
			assert.True(t, echoes(r.dial(t, "udp", netip.AddrPortFrom(ip, 7000)), 5000, patience/4), ip)
		}
	})
}

// Masquerading does not know Duet's ports, so it may give a flow of the host's the ports that one of Duet's has had.
func TestHostsTranslatedDialReusesTheTupleOfAClosedConnection(t *testing.T) {
	withEachServer(t, func(t *testing.T, r *firewallRig) {
		remote := netip.AddrPortFrom(testnet.ClientAddr.Addr(), 7400)
		c := testrig.In(t, r.client.Namespace, func() (net.Conn, error) {
			return (&net.Dialer{LocalAddr: net.TCPAddrFromAddrPort(remote), Timeout: patience}).Dial("tcp", netip.AddrPortFrom(duetIP, 7000).String())
		})
		require.NoError(t, c.SetDeadline(time.Now().Add(patience)))
		_, err := io.ReadFull(c, make([]byte, len("7000")))
		require.NoError(t, err)
		require.NoError(t, c.(*net.TCPConn).SetLinger(0))
		require.NoError(t, c.Close())

		serveEcho(t, r.client.Namespace, remote)
		r.nft(t, "table inet nat { chain postrouting { type nat hook postrouting priority srcnat; tcp dport 7400 masquerade to :7000; }; }")
		requireEcho(t, r.fromHost().dial(t, "tcp", remote), 10_000)
	})
}
