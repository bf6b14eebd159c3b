//go:build linux

package e2e

import (
	"encoding/json"
	"net/netip"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/operations/doctor"
	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/internal/testkit/testnet"
)

var clientIP, clientIP6 = testnet.ClientAddr.Addr().String(), testnet.ClientAddr6.Addr().String()

// A trialReport is what `duet doctor --try` has printed.
type trialReport doctor.Report

// try also checks that the exit code agrees with the verdict.
func (r *rig) try(t *testing.T, args ...string) trialReport {
	t.Helper()
	p := spawn(t, r.server.Namespace, command(nil, "duet", append([]string{"doctor", "--json", "--try"}, args...)...))
	code := p.awaitExit(t)
	var report trialReport
	require.NoError(t, json.Unmarshal([]byte(p.stdout.String()), &report))
	require.Len(t, report.Links, 1)
	require.Equal(t, report.Links[0].Works, code == 0)
	return report
}

func (r trialReport) check(t *testing.T, subject string, verdict doctor.Verdict, fact string) doctor.Check {
	t.Helper()
	i := slices.IndexFunc(r.Checks, func(c doctor.Check) bool { return c.Subject == subject })
	require.GreaterOrEqual(t, i, 0, "no check of %s in %+v", subject, r)
	assert.Equal(t, verdict, r.Checks[i].Verdict, "%+v", r)
	assert.Contains(t, r.Checks[i].Fact, fact)
	return r.Checks[i]
}

func (r trialReport) requireWorks(t *testing.T, neighbours ...string) {
	t.Helper()
	require.True(t, r.Links[0].Works, "%+v", r)
	for _, addr := range neighbours {
		r.check(t, addr, doctor.OK, "frames of 1514 bytes")
	}
}

func TestTrialReachesTheGatewaysBesideTheHostsTraffic(t *testing.T) {
	r := newHostRig(t)
	ip(t, r.server.Namespace, "route add default via "+clientIP+"\nroute add ::/0 via "+clientIP6)
	ssh := netip.AddrPortFrom(duetIP, 22)
	serveEcho(t, r.server.Namespace, ssh)
	session := r.dial(t, "tcp", ssh)
	// The host's own pings are the traffic that is most like the trial's.
	pings := spawn(t, r.server.Namespace, exec.Command("ping", "-i", "0.01", "-c", "30000", clientIP))
	for link, mode := range map[string]string{"server0": "", "xdp:server0,hook=native": "native XDP", "xdp:server0,hook=generic": "generic XDP"} {
		report := r.try(t, link)
		report.requireWorks(t, clientIP, clientIP6)
		report.check(t, "mode", doctor.OK, mode)
		report.check(t, "address", doctor.OK, "the host's")
		report.check(t, "offloads", doctor.OK, "checksums")
		requireEcho(t, session, 10_000)
	}
	pings.kill()
	answers := regexp.MustCompile(`icmp_seq=(\d+) ttl`).FindAllStringSubmatch(pings.stdout.String(), -1)
	require.NotEmpty(t, answers)
	last, _ := strconv.Atoi(answers[len(answers)-1][1])
	assert.LessOrEqual(t, last-len(answers), 1, "the host lost answers") // A veth drops what is in its ring when native XDP leaves.
}

func TestTrialOnAnAddressOfItsOwn(t *testing.T) {
	t.Parallel()
	atOnceOn(t, []link{tapLink, xdpLink, afPacketLink}, func(t *testing.T, l link) {
		r := newRig(t, l, testnet.VethOptions{MTU: 1500})
		r.try(t, l.duetLink, "--addr", testnet.DuetAddr.String(), "--neighbour", clientIP).requireWorks(t, clientIP)
	})
}

func TestTrialGivesItsLeaseBack(t *testing.T) {
	r := newParallelRig(t, xdpLink)
	require.NoError(t, r.client.AddAddr(testnet.ClientAddr6))
	server := r.startDnsmasq(t)
	r.try(t, "server0").requireWorks(t, clientIP)
	awaitLog(t, server, "DHCPRELEASE", 1)
}

func TestTrialLeavesARunningDuetAlone(t *testing.T) {
	t.Parallel()
	atOnceOn(t, []link{tapLink, xdpLink}, func(t *testing.T, l link) {
		r := newRig(t, l, testnet.VethOptions{})
		args := []string{l.duetLink, "--addr", "198.18.0.9/24", "--neighbour", clientIP}
		peer := r.start(t, "peer")
		echo, slow := r.openEcho(t), r.slowReader(t, duetIP)
		r.try(t, args...).check(t, "link", doctor.Problem, "a Duet program has it")
		requireEcho(t, echo, 10_000)
		peer.kill()
		r.try(t, args...).check(t, "link", doctor.Problem, "still finishing")
		requireOwed(t, slow)
	})
	t.Run("netd", func(t *testing.T) {
		n := startXDPNetd(t)
		n.launch(t, n.app(nil, "peer"))
		echo := n.openEcho(t)
		assert.False(t, n.try(t, "server0", "--addr", "198.18.0.9/24", "--neighbour", clientIP).Links[0].Works)
		requireEcho(t, echo, 10_000)
	})
}

func TestTrialNamesTheCause(t *testing.T) {
	t.Parallel()
	const free, absent, deaf = "198.18.0.9/24", "198.18.0.77", "echo 1 > /proc/sys/net/ipv4/icmp_echo_ignore_all"
	kernelIP := testnet.KernelAddr.String()
	var tests sync.WaitGroup // They mostly wait, so they all run at once.
	defer tests.Wait()
	for name, c := range map[string]struct {
		onClient, args         string
		subject, fact, command string
	}{
		"no carrier":         {onClient: "ip link set client0 down", subject: "server0 carrier", fact: "plug the cable in"},
		"no gateway":         {subject: "neighbour", fact: "--neighbour"},
		"no route":           {args: "--neighbour 198.19.0.1", subject: "198.19.0.1", fact: "no route"},
		"no such neighbour":  {args: "--addr " + free + " --neighbour " + absent, subject: absent, fact: "not found"},
		"a silent neighbour": {onClient: deaf, args: "--neighbour " + clientIP, subject: clientIP, fact: "no ping from the kernel either"},
		"silent to another":  {onClient: deaf, args: "--addr " + free + " --neighbour " + clientIP, subject: clientIP, fact: "found, but answers no ping"},
		"the host's address": {args: "--addr " + kernelIP, subject: "address", fact: "the host's own"},
		"a taken address":    {args: "--addr " + testnet.ClientAddr.String(), subject: "address", fact: "another host"},
		"a lower MTU there": {
			onClient: "ip link set client0 mtu 1400", args: "--neighbour " + clientIP,
			subject: clientIP, fact: "packets of 1400 bytes came back, but none of the full 1500, nor does the kernel", command: "ip link set server0 mtu 1400",
		},
		// The client drops long requests with the zero identifier that Duet sends and Linux does not, as a faulty link would lose them.
		"a link that loses long frames": {
			onClient: "nft 'add table ip t; add chain ip t c { type filter hook input priority 0; }; add rule ip t c ip id 0 ip length > 1010 drop'",
			args:     "--neighbour " + clientIP, subject: clientIP, fact: "1010 bytes came back, but none of the full 1500, although the kernel", command: "duet doctor --try xdp:server0,hook=",
		},
	} {
		tests.Go(func() {
			t.Run(name, func(t *testing.T) {
				testenv.NeedPrograms(t, "ip", "nft")
				r := newRig(t, xdpLink, testnet.VethOptions{KernelAddr: true})
				runTool(t, r.client.Namespace, "sh", "-ec", "PATH=$0; "+c.onClient, os.Getenv("PATH"))
				report := r.try(t, append([]string{"server0"}, strings.Fields(c.args)...)...)
				assert.Contains(t, report.check(t, c.subject, doctor.Problem, c.fact).Command, c.command)
				assert.Equal(t, []string{c.subject}, report.Links[0].Needs)
			})
		})
	}
}
