//go:build linux

package e2e

import (
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/finisher/launch"
	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/internal/testkit/testnet"
)

func newParallelRig(t *testing.T, l link) *rig {
	t.Parallel()
	return newRig(t, l, testnet.VethOptions{})
}

// newXDPRigWithIPv6 is slower, since a program checks its IPv6 address for a second.
func newXDPRigWithIPv6(t *testing.T) *rig {
	t.Parallel()
	return newRig(t, xdpLink, testnet.VethOptions{IPv6: true})
}

func TestFinisherStandsApartFromItsProgram(t *testing.T) {
	r := newParallelRig(t, xdpLink)
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	defer reader.Close()
	cmd := r.leaver(t)
	cmd.Dir, cmd.ExtraFiles = t.TempDir(), []*os.File{9: writer}
	program := r.startCommand(t, cmd)
	require.NoError(t, writer.Close())
	assert.NotContains(t, program.stderr.String(), "finisher")

	pid := r.awaitStandby(t)
	assert.Equal(t, filepath.Join(binDir, "duet"), procLink(t, pid, "exe"))
	assert.Equal(t, "/", procLink(t, pid, "cwd"))
	session, err := unix.Getsid(pid)
	require.NoError(t, err)
	assert.Equal(t, pid, session)
	for _, signal := range []syscall.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM} {
		require.NoError(t, unix.Kill(pid, signal))
	}
	stream := r.stalledStream(t, program, duetIP)
	program.kill() // which returns when nothing holds its output
	require.NoError(t, reader.SetDeadline(time.Now().Add(patience)))
	_, err = reader.Read(make([]byte, 1))
	assert.ErrorIs(t, err, io.EOF, "something holds a descriptor that the program inherited")
	assert.Equal(t, []int{pid}, r.finishers(t))
	requireWhole(t, stream)
	r.awaitFinishers(t, 0)
}

func TestIdleFinisherSleeps(t *testing.T) {
	t.Parallel()
	onAllLinksAtOnce(t, func(t *testing.T, l link) {
		r := newRig(t, l, testnet.VethOptions{})
		r.startCommand(t, r.leaver(t))
		pid := r.awaitStandby(t)
		finisher := &process{cmd: &exec.Cmd{Process: &os.Process{Pid: pid}}}
		// It is still starting at first, and DPDK takes long over that.
		var used time.Duration
		require.Eventually(t, func() bool {
			before := finisher.cpuTime(t)
			time.Sleep(time.Second)
			used = finisher.cpuTime(t) - before
			return used < time.Millisecond
		}, patience, pollStep)
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		require.NoError(t, err)
		t.Logf("%v in a second; %s", used, regexp.MustCompile(`RssAnon:.*`).Find(status))
	})
}

func TestFinisherIsRestartedAndLeavesAfterShutdown(t *testing.T) {
	r := newParallelRig(t, tapLink)
	program := r.startCommand(t, r.leaver(t))
	isReaped := func(pid int) func() bool { return func() bool { return unix.Kill(pid, 0) != nil } }
	first := r.awaitStandby(t)
	require.NoError(t, unix.Kill(first, unix.SIGKILL))
	require.Eventually(t, isReaped(first), patience, pollStep)
	second := r.awaitStandby(t)

	require.NoError(t, program.cmd.Process.Signal(unix.SIGUSR1))
	program.awaitLog(t, "shut down")
	assert.True(t, isReaped(second)())
	assert.Empty(t, r.finishers(t))
	_, err := r.client.Attrs()
	assert.Error(t, err, "the TAP device is still there")
}

func TestRestartedFinisherFinishes(t *testing.T) {
	r := newXDPRigWithIPv6(t)
	program := r.startCommand(t, r.leaver(t))
	stream := r.stalledStream(t, program, duetIP6)
	first := r.awaitStandby(t)
	require.NoError(t, unix.Kill(first, unix.SIGKILL))
	require.Eventually(t, func() bool { return unix.Kill(first, 0) != nil }, patience, pollStep)
	r.awaitStandby(t)
	program.kill()
	requireWhole(t, stream)
}

func TestProgramIsItsOwnFinisherWithoutTheCommand(t *testing.T) {
	r := newParallelRig(t, tapLink)
	marks := t.TempDir()
	cmd := r.copyOfLeaver(t, "LEAVER_MARKS="+marks)
	// Something else of that name, as another release is, must be passed over.
	require.NoError(t, os.Symlink("/bin/false", filepath.Join(filepath.Dir(cmd.Path), "duet")))
	program := r.startCommand(t, cmd)
	assert.Equal(t, cmd.Path, procLink(t, r.awaitStandby(t), "exe"))
	stream := r.stalledStream(t, program, duetIP)
	program.kill()
	_, err := r.client.Attrs()
	require.NoError(t, err, "the TAP device must stay while its streams do")
	requireWhole(t, stream)
	r.awaitFinishers(t, 0)
	_, err = r.client.Attrs()
	assert.Error(t, err, "the TAP device is still there")
	mains, err := os.ReadDir(marks)
	require.NoError(t, err)
	assert.Len(t, mains, 1, "the times that main ran")
}

func TestPrivilegedExecutablesFinishAndGiveNothingAway(t *testing.T) {
	t.Parallel()
	testenv.NeedPrograms(t, "setcap")
	for name, grant := range map[string][]string{
		"setuid":       {"chmod", "u+s"},
		"capabilities": {"setcap", "cap_net_admin,cap_net_raw,cap_bpf,cap_perfmon,cap_ipc_lock+ep"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newParallelRig(t, xdpLink)
			cmd := asNobody(r.copyOfLeaver(t))
			cmd.Env = append(cmd.Env, "PATH="+binDir)
			require.NoError(t, exec.Command(grant[0], append(grant[1:], cmd.Path)...).Run())

			posing := asNobody(&exec.Cmd{Path: cmd.Path, Args: []string{launch.ProcessName}})
			output, err := r.server.Namespace.Run(posing)
			assert.Error(t, err)
			assert.Contains(t, output, "only a Duet program starts this process")

			program := r.startCommand(t, cmd)
			assert.Equal(t, cmd.Path, procLink(t, r.awaitStandby(t), "exe"), "the caller's PATH was followed")
			stream := r.stalledStream(t, program, duetIP)
			program.kill()
			assert.NotZero(t, spawn(t, r.server.Namespace, asNobody(r.leaver(t))).awaitExit(t), "the same user without privilege got the link")
			requireWhole(t, stream)
		})
	}
}

func TestForkedChildDoesNotHoldTheFinisherUp(t *testing.T) {
	r := newParallelRig(t, xdpLink)
	program := r.startCommand(t, r.leaver(t))
	stream := r.stalledStream(t, program, duetIP)
	require.NoError(t, program.cmd.Process.Signal(unix.SIGUSR2))
	program.awaitLog(t, "forked ")
	child, err := strconv.Atoi(regexp.MustCompile(`forked (\d+)`).FindStringSubmatch(program.stderr.String())[1])
	require.NoError(t, err)
	program.kill()
	requireWhole(t, stream)
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", child))
	require.NoError(t, err)
	require.Contains(t, string(status), "VmSize", "the stream waited for the child to end")
	require.NoError(t, unix.Kill(child, unix.SIGKILL))
}

func TestProgramThatExecutesItselfKeepsItsStreams(t *testing.T) {
	r := newParallelRig(t, xdpLink)
	program := r.startCommand(t, r.leaver(t))
	stream := r.stalledStream(t, program, duetIP)
	require.NoError(t, program.cmd.Process.Signal(unix.SIGHUP))
	awaitLog(t, program, "ready address=", 2)
	requireWhole(t, stream)
	r.stalledStream(t, program, duetIP)
	program.kill()
}

func TestFinisherFollowsALinkThatIsReplaced(t *testing.T) {
	r := newParallelRig(t, xdpLink)
	program := r.startCommand(t, r.leaver(t))
	stream := r.stalledStream(t, program, duetIP)
	replace := func() {
		require.NoError(t, r.server.Remove())
		joinByVeth(t, r.client, r.server)
		require.NoError(t, r.client.AddAddr(testnet.ClientAddr))
	}
	replace()
	program.awaitLog(t, "the link is back")
	r.awaitStandby(t)
	program.kill()
	replace() // and the finisher opens it again by itself
	requireWhole(t, stream)
	r.awaitFinishers(t, 0)
}

func TestFinisherUsesLearntAddressesAndReleasesTheLease(t *testing.T) {
	r := newXDPRigWithIPv6(t)
	dnsmasq, dir := r.startDnsmasq(t), "DUET_DIR="+publicDir(t)
	program := r.startCommand(t, r.leaver(t, dir))
	var advertised netip.Addr
	require.Eventually(t, func() bool {
		status, _ := command([]string{dir}, "duet", "status", "--json", "--interval=0").Output()
		advertised, _ = netip.ParseAddr(string(regexp.MustCompile(`2001:2:[0-9a-f:]+`).Find(status)))
		return advertised.IsValid()
	}, patience, 10*pollStep)
	leased, autoconfigured := r.stalledStream(t, program, duetIP), r.stalledStream(t, program, advertised)
	program.kill()
	requireWhole(t, leased)
	assert.NotContains(t, dnsmasq.stderr.String(), "DHCPRELEASE")
	requireWhole(t, autoconfigured)
	awaitLog(t, dnsmasq, "DHCPRELEASE", 1)
	r.awaitFinishers(t, 0)
}

func TestHostsPortIsTheKernelsWhileItsStreamsAreFinished(t *testing.T) {
	r := newHostRig(t)
	program := r.startCommand(t, r.leaver(t))
	addrs := []netip.Addr{duetIP, duetIP6}
	first, second := r.stalledStream(t, program, addrs[0]), r.stalledStream(t, program, addrs[1])
	program.kill()
	for _, addr := range addrs {
		serveEcho(t, r.server.Namespace, netip.AddrPortFrom(addr, leaverPort))
	}
	for _, addr := range addrs {
		require.Eventually(t, func() bool { // until the finisher has woken, it gets the SYN
			output, _ := r.client.Namespace.Run(exec.Command("bash", "-c", fmt.Sprintf("exec 3<>/dev/tcp/%s/%d && echo hello >&3 && head -1 <&3", addr, leaverPort)))
			return strings.TrimSpace(output) == "hello"
		}, patience, pollStep)
	}
	requireWhole(t, first)
	requireWhole(t, second)
	r.awaitFinishers(t, 0)
}
