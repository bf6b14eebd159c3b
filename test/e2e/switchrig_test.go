//go:build linux

package e2e

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/vif/netd/operator"
)

const (
	switchPool = "198.18.0.10-198.18.0.12"
	xdpVF      = "xdp:server1"
	afPacketVF = "dpdk:net_af_packet0,iface=server1"
	moverEcho  = 7000
)

var buildMover = sync.OnceValue(func() error {
	args := []string{"-o", binDir + "/", "./test/e2e/mover"}
	if withDPDK {
		args = append([]string{"-tags", "dpdk"}, args...)
	}
	return goBuild(nil, args...)
})

// A switchRig is netd on the first port of a bridge. The second is for a direct link.
type switchRig struct {
	*networkServer
	bridge *testnet.Bridge
	vfPort testnet.Port
}

// newSwitchRig does not start netd.
func newSwitchRig(t *testing.T, shared, direct testnet.PortOptions, flags ...string) *switchRig {
	t.Helper()
	testenv.NeedRoot(t)
	require.NoError(t, buildMover())
	bridge, err := testnet.NewBridge(shared, direct)
	require.NoError(t, err)
	t.Cleanup(func() { _ = bridge.Close() })
	r := &rig{link: xdpLink, client: bridge.Client, server: bridge.Ports[0].Server}
	return &switchRig{r.newNetd(t, append([]string{"--pool", switchPool}, flags...)...), bridge, bridge.Ports[1]}
}

// startSwitchRig has one direct link and a short drain, unless flags give another.
func startSwitchRig(t *testing.T, vf string, flags ...string) *switchRig {
	t.Helper()
	r := newSwitchRig(t, testnet.PortOptions{}, testnet.PortOptions{}, append([]string{"--vf", vf, "--drain", "40ms"}, flags...)...)
	r.startKeeper(t)
	return r
}

func onEachVF(t *testing.T, test func(t *testing.T, vf string)) {
	t.Run("xdp", func(t *testing.T) { test(t, xdpVF) })
	if withDPDK {
		t.Run("dpdk", func(t *testing.T) { test(t, afPacketVF) })
	}
}

// A mover is a running copy of the program of that name.
type mover struct {
	*process
	name string
	addr netip.Addr
}

func (r *switchRig) moverCommand(name string, env ...string) *exec.Cmd {
	return r.app(append([]string{"DUET_LINK=shared:dedicated", "DUET_NAME=" + name}, env...), "mover")
}

func (r *switchRig) startMover(t *testing.T, name string, env ...string) *mover {
	t.Helper()
	return r.launchMover(t, r.moverCommand(name, env...))
}

func (r *switchRig) launchMover(t *testing.T, cmd *exec.Cmd) *mover {
	t.Helper()
	p := r.launch(t, cmd)
	app := appStatus(r.status(t), p)
	return &mover{p, app.Name, app.Addr}
}

func (m *mover) echoAddr() netip.AddrPort { return netip.AddrPortFrom(m.addr, moverEcho) }

func (r *switchRig) move(t *testing.T, m *mover, mode string) {
	t.Helper()
	require.Contains(t, r.runDuet(t, "switch", m.name, mode), m.name+" is now "+mode+"; it paused for ")
	r.requireMode(t, m, mode)
}

// refusedSwitch returns the one line with which `duet switch` fails.
func (r *switchRig) refusedSwitch(t *testing.T, name, mode string) string {
	t.Helper()
	output, err := r.server.Namespace.Run(r.duet("switch", name, mode))
	require.Error(t, err, output)
	require.Equal(t, 1, strings.Count(output, "\n"), output)
	return output
}

func (r *switchRig) requireMode(t *testing.T, m *mover, mode string) {
	t.Helper()
	require.Equal(t, mode, appStatus(r.status(t), m.process).Mode)
}

func (r *switchRig) awaitMode(t *testing.T, m *mover, mode string) {
	t.Helper()
	r.awaitStatus(t, m.name+" to be "+mode, func(s operator.Status) bool { return appStatus(s, m.process).Mode == mode })
}

// awaitAttached waits for programs to return to a new keeper.
func (r *switchRig) awaitAttached(t *testing.T, movers ...*mover) {
	t.Helper()
	for _, m := range movers {
		r.keeper.awaitLog(t, fmt.Sprintf("attached name=%s pid=%d", m.name, m.cmd.Process.Pid))
	}
}

// awaitFreeVF waits until the lease has ended and the device has no XDP program.
func (r *switchRig) awaitFreeVF(t *testing.T) {
	t.Helper()
	r.awaitStatus(t, "a free direct link", func(s operator.Status) bool {
		attrs, err := r.vfPort.Server.Attrs()
		return s.Netd.VFs[0].Holder == "" && (err != nil || attrs.Xdp == nil || !attrs.Xdp.Attached)
	})
}

// ask returns the body of a mover's answer.
func (r *switchRig) ask(t *testing.T, m *mover, path string) string {
	t.Helper()
	c := r.dial(t, "tcp", netip.AddrPortFrom(m.addr, 80))
	_, err := fmt.Fprintf(c, "GET %s HTTP/1.1\r\nHost: mover\r\n\r\n", path)
	require.NoError(t, err)
	response, err := http.ReadResponse(bufio.NewReader(c), nil)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return string(body)
}

// startWrk loads a mover until stop, which checks that wrk saw no error.
func (r *switchRig) startWrk(t *testing.T, m *mover, connections int) (stop func() string) {
	t.Helper()
	testenv.NeedPrograms(t, "wrk")
	wrk := spawn(t, r.client.Namespace, exec.Command("wrk", "-t1", fmt.Sprint("-c", connections), "-d30m", "--timeout=60s", "http://"+m.addr.String()+"/"))
	return func() string {
		t.Helper()
		wrk.stopWith(t, syscall.SIGINT)
		report := wrk.stdout.String()
		require.Regexp(t, `[1-9]\d* requests in`, report)
		require.NotContains(t, report, "Socket errors")
		require.NotContains(t, report, "Non-2xx")
		return report
	}
}

// A checkedStream has random bytes echoed without a break, and compares every one.
type checkedStream struct {
	echoed atomic.Int64
	ended  chan struct{}
	err    error // set before ended is closed
}

// startStream fails the test if the stream breaks before the test ends.
func (r *switchRig) startStream(t *testing.T, to netip.AddrPort) *checkedStream {
	t.Helper()
	const chunkBytes, chunksInFlight = 64 << 10, 3
	c, s := r.dial(t, "tcp", to), &checkedStream{ended: make(chan struct{})}
	sent := make(chan []byte, chunksInFlight-1)
	go func() {
		defer close(sent)
		for random := rand.NewChaCha8([32]byte{2}); t.Context().Err() == nil; {
			chunk := make([]byte, chunkBytes)
			_, _ = random.Read(chunk)
			select {
			case sent <- chunk:
				_, _ = moving{c}.Write(chunk) // the reader fails too
			case <-s.ended:
				return
			}
		}
	}()
	go func() {
		defer close(s.ended)
		got := make([]byte, chunkBytes)
		for chunk := range sent {
			_, s.err = io.ReadFull(moving{c}, got)
			if s.err == nil && !bytes.Equal(got, chunk) {
				s.err = errors.New("wrong bytes")
			}
			if s.err != nil {
				return
			}
			s.echoed.Add(chunkBytes)
		}
	}()
	t.Cleanup(func() {
		_ = c.Close()
		if <-s.ended; !errors.Is(s.err, net.ErrClosed) {
			assert.NoError(t, s.err, "the stream, after %d bytes", s.echoed.Load())
		}
	})
	s.requireFlowing(t)
	return s
}

// requireFlowing waits for more bytes than can have been on their way.
func (s *checkedStream) requireFlowing(t *testing.T) {
	t.Helper()
	for goal := s.echoed.Load() + mib/2; s.echoed.Load() < goal; {
		select {
		case <-s.ended:
			require.FailNow(t, "the stream broke", "%v", s.err)
		case <-time.After(time.Millisecond):
		}
	}
}

// requireCarries checks whether a stream's bytes leave Duet through a port of the bridge.
func (s *checkedStream) requireCarries(t *testing.T, port testnet.Device, wanted bool) {
	t.Helper()
	s.requireFlowing(t)
	before := linkOf(t, port).Attrs().Statistics.RxBytes
	s.requireFlowing(t)
	carried := linkOf(t, port).Attrs().Statistics.RxBytes - before
	require.Equal(t, wanted, carried > mib/8, "%s carried %d bytes", port.Name, carried)
}

func medianDuration(values []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(values))[len(values)/2].Round(time.Microsecond)
}
