//go:build linux && (amd64 || arm64)

package sockets

import (
	"bufio"
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	_ "github.com/duet/duet" // so that go test reuses no result after Duet's source has changed
	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
)

var (
	connections = flag.Int("connections", 5000, "how many connections the program opens to itself")
	buildEnv    = flag.String("build-env", "", "a variable for the build with Duet, such as GOTOOLCHAIN=go1.27.3")
)

var binDir string

func TestMain(m *testing.M) {
	dir, remove := testenv.OwnDir()
	defer remove()
	binDir = dir
	m.Run()
}

var build = sync.OnceValue(func() error {
	for _, args := range [][]string{
		{"go", "build", "-o", binDir, "../../cmd/duet"},
		{"go", "build", "-o", filepath.Join(binDir, "on-linux"), "./calls"},
		{filepath.Join(binDir, "duet"), "go", "build", "-o", filepath.Join(binDir, "on-duet"), "./calls"},
	} {
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Env = append(cmd.Environ(), "GOFLAGS=-trimpath -buildvcs=false", "DUET_GO_SOURCE=")
		if args[0] != "go" && *buildEnv != "" {
			cmd.Env = append(cmd.Env, *buildEnv)
		}
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", cmd, err, out)
		}
	}
	return nil
})

// A host is a network namespace in which the program runs.
type host struct {
	t       *testing.T
	ns      *testnet.Namespace
	program string
}

func newHost(t *testing.T, program string) host {
	if testing.Short() {
		t.Skip("compiles the standard library")
	}
	ns := testrig.Namespace(t)
	require.NoError(t, build())
	return host{t, ns, filepath.Join(binDir, program)}
}

func (h host) ip(commands ...string) host {
	cmd := exec.Command("ip", "-batch", "-")
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n"))
	out, err := h.ns.Run(cmd)
	require.NoError(h.t, err, out)
	return h
}

// onLinux gives the kernel the program's addresses as well as its peers'.
func onLinux(t *testing.T) host {
	setup := []string{"link set lo mtu 1500"}
	for _, addr := range []string{"198.18.0.1", "198.18.0.2", "198.18.0.3", "2001:2::1 nodad", "2001:2::2 nodad"} {
		setup = append(setup, "addr add "+addr+" dev lo")
	}
	return newHost(t, "on-linux").ip(setup...)
}

func onDuet(t *testing.T) host {
	h := newHost(t, "on-duet").ip("tuntap add tap0 mode tap")
	require.NoError(t, testnet.Device{Namespace: h.ns, Name: "tap0"}.EnableIPv6())
	return h.ip("link set tap0 up", "addr add 198.18.0.1/24 dev tap0", "addr add 2001:2::1/64 dev tap0 nodad")
}

func (h host) command(scenario string, env ...string) *exec.Cmd {
	cmd := exec.Command(h.program, scenario)
	cmd.Env = append(cmd.Environ(), "DUET_LINK=tap:tap0", "DUET_ADDR=198.18.0.2/24,198.18.0.3/24,2001:2::2/64")
	cmd.Env = append(cmd.Env, env...)
	return cmd
}

func (h host) run(scenario string, env ...string) string {
	var stdout, stderr bytes.Buffer
	cmd := h.command(scenario, env...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	testrig.Start(h.t, h.ns, cmd)
	require.NoError(h.t, cmd.Wait(), "%s\n%s%s", h.program, &stdout, &stderr)
	return stdout.String()
}

func TestCallsAnswerAsOnLinux(t *testing.T) {
	t.Parallel()
	for scenario := range strings.FieldsSeq("stream options dial reuse copy timeout receive send batches loopback stack allocations goroutines busy handed") {
		t.Run(scenario, func(t *testing.T) {
			t.Parallel()
			want := onLinux(t).run(scenario)
			require.NotEmpty(t, want)
			assert.Equal(t, want, onDuet(t).run(scenario))
		})
	}
}

func TestWhatDiffersFromLinux(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ scenario, setting, want string }{
		{"shared", "DUET_EXCEPT=", `
			bytes that the kernel does not have: true
			File while they are unread: true true
			and afterwards: abc def`},
		{"refusals", "DUET_EXCEPT=", `
			options: protocol not available protocol not available
			urgent data: operation not supported
			another interface: no such device network is unreachable
			the kernel's address: true true`},
		{"except", "DUET_EXCEPT=:90, 100-102,198.18.0.0/31", `
			80: false false
			90: true true
			101: true true
			103: false false
			dial: 198.18.0.1:81 true
			dial: [2001:2::1]:81 false
			datagram from :0: 198.18.0.1 answer
			datagram from :53: 198.18.0.2 answer
			too long for the kernel's path: true`},
		{"logger", "DUET_MISSPELT=1", `
			logged: first WARN`},
		{"interfaces", "DUET_EXCEPT=", `
			addresses: [127.0.0.1/8 198.18.0.2/24 198.18.0.3/24 2001:2::2/64]
			interface: duet0 [198.18.0.2/24 198.18.0.3/24 2001:2::2/64] duet0 up|broadcast|multicast|running`},
		{"resolver", "DUET_DNS=198.18.0.1:5353", `
			dialled: 198.18.0.1:80 asked by 198.18.0.2`},
		{"multicast", "DUET_EXCEPT=", `
			both hear: one one
			the other stays a member: two`},
		{"many", fmt.Sprint("CONNECTIONS=", *connections), fmt.Sprintf(`
			sockets: %d new kernel descriptors 0
			closed: true`, 2**connections)},
	} {
		t.Run(test.scenario, func(t *testing.T) {
			t.Parallel()
			assert.Equal(t, lines(test.want), onDuet(t).run(test.scenario, test.setting))
		})
	}
}

func TestOnTheHostsAddresses(t *testing.T) {
	t.Parallel()
	h := newHost(t, "on-duet")
	rig := testrig.Veth(t, testnet.VethOptions{Server: h.ns, KernelAddr: true})
	ln := testrig.In(t, rig.Client.Namespace, func() (net.Listener, error) { return net.Listen("tcp", ":81") })
	defer ln.Close()
	go func() {
		if c, err := ln.Accept(); err == nil {
			_, _ = c.Write([]byte("hello"))
			_ = c.Close()
		}
	}()
	assert.Equal(t, lines(`
		duet0: route: no such network interface
		dial: 198.18.0.3:2000 false hello
		a client on the host: false true local
		a datagram from the host: 5 local 32 8 127.0.0.1:1000 [0/8=00000000c6120003c6120003]
		multicast: true`), h.run("host", "DUET_LINK=xdp:"+testnet.ServerDevice, "DUET_ADDR=host"))
}

func TestALeaseIsTakenAndRenewed(t *testing.T) {
	t.Parallel()
	h := onDuet(t)
	testenv.NeedPrograms(t, "dnsmasq")
	server := exec.Command("dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--port=0", "--no-ping", "--leasefile-ro", "--interface=tap0",
		"--dhcp-range=198.18.0.50,198.18.0.50,2m", "--dhcp-option=option:T1,3")
	log, err := server.StderrPipe()
	require.NoError(t, err)
	testrig.Start(t, h.ns, server)
	var stdout bytes.Buffer
	cmd := h.command("lease", "DUET_ADDR=dhcp")
	cmd.Stdout = &stdout
	stdin, err := cmd.StdinPipe()
	require.NoError(t, err)
	testrig.Start(t, h.ns, cmd)
	defer time.AfterFunc(time.Minute, func() { _ = server.Process.Kill() }).Stop()
	acks := 0
	for messages := bufio.NewScanner(log); acks < 3 && messages.Scan(); {
		require.NotContains(t, messages.Text(), "DHCPDECLINE")
		acks += strings.Count(messages.Text(), "DHCPACK")
	}
	require.Equal(t, 3, acks)
	require.NoError(t, stdin.Close())
	require.NoError(t, cmd.Wait())
	assert.Equal(t, "address: 198.18.0.50/24\n", stdout.String())
}

// lines removes the indentation of a literal that begins with a line break.
func lines(text string) string { return strings.ReplaceAll(text[1:], "\t", "") + "\n" }

func TestKernelLinkIsLinux(t *testing.T) {
	t.Parallel()
	want := onLinux(t).run("options")
	for _, link := range []string{"kernel", "local", ""} {
		h := onLinux(t)
		h.program = filepath.Join(binDir, "on-duet")
		assert.Equal(t, want, h.run("options", "DUET_LINK="+link))
	}
}

func TestOnlyTheNetworkNeedsTheLink(t *testing.T) {
	t.Parallel()
	for setting, cause := range map[string]string{
		"DUET_LINK=xdp:missing0": "missing0", "DUET_LINK=shared": "netd", "DUET_LINK=fast": "is not a link", "DUET_EXCEPT=http": `DUET_EXCEPT: "http"`,
	} {
		loopback, network, _ := strings.Cut(onDuet(t).run("local", setting, "DUET_DIR="+t.TempDir()), "\n")
		assert.Equal(t, "loopback: 127.0.0.1:80 <nil> true", loopback)
		assert.Contains(t, network, cause)
	}
}

func TestExitDeliversWhatWasWritten(t *testing.T) {
	t.Parallel()
	for _, peerReads := range []bool{true, false} {
		t.Run(fmt.Sprint("peer reads: ", peerReads), func(t *testing.T) {
			t.Parallel()
			h := onDuet(t)
			ln := testrig.In(t, h.ns, func() (net.Listener, error) { return net.Listen("tcp", "198.18.0.1:81") })
			defer ln.Close()
			udp := testrig.In(t, h.ns, func() (net.PacketConn, error) { return net.ListenPacket("udp", ":81") })
			defer udp.Close()
			var stderr bytes.Buffer
			cmd := h.command("exit")
			cmd.Stderr = &stderr
			testrig.Start(t, h.ns, cmd)
			deadline := time.Now().Add(time.Minute)
			require.NoError(t, errors.Join(ln.(*net.TCPListener).SetDeadline(deadline), udp.SetDeadline(deadline)))
			c, err := ln.Accept()
			require.NoError(t, err)
			defer c.Close()
			require.NoError(t, c.SetDeadline(deadline))
			if !peerReads { // the wait is bounded, and the finisher delivers the rest
				_ = cmd.Wait()
			}
			received, err := io.ReadAll(c)
			require.NoError(t, err)
			assert.Len(t, received, 300_000)
			_ = cmd.Wait()
			assert.Equal(t, 7, cmd.ProcessState.ExitCode())
			assert.NotContains(t, stderr.String(), "closed")
			n, _, err := udp.ReadFrom(received)
			require.NoError(t, err)
			assert.Equal(t, "last", string(received[:n]))
		})
	}
}
