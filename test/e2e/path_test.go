//go:build linux

package e2e

import (
	"bufio"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testkit/testnet/testrig"
)

// An emulatedPath has a Linux client at one end, and servers at the other.
type emulatedPath struct {
	client   *pathHost
	servers  []*pathHost
	up, down *pathDirection
}

// A pathServer starts something that obeys as the peer program does.
type pathServer func(testing.TB, *pathHost)

func newPath(tb testing.TB, shape pathShape, upSeed, downSeed uint64, servers ...pathServer) *emulatedPath {
	tb.Helper()
	p := &emulatedPath{client: newPathHost(tb, 10)}
	require.NoError(tb, p.client.AddAddr(p.client.addr))
	for i, start := range servers {
		p.servers = append(p.servers, newPathHost(tb, byte(11+i)))
		start(tb, p.servers[i])
		require.NoError(tb, p.servers[i].AwaitCarrier())
	}
	require.NoError(tb, p.client.AwaitCarrier())
	p.up = connectDirection(tb, shape, upSeed, []*pathHost{p.client}, p.servers)
	p.down = connectDirection(tb, shape, downSeed, p.servers, []*pathHost{p.client})
	return p
}

func duetServer(tb testing.TB, h *pathHost) {
	var said transcript
	cmd := command([]string{"DUET_LINK=xdp:" + h.Name, "DUET_ADDR=" + h.addr.String(), "DUET_DIR=" + tb.TempDir()}, "peer")
	cmd.Stderr = &said
	testrig.Start(tb, h.Namespace, cmd)
	require.EventuallyWithT(tb, func(c *assert.CollectT) { assert.Contains(c, said.String(), "ready address=") }, patience, pollStep)
}

// linuxServer sends or takes zeros without end, which is all that a measurement needs.
func linuxServer(tb testing.TB, h *pathHost) {
	require.NoError(tb, h.AddAddr(h.addr))
	ln := testrig.In(tb, h.Namespace, func() (net.Listener, error) {
		config := net.ListenConfig{Control: useCubic}
		config.SetMultipathTCP(false)
		return config.Listen(tb.Context(), "tcp4", h.service().String())
	})
	tb.Cleanup(func() { _ = ln.Close() })
	go func() {
		c, err := ln.Accept()
		if err != nil {
			return
		}
		defer c.Close()
		if line, _ := bufio.NewReader(c).ReadString('\n'); line == "sum\n" {
			_, _ = io.Copy(io.Discard, c)
		} else {
			writeZeros(c)
		}
	}()
}

func writeZeros(c net.Conn) {
	for zeros, err := make([]byte, copyBytes), error(nil); err == nil; {
		_, err = c.Write(zeros)
	}
}

func useCubic(_, _ string, raw syscall.RawConn) (err error) {
	_ = raw.Control(func(fd uintptr) { err = unix.SetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION, "cubic") })
	return err
}

func (h *pathHost) service() netip.AddrPort {
	return netip.AddrPortFrom(h.addr.Addr(), peerAddr.Port())
}

func (p *emulatedPath) dial(tb testing.TB, server int) *net.TCPConn {
	tb.Helper()
	c := testrig.In(tb, p.client.Namespace, func() (net.Conn, error) {
		return (&net.Dialer{Timeout: patience, Control: useCubic}).Dial("tcp4", p.servers[server].service().String())
	}).(*net.TCPConn)
	require.NoError(tb, c.SetLinger(0))
	tb.Cleanup(func() { _ = c.Close() })
	return c
}

// The bits of tcpi_options.
const tcpInfoSACK, tcpInfoECN = 2, 8

func TestPathWithLossAndReordering(t *testing.T) {
	t.Parallel()
	shape := pathShape{rtt: 6 * time.Millisecond, queue: 20 * time.Millisecond, megabits: 50, loss: 0.02, late: 0.05, lateBy: 5 * time.Millisecond}
	p := newPath(t, shape, 1, 2, duetServer)
	up, down := p.dial(t, 0), p.dial(t, 0)
	t.Log("to Duet:  ", upload(t, up, mib))
	t.Log("from Duet:", download(t, down, mib))
	assert.NotZero(t, tcpInfo(t, up).Options&tcpInfoSACK)
	assert.Positive(t, tcpInfo(t, up).Total_retrans)
	assert.Positive(t, tcpInfo(t, down).Rcv_ooopack)
}

func TestPathThatMarksCongestion(t *testing.T) {
	t.Parallel()
	p := newPath(t, pathShape{rtt: 2 * time.Millisecond, queue: time.Second, megabits: 50, marks: 0.05}, 1, 2, duetServer)
	for name, value := range map[string]string{"tcp_ecn": "1", "tcp_ecn_fallback": "0"} { // a second SYN must ask too
		require.NoError(t, p.client.Namespace.Do(func() error { return os.WriteFile("/proc/sys/net/ipv4/"+name, []byte(value), 0) }))
	}
	up, down := p.dial(t, 0), p.dial(t, 0)
	assert.NotZero(t, tcpInfo(t, up).Options&tcpInfoECN)
	upload(t, up, mib)
	assert.Positive(t, tcpInfo(t, up).Delivered_ce, "Duet echoed the marks")
	download(t, down, mib)
	assert.Positive(t, p.down.cwr.Load(), "Duet slowed down for them")
}

func TestPathThatSwallowsLargePackets(t *testing.T) {
	t.Parallel()
	p := newPath(t, pathShape{rtt: 2 * time.Millisecond, queue: time.Second, megabits: 50, mtu: 1280}, 1, 2, duetServer)
	t.Log(download(t, p.dial(t, 0), mib))
}
