//go:build linux

package e2e

import (
	"encoding/json"
	"flag"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/operations/inspect"
	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
)

var programsDir = flag.String("programs", "", "the `folder` that test/programs/build has filled; without it, only the small programs are built and tested")

// The two builds of test/programs, as folders of binDir.
const (
	duetBuild  = "programs/duet/"
	plainBuild = "programs/plain/"
)

var providePrograms = sync.OnceValue(func() error {
	if *programsDir == "" {
		return buildSmallPrograms()
	}
	dir, err := filepath.Abs(*programsDir)
	if err != nil {
		return err
	}
	return os.Symlink(dir, filepath.Join(binDir, "programs"))
})

// buildSmallPrograms compiles each once, to save time. The other end of each
// test is then the same file with DUET_LINK=kernel.
func buildSmallPrograms() error {
	cmd := command(nil, "duet", "go", "build", "-trimpath", "-buildvcs=false", "-o", filepath.Join(binDir, duetBuild)+"/", "./cmd/dns", "./cmd/quic", "./cmd/grpc", "./cmd/redis")
	cmd.Dir = filepath.Join(moduleRoot, "test/programs")
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%v: %w\n%s", cmd, err, output)
	}
	return os.Symlink("duet", filepath.Join(binDir, plainBuild))
}

func needSmallPrograms(t *testing.T) {
	t.Helper()
	testenv.NeedRoot(t)
	require.NoError(t, providePrograms())
}

func needLargePrograms(t *testing.T) {
	t.Helper()
	if *programsDir == "" {
		t.Skip("its program takes minutes to build; run make test-programs")
	}
	needSmallPrograms(t)
}

// A host is a place where an unmodified program can run, and which the client can reach at two addresses.
type host struct {
	ns    *testnet.Namespace
	addrs [2]netip.Prefix
	build string
	env   []string
	// dir is DUET_DIR, and mode is what `duet status` must call the stack. On Linux both are empty.
	dir, mode string
}

func (h host) at(port int) string { return h.endpoint(0, port) }

func (h host) endpoint(addr, port int) string {
	return netip.AddrPortFrom(h.addrs[addr].Addr(), uint16(port)).String()
}

func (h host) addrList() string { return fmt.Sprint(h.addrs[0], ",", h.addrs[1]) }

// command runs a program in the folder workDir, and keeps whatever it writes there.
func (h host) command(workDir, program string, args ...string) *exec.Cmd {
	env := []string{"HOME=" + workDir, "XDG_DATA_HOME=" + workDir, "XDG_CONFIG_HOME=" + workDir, "NO_PROXY=*"}
	cmd := command(slices.Concat(env, h.env), h.build+program, args...)
	cmd.Dir = workDir
	return cmd
}

// start returns once the program has logged ready.
func (h host) start(t *testing.T, workDir, ready, program string, args ...string) *process {
	t.Helper()
	p := spawn(t, h.ns, h.command(workDir, program, args...))
	p.awaitLog(t, ready)
	return p
}

// runLoad runs one round of a client, in which no exchange may fail.
func (h host) runLoad(t *testing.T, workDir, program string, args ...string) (exchanges int) {
	t.Helper()
	p := spawn(t, h.ns, h.command(workDir, program, append([]string{"--duration=" + roundLength}, args...)...))
	require.Zero(t, p.awaitExit(t), "the exit code")
	return exchangesIn(t, p.stdout.String())
}

// runResidentLoad is runLoad with a client that stays, so that its counters can be read.
func (h host) runResidentLoad(t *testing.T, workDir, program string, args ...string) (p *process, exchanges int) {
	t.Helper()
	p = h.start(t, workDir, readyLine, program, append([]string{"--control=127.0.0.1:9000"}, args...)...)
	return p, exchangesIn(t, curl(t, h.ns, "http://127.0.0.1:9000/"+roundLength))
}

const (
	readyLine   = "ready address="
	roundLength = "200ms"
)

func exchangesIn(t *testing.T, report string) int {
	t.Helper()
	var sample struct{ Traffic struct{ Requests int } }
	require.NoError(t, json.Unmarshal([]byte(report), &sample), report)
	require.Positive(t, sample.Traffic.Requests)
	return sample.Traffic.Requests
}

// requireCarried asks the program's stack whether it has moved so many bytes.
func (h host) requireCarried(t *testing.T, p *process, received, sent int) {
	t.Helper()
	if h.mode == "" {
		return
	}
	target, err := inspect.Choose(t.Context(), h.dir, fmt.Sprint(p.cmd.Process.Pid))
	require.NoError(t, err)
	report, err := target.Report(t.Context())
	require.NoError(t, err)
	assert.Equal(t, h.mode, report.Mode)
	assert.Greater(t, report.Stats.ReceivedBytes, uint64(received), "bytes that Duet received")
	assert.Greater(t, report.Stats.SentBytes, uint64(sent), "bytes that Duet sent")
	t.Logf("Duet carried %d bytes to %s, and %d from it", report.Stats.ReceivedBytes, report.Name, report.Stats.SentBytes)
}

// A site is a Linux client and some hosts. Hosts may share their addresses, so programs must differ in port.
type site struct {
	client host
	hosts  []host
}

func newHost(ns *testnet.Namespace, number int) host {
	addr := func(last int) netip.Prefix { return netip.MustParsePrefix(fmt.Sprintf("198.18.0.%d/24", last)) }
	return host{ns: ns, addrs: [2]netip.Prefix{addr(2 + number), addr(102 + number)}, build: plainBuild, env: []string{"DUET_LINK=kernel"}}
}

func (h host) onDuet(dir, mode string, env ...string) host {
	h.build, h.dir, h.mode, h.env = duetBuild, dir, mode, append([]string{"DUET_DIR=" + dir}, env...)
	return h
}

func clientHost(d testnet.Device) host { return newHost(d.Namespace, -1) }

// sharedHost has the address of n.
func sharedHost(n *networkServer) host {
	return newHost(n.server.Namespace, 0).onDuet(n.dir, "shared", "DUET_LINK=shared")
}

// xdpSite gives each host a device of its own. The kernel beside them has no address.
func xdpSite(t *testing.T, hosts int) site {
	t.Helper()
	bridge, err := testnet.NewBridge(make([]testnet.PortOptions, hosts)...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = bridge.Close() })
	s, dir := site{client: clientHost(bridge.Client)}, publicDir(t)
	for i, port := range bridge.Ports {
		h := newHost(bridge.Server, i)
		s.hosts = append(s.hosts, h.onDuet(dir, "direct", "DUET_LINK=xdp:"+port.Server.Name, "DUET_ADDR="+h.addrList()))
	}
	return s
}

func sharedSite(t *testing.T, hosts int) site {
	t.Helper()
	n := newRig(t, xdpLink, testnet.VethOptions{}).startNetd(t, "--addr", newHost(nil, 0).addrList())
	return site{clientHost(n.client), slices.Repeat([]host{sharedHost(n)}, hosts)}
}

// linuxSite runs the plain build, which shows that a test asks only for what Linux does.
func linuxSite(t *testing.T, hosts int) site {
	t.Helper()
	veth := testrig.Veth(t, testnet.VethOptions{})
	h := newHost(veth.Server.Namespace, 0)
	for _, addr := range h.addrs {
		require.NoError(t, veth.Server.AddAddr(addr))
	}
	return site{clientHost(veth.Client), slices.Repeat([]host{h}, hosts)}
}

func onEachSite(t *testing.T, hosts int, test func(*testing.T, site)) {
	t.Run("xdp", func(t *testing.T) { test(t, xdpSite(t, hosts)) })
	t.Run("shared", func(t *testing.T) { test(t, sharedSite(t, hosts)) })
	if *programsDir != "" {
		t.Run("linux", func(t *testing.T) { test(t, linuxSite(t, hosts)) })
	}
}

// dial ignores what an http.Transport asks for besides the address.
func (h host) dial(address string) (c net.Conn, err error) {
	err = h.ns.Do(func() error {
		c, err = net.DialTimeout("tcp", address, patience)
		return err
	})
	return c, err
}
