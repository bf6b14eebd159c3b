//go:build linux

package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/operations/doctor"
	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
)

// A brokenSetUp is one fault on a veth pair named near and far.
type brokenSetUp struct {
	name, link string
	// breaks is run by a shell in the namespace, and wrapper runs both doctor and the program.
	breaks  string
	wrapper []string
	// occupied has another program take the link first.
	occupied bool
	// The check that must name the cause.
	subject, fact string
	// curable says that its command can be run here as it is, and opens that the link opens despite the fault.
	curable, opens bool
}

var (
	asNobodyWrapper = []string{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"}

	brokenSetUps = []brokenSetUp{
		{name: "a misspelt name", link: "xdp:nare", subject: "nare", fact: "no such interface"},
		{name: "not Ethernet", link: "xdp:lo", subject: "lo", fact: "no Ethernet"},
		{name: "down", link: "xdp:near", breaks: "ip link set near down", subject: "near state", fact: "down", curable: true},
		{name: "no carrier", link: "xdp:near", breaks: "ip link set far down", subject: "near carrier", fact: "none", opens: true},
		{name: "the hook is taken", link: "xdp:near", occupied: true, subject: "near XDP hook", fact: "stop its owner"},
		{name: "no privilege", link: "xdp:near", wrapper: asNobodyWrapper, subject: "capabilities", fact: "CAP_NET_ADMIN, CAP_NET_RAW, CAP_BPF"},
		{name: "a container's default capabilities", link: "xdp:near", wrapper: []string{"setpriv", "--bounding-set=-bpf,-sys_admin"}, subject: "capabilities", fact: "lacks CAP_BPF"},
		{name: "a user namespace", link: "xdp:near", wrapper: []string{"unshare", "--map-root-user"}, subject: "capabilities", fact: "user namespace"},
		{
			name: "little locked memory", link: "xdp:near", wrapper: []string{"prlimit", "--memlock=65536", "setpriv", "--bounding-set=-ipc_lock"},
			subject: "near locked memory", fact: "ulimit -l is 64 KiB",
		},
		{
			name: "no /dev/net/tun", link: "tap:tap0", breaks: "ip tuntap add tap0 mode tap && ip link set tap0 up", subject: "TAP", fact: "missing",
			wrapper: []string{"unshare", "--mount", "sh", "-c", `mount -t tmpfs none /dev/net && exec "$@"`, "sh"},
		},
		{name: "a TAP device that is down", link: "tap:tap0", breaks: "ip tuntap add tap0 mode tap", subject: "tap0 state", fact: "down", curable: true},
		{
			name: "another user's TAP device", link: "tap:tap0", breaks: "ip tuntap add tap0 mode tap user 1234 && ip link set tap0 up",
			wrapper: []string{"setpriv", "--bounding-set=-net_admin"}, subject: "tap0 user", fact: "user 1234", curable: true,
		},
		{name: "a TAP device in use", link: "tap:tap0", occupied: true, subject: "tap0 user", fact: "has it open"},
		{name: "no netd", link: "shared", subject: "netd", fact: "not running"},
	}
)

// Each verdict is checked against what a program then does.
func TestDoctorNamesTheCause(t *testing.T) {
	t.Parallel()
	testenv.NeedPrograms(t, "setpriv", "prlimit", "unshare", "ethtool", "ip")
	for _, s := range brokenSetUps {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			ns, dir := testrig.Namespace(t), t.TempDir()
			shell := func(script string) { runTool(t, ns, "sh", "-ec", "PATH=$0; "+script, os.Getenv("PATH")) }
			shell("ip link add near numrxqueues 2 numtxqueues 2 type veth peer far; ip link set near up; ip link set far up; " + s.breaks)
			if s.occupied {
				s.hello(t, ns, dir).awaitReady(t)
			}

			report := s.examine(t, ns, dir)
			require.Contains(t, s.verdictIn(t, report).Needs, s.subject, "%+v", report)
			cause := report.Checks[slices.IndexFunc(report.Checks, func(c doctor.Check) bool { return c.Subject == s.subject })]
			require.Contains(t, cause.Fact, s.fact)
			if !s.opens {
				require.NotZero(t, s.hello(t, ns, dir).awaitExit(t))
			}

			if s.curable {
				shell(cause.Command)
				require.True(t, s.verdictIn(t, s.examine(t, ns, dir)).Works)
				s.hello(t, ns, dir).awaitReady(t)
			}
		})
	}
}

func TestDoctorKnowsThatUnevenQueuesOnlyRuleOutNativeXDP(t *testing.T) {
	t.Parallel()
	ns, dir, s := testrig.Namespace(t), t.TempDir(), brokenSetUp{link: "xdp:near"}
	ip(t, ns, "link add near numrxqueues 2 numtxqueues 2 type veth peer far\nlink set near up\nlink set far up")
	runTool(t, ns, "ethtool", "-L", "near", "rx", "2", "tx", "1")
	report := s.examine(t, ns, dir)
	require.True(t, s.verdictIn(t, report).Works)
	cure := trialReport(report).check(t, "near queues", doctor.Advice, "2 receive but only 1").Command
	hello := s.hello(t, ns, dir)
	hello.awaitReady(t)
	hello.stopWith(t, syscall.SIGTERM)
	runTool(t, ns, "sh", "-ec", "PATH=$0; "+cure, os.Getenv("PATH"))
	trialReport(s.examine(t, ns, t.TempDir())).check(t, "near queues", doctor.OK, "2 each way")
}

func TestDoctorSaysWhatTheFirewallDoesNotCover(t *testing.T) {
	t.Parallel()
	report := brokenSetUp{link: "kernel"}.examine(t, testrig.Namespace(t), t.TempDir())
	i := slices.IndexFunc(report.Checks, func(c doctor.Check) bool { return c.Subject == "firewall" })
	require.GreaterOrEqual(t, i, 0, "%+v", report)
	require.Contains(t, report.Checks[i].Fact, "do not cover an address of Duet's own")
}

func (s brokenSetUp) command(dir, program string, args ...string) *exec.Cmd {
	plain := command([]string{"DUET_DIR=" + dir, "DUET_LINK=" + s.link, "DUET_ADDR=" + testnet.DuetAddr.String()}, program, args...)
	words := slices.Concat(s.wrapper, []string{filepath.Join(binDir, program)}, args)
	cmd := exec.Command(words[0], words[1:]...)
	cmd.Dir, cmd.Env = "/", plain.Env
	return cmd
}

func (s brokenSetUp) hello(t *testing.T, ns *testnet.Namespace, dir string) *process {
	return spawn(t, ns, s.command(dir, "hello"))
}

func (s brokenSetUp) examine(t *testing.T, ns *testnet.Namespace, dir string) (report doctor.Report) {
	_, device, _ := strings.Cut(s.link, ":")
	p := spawn(t, ns, s.command(dir, "duet", "doctor", "--json", device))
	code := p.awaitExit(t)
	require.NoError(t, json.Unmarshal([]byte(p.stdout.String()), &report))
	require.Equal(t, device == "" || s.verdictIn(t, report).Works, code == 0, "the exit code is %d", code)
	return report
}

func (s brokenSetUp) verdictIn(t *testing.T, report doctor.Report) doctor.Link {
	i := slices.IndexFunc(report.Links, func(l doctor.Link) bool { return l.Name == s.link })
	require.GreaterOrEqual(t, i, 0, "%+v", report)
	return report.Links[i]
}
