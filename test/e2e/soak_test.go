//go:build linux

package e2e

import (
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
)

var soakTime = flag.Duration("soak", 0, "how long TestSoak runs; its figures settle only after some minutes")

// A gauge is one figure of one process, read after each round.
type gauge struct {
	name   string
	read   func() float64
	slack  float64 // beside soakDrift
	values []float64
}

// soakRound leaves the loops time to go to sleep between loads.
const soakRound = 3 * time.Second

// soakDrift is how much a figure's median may grow from the run's second third to its last.
const soakDrift = 0.1

// A soak is nginxlike on a switchable address, kv on two loops of the shared one, and hello alone on a TAP device.
type soak struct {
	*switchRig
	tap    *rig
	web    *mover
	gauges []*gauge
}

func TestSoak(t *testing.T) {
	if *soakTime == 0 {
		t.Skip("runs only with -soak 30m")
	}
	testenv.NeedPrograms(t, "wrk", "redis-benchmark", "curl")
	s, rounds := startSoak(t), 0
	for end := time.Now().Add(*soakTime); time.Now().Before(end); rounds++ {
		next := time.After(soakRound)
		s.round(t, rounds)
		<-next
		for _, g := range s.gauges {
			g.values = append(g.values, g.read())
		}
	}
	require.GreaterOrEqual(t, rounds, 3, "the run was too short")
	t.Logf("medians of each third of %d rounds:", rounds)
	slices.SortFunc(s.gauges, func(a, b *gauge) int { return strings.Compare(a.name, b.name) })
	for _, g := range s.gauges {
		third := func(i int) float64 { return slices.Sorted(slices.Values(g.values[i*rounds/3:][:rounds/3]))[rounds/6] }
		t.Logf("%-24s %7.1f %7.1f %7.1f", g.name, third(0), third(1), third(2))
		assert.LessOrEqual(t, third(2), third(1)*(1+soakDrift)+g.slack, g.name)
	}
}

func startSoak(t *testing.T) *soak {
	s := &soak{switchRig: startSwitchRig(t, xdpVF, "--metrics", "127.0.0.1:9100")}
	s.watch(t, "keeper", s.keeper.cmd.Process.Pid, s.server.Namespace, 9100)
	s.watch(t, "forwarder", s.status(t).Netd.ForwarderPID, nil, 0)

	upstream := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Connection", "close") // so that each request is a dial
	})}
	ln := testrig.In(t, s.client.Namespace, func() (net.Listener, error) { return net.Listen("tcp", ":9000") })
	go func() { _ = upstream.Serve(ln) }()
	t.Cleanup(func() { _ = upstream.Close() })

	config := filepath.Join(publicDir(t), "soak.toml")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, "[[host]]\nlisten = ':80'\nroot = '%s'\n[[host.proxy]]\npath = '/api/'\nupstreams = '%s:9000'\n",
		siteWith(t, strings.Repeat("x", 256<<10)), testnet.ClientAddr.Addr()), 0o644))
	s.web = s.launchMover(t, s.app([]string{"DUET_LINK=shared:dedicated"}, "nginxlike", "--config", config, "--metrics", "127.0.0.1:9101"))
	s.watch(t, "nginxlike", s.web.cmd.Process.Pid, s.server.Namespace, 9101)

	kv := s.launch(t, s.app([]string{"DUET_QUEUES=2"}, "kv", "--resp", ":6379", "--memcache", ":11211", "--metrics", "127.0.0.1:9102"))
	s.watch(t, "kv", kv.cmd.Process.Pid, s.server.Namespace, 9102)

	s.tap = newRig(t, tapLink, testnet.VethOptions{Queues: 2, IPv6: true})
	s.tap.env = append(s.tap.env, "DUET_DIR="+s.dir)
	hello := s.tap.start(t, "hello", "--listen", ":80", "--metrics", "127.0.0.1:9103")
	s.watch(t, "hello", hello.cmd.Process.Pid, s.tap.server.Namespace, 9103)
	return s
}

// watch reads goroutines and the heap too if the process has metrics.
func (s *soak) watch(t *testing.T, name string, pid int, ns *testnet.Namespace, metricsPort int) {
	field := func(text, label string) float64 {
		found := regexp.MustCompile(`(?m)^` + label + `\s+([\d.e+]+)`).FindStringSubmatch(text)
		require.NotNil(t, found, "%s has no %s", name, label)
		value, err := strconv.ParseFloat(found[1], 64)
		require.NoError(t, err)
		return value
	}
	add := func(what string, slack float64, read func() float64) {
		s.gauges = append(s.gauges, &gauge{name: name + " " + what, slack: slack, read: read})
	}
	proc := func(file string) string {
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
		require.NoError(t, err)
		return string(text)
	}
	// The parts of resident memory are watched apart, so that growth says where it is.
	for what, label := range map[string]string{"private MiB": "RssAnon:", "shared MiB": "RssShmem:", "file MiB": "RssFile:"} {
		add(what, 2, func() float64 { return field(proc("status"), label) / 1024 })
	}
	add("mappings", 0, func() float64 { return float64(strings.Count(proc("maps"), "\n")) })
	add("descriptors", 0, func() float64 {
		open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
		require.NoError(t, err)
		return float64(len(open))
	})
	if ns == nil {
		return
	}
	metric := func(label string) float64 {
		return field(runTool(t, ns, "curl", "-sS", fmt.Sprintf("http://127.0.0.1:%d/metrics", metricsPort)), label)
	}
	add("goroutines", 1, func() float64 { return metric("go_goroutines") })
	add("heap goal MiB", 2, func() float64 { return metric("go_memstats_next_gc_bytes") / mib })
}

// round runs every kind of load at once, and meanwhile does what operators and bad clients do.
func (s *soak) round(t *testing.T, number int) {
	var loads []*process
	wrk := func(r *rig, host netip.Addr, path string, args ...string) {
		url := "http://" + netip.AddrPortFrom(host, 80).String() + path
		loads = append(loads, spawn(t, r.client.Namespace, exec.Command("wrk", append(args, "-t1", "-d2s", "--timeout=60s", url)...)))
	}
	wrk(s.rig, s.web.addr, "/", "-c8")
	wrk(s.tap, duetIP, "/", "-c64")
	wrk(s.tap, testnet.DuetAddr6.Addr(), "/", "-c8")
	redis := spawn(t, s.client.Namespace, exec.Command("redis-benchmark", "-h", duetIP.String(), "-q", "-t", "set,get", "-r", "10000", "-d", "512", "-n", "20000", "-P", "4"))

	s.move(t, s.web, "direct")
	s.runDuet(t, "status")
	s.runDuet(t, "ss", "kv")
	victim := s.launch(t, s.app(nil, "hello", "--listen", fmt.Sprint(":", 8000+number%1000)))
	victim.kill()
	capture := spawn(t, s.server.Namespace, s.duet("capture", strconv.Itoa(s.web.cmd.Process.Pid), "--count", "100", "--write", os.DevNull))
	// Connections come by count and rounds by the clock, or TIME-WAIT's memory would follow the machine's speed.
	for range 100 {
		visit(t, s.tap, testnet.DuetAddr6.Addr(), "/", mib)
		visit(t, s.tap, duetIP, "/", mib)
		visit(t, s.rig, s.web.addr, "/api/", mib)
		visit(t, s.rig, s.web.addr, "/", 100)
	}
	s.move(t, s.web, "shared")

	require.Zero(t, redis.awaitExit(t))
	for _, load := range loads {
		require.Zero(t, load.awaitExit(t))
		require.NotRegexp(t, "Socket errors|Non-2xx", load.stdout.String(), load.cmd)
	}
	capture.kill()
	for _, p := range append(loads, redis, victim, capture) {
		p.cleared = true
	}
}

// visit makes one request on a new connection. If the answer is longer than limit, closing is a reset.
func visit(t *testing.T, r *rig, host netip.Addr, path string, limit int64) {
	c := testrig.In(t, r.client.Namespace, func() (net.Conn, error) {
		return net.DialTimeout("tcp", netip.AddrPortFrom(host, 80).String(), patience)
	})
	defer c.Close()
	require.NoError(t, c.SetDeadline(time.Now().Add(patience)))
	_, err := fmt.Fprintf(c, "GET %s HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n", path)
	require.NoError(t, err)
	answer, err := io.ReadAll(io.LimitReader(c, limit))
	require.NoError(t, err)
	require.Contains(t, string(answer), " 200 ")
}
