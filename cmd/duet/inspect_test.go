package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/operations/inspect"
	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/libos"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/ring"
	"github.com/duet/duet/vif/netd/operator"
)

const serverPrefix, clientPrefix = "198.18.0.2/24", "198.18.0.1/24"

// openPair opens the stacks "server" and "client" on a ring, in a folder of the test's own.
func openPair(t *testing.T, serverAddr, clientAddr string) (server, client *libos.Stack) {
	_, remove := testenv.OwnDir()
	t.Cleanup(remove)
	near, far := ring.Pair(1500, 1)
	return openStack(t, "server", near, serverAddr), openStack(t, "client", far, clientAddr)
}

func openStack(t *testing.T, name string, link nic.Link, addr string) *libos.Stack {
	st, err := libos.New(libos.Config{Name: name, Link: "kernel", Device: link, Addr: addr})
	require.NoError(t, err)
	t.Cleanup(func() { _ = st.Shutdown(t.Context()) })
	return st
}

func operate(ctx context.Context, out io.Writer, args ...string) error {
	root := newRoot()
	root.SetArgs(args)
	root.SetOut(out)
	root.SetErr(io.Discard)
	return root.ExecuteContext(ctx)
}

func outputOf(t *testing.T, args ...string) string {
	t.Helper()
	var out strings.Builder
	require.NoError(t, operate(t.Context(), &out, args...))
	return out.String()
}

type object map[string]json.RawMessage

func decoded[T object | []object](t *testing.T, text []byte) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal(text, &value), "%s", text)
	return value
}

// assertKeys spells names out, since scripts rely on them.
func assertKeys(t *testing.T, o object, want string) {
	t.Helper()
	assert.Subset(t, slices.Collect(maps.Keys(o)), strings.Fields(want))
}

func TestSSAndStatusNeedNoNetd(t *testing.T) {
	server, client := openPair(t, serverPrefix, clientPrefix)
	assert.JSONEq(t, `{"sockets":[]}`, outputOf(t, "ss", "server", "--json"))
	ln, err := server.Listen("tcp", "198.18.0.2:80")
	require.NoError(t, err)
	c, err := client.DialContext(t.Context(), "tcp", "198.18.0.2:80")
	require.NoError(t, err)
	_, err = ln.Accept()
	require.NoError(t, err)

	assert.Regexp(t, fmt.Sprintf(`^PROTO .*\ntcp +LISTEN +0 +\d+ +198.18.0.2:80 +\*\ntcp +ESTABLISHED +0 +0 +198.18.0.2:80 +%s +\S+ +\d+ +\d+\n$`, c.LocalAddr()),
		outputOf(t, "ss", "server"))
	conn := decoded[[]object](t, decoded[object](t, []byte(outputOf(t, "ss", "server", "--json")))["sockets"])[1]
	assertKeys(t, conn, "proto state local remote recv_queue send_queue")
	assertKeys(t, decoded[object](t, conn["tcp"]), "rtt_us rtt_variance_us mss cwnd peer_window retransmits")

	assert.Regexp(t, fmt.Sprintf(`(?m)^server +%d +%d +198.18.0.2 +direct +tcp/80$`, os.Getpid(), os.Geteuid()), outputOf(t, "status", "--interval=0"))
	status := decoded[object](t, []byte(outputOf(t, "status", "--json", "--interval=1ms")))
	assert.JSONEq(t, "null", string(status["netd"]))
	apps := decoded[[]object](t, status["apps"])
	require.Len(t, apps, 2)
	assertKeys(t, apps[1], "name addr addrs mode pid uid dedicated auto ports ephemeral drops")
	stack, traffic := decoded[object](t, apps[1]["stack"]), "received_frames received_bytes sent_frames sent_bytes retransmits drops"
	assertKeys(t, stack, "id link addrs loops uptime_seconds connections time_wait buffer_bytes timeouts "+traffic)
	assertKeys(t, decoded[object](t, stack["rates"]), traffic)
}

func TestCaptureStreamsBothDirectionsAsTheyCome(t *testing.T) {
	for serverAddr, clientAddr := range map[string]string{serverPrefix: clientPrefix, "2001:2::2/64": "2001:2::1/64"} {
		server, client := openPair(t, serverAddr, clientAddr)
		host, _, _ := strings.Cut(serverAddr, "/")
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		pipe, out := io.Pipe()
		go func() { out.CloseWithError(operate(ctx, out, "capture", "server", "--port=53", "--host", host, "-c2")) }()
		reader, err := pcapgo.NewNgReader(pipe, pcapgo.DefaultNgReaderOptions)
		require.NoError(t, err)
		expect := func(face int, text string) {
			data, info, err := reader.ReadPacketData()
			require.NoError(t, err)
			assert.Equal(t, face, info.InterfaceIndex)
			assert.Equal(t, text, string(gopacket.NewPacket(data, layers.LinkTypeEthernet, gopacket.Default).TransportLayer().LayerPayload()))
		}

		socket, err := server.ListenPacket("udp", ":53")
		require.NoError(t, err)
		require.Eventually(t, func() bool { // duplicate address detection may take a while
			return slices.Contains(server.Addrs(), netip.MustParsePrefix(serverAddr)) && slices.Contains(client.Addrs(), netip.MustParsePrefix(clientAddr))
		}, 30*time.Second, time.Millisecond)
		for _, port := range []uint16{54, 53} {
			c, err := client.DialContext(ctx, "udp", netip.AddrPortFrom(netip.MustParseAddr(host), port).String())
			require.NoError(t, err)
			_, err = fmt.Fprint(c, "to ", port)
			require.NoError(t, err)
		}
		expect(inbound, "to 53")
		_, from, err := socket.ReadFrom(nil)
		require.NoError(t, err)
		_, err = socket.WriteTo([]byte("answer"), from)
		require.NoError(t, err)
		expect(outbound, "answer")
		_, _, err = reader.ReadPacketData()
		assert.ErrorIs(t, err, io.EOF)
	}
}

func TestACaptureOfNothingEndsWithItsReader(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("other systems report a hang-up only to those who ask for events")
	}
	openPair(t, serverPrefix, clientPrefix)
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	defer writer.Close()
	go func() {
		_, _ = reader.Read(make([]byte, 1))
		_ = reader.Close()
	}()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	require.NoError(t, operate(ctx, writer, "capture", "server", "--port=1"))
	assert.NoError(t, ctx.Err())
}

func TestDoctorTakesALinkForItsDevice(t *testing.T) {
	for arg, want := range map[string]string{
		"xdp:eth1": "eth1", " TAP: t": "t", "pci:0000:01:00.0": "0000:01:00.0", "0000:01:00.0": "0000:01:00.0",
		"dpdk:01:00.0,mtu=9000": "01:00.0", "PCI:01:00.0?ns=2": "01:00.0", "xdp": "xdp", "xdp:": "xdp:", "pci:": "pci:",
	} {
		assert.Equal(t, want, deviceOf(arg))
	}
}

func TestBadInspectionsNameTheirCure(t *testing.T) {
	openPair(t, serverPrefix, clientPrefix)
	openStack(t, "plain", nil, "")
	old := filepath.Join(t.TempDir(), "old")
	require.NoError(t, os.WriteFile(old, []byte("kept"), 0o600))
	for args, want := range map[string]string{
		"ss": "takes 1", "ss absent": "duet status", fmt.Sprint("ss ", os.Getpid()): "fits 3 stacks", "ss plain": "DUET_LINK=kernel",
		"capture plain -w " + old: "DUET_LINK=kernel", "capture server -w " + old + "/x": "--write", "capture server --host=": "--host",
		"capture server --host=x": "--host", "capture server --port=0": "--port", "capture server --port=65536": "--port",
		"capture server -c-1": "--count", "capture server -s1": "--snap-length", "status --interval=-1s": "--interval",
		"completion tcsh": "duet completion --help", "doctor a b": "takes 1 argument, not 2",
	} {
		var out bytes.Buffer
		assert.Regexp(t, "^[^\n]*"+want, operate(t.Context(), &out, strings.Fields(args)...), args)
		assert.Empty(t, out.String(), args)
	}
	kept, err := os.ReadFile(old)
	require.NoError(t, err)
	assert.Equal(t, "kept", string(kept))
}

func TestEachStackIsListedOnce(t *testing.T) {
	addr := netip.MustParsePrefix("198.18.0.2/24")
	tenant := operator.AppStatus{Name: "web", Addr: addr.Addr(), Mode: "shared", PID: 7}
	stack := func(id string, uid int, link string) sample {
		return sample{Target: inspect.Target{ID: id, PID: 7, UID: uid}, report: inspect.Report{Name: "web", Link: link, Mode: "own", Addrs: []netip.Prefix{addr}}}
	}
	var got []string
	for _, p := range mergePrograms([]operator.AppStatus{tenant, tenant}, []sample{
		stack("tap", 0, "tap:t"), stack("stranger", 1, "shared"), stack("a", 0, "shared"), stack("b", 0, "shared"), {err: inspect.ErrGone},
	}) {
		got = append(got, p.Stack.ID+" "+p.Mode)
	}
	assert.Equal(t, []string{"a shared", "b shared", "tap own", "stranger own"}, got)
}

func TestRatesGoByTheProgramsClock(t *testing.T) {
	first := inspect.Report{Uptime: time.Second, Stats: inspect.Stats{SentBytes: 10, Drops: map[string]uint64{"a": 1}}}
	second := inspect.Report{Uptime: 3 * time.Second, Stats: inspect.Stats{SentBytes: 15, Drops: map[string]uint64{"a": 3, "b": 4}}}
	assert.Equal(t, &rates{SentBytes: 2.5, Drops: 3}, ratesBetween(first, second))
	assert.Nil(t, ratesBetween(first, first))
}

func TestNetdMetrics(t *testing.T) {
	c := new(netdCollector)
	assert.Zero(t, testutil.ToFloat64(c))
	app := operator.AppStatus{Name: "web", PID: 7, Mode: "shared", Drops: map[string]uint64{"drop_ring_full": 2}}
	c.ready(func() operator.Status {
		return operator.Status{Netd: operator.ServerStatus{Counters: map[string]uint64{"sent": 9, "drop_ring_full": 5}}, Apps: []operator.AppStatus{app, app}}
	})
	problems, err := testutil.CollectAndLint(c)
	require.NoError(t, err)
	assert.Empty(t, problems)
	assert.NoError(t, testutil.CollectAndCompare(c, strings.NewReader(`
# HELP duet_netd_dropped_frames_total Frames that the server dropped.
# TYPE duet_netd_dropped_frames_total counter
duet_netd_dropped_frames_total{reason="ring_full"} 5
# HELP duet_netd_program_dropped_frames_total Frames from or for a program that the server dropped.
# TYPE duet_netd_program_dropped_frames_total counter
duet_netd_program_dropped_frames_total{name="web",pid="7",reason="ring_full"} 4
`), "duet_netd_dropped_frames_total", "duet_netd_program_dropped_frames_total"))
}
