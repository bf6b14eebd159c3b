//go:build linux

package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
)

// caddyfile takes the configuration's number. It asks for no certificate, and touches no trust store.
const caddyfile = `{
	admin unix/admin.sock
	auto_https off
	skip_install_trust
	ocsp_stapling off
	persist_config off
}

(routes) {
	root www
	respond /configuration "%d"
	reverse_proxy /proxied 198.18.0.1:8080
	file_server
}

:80 {
	import routes
}

:443 {
	tls site.pem site.key
	import routes
}
`

// largePage has no two lines alike, so that a byte out of place shows.
var largePage = func() string {
	var page strings.Builder
	for i := 0; page.Len() < largeMessage; i++ {
		fmt.Fprintln(&page, "line", i)
	}
	return page.String()
}()

// A caddy serves greeting at /, and largePage both from a file and from an upstream beside the client.
type caddy struct {
	*process
	host, client host
	dir          string
}

func startCaddy(t *testing.T, h, client host) *caddy {
	t.Helper()
	upstream := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, largePage) })}
	listener := testrig.In(t, client.ns, func() (net.Listener, error) { return net.Listen("tcp", client.at(8080)) })
	go func() { _ = upstream.Serve(listener) }()
	t.Cleanup(func() { _ = upstream.Close() })

	c := &caddy{host: h, client: client}
	c.launch(t)
	return c
}

// launch starts another process, in a folder of its own.
func (c *caddy) launch(t *testing.T) {
	t.Helper()
	c.dir = webDir(t, map[string]string{"index.html": greeting, "file": largePage})
	c.configure(t, 0)
	c.process = c.host.start(t, c.dir, "serving initial configuration", "caddy", "run")
}

func (c *caddy) configure(t *testing.T, number int) {
	t.Helper()
	putWebFile(t, filepath.Join(c.dir, "Caddyfile"), fmt.Sprintf(caddyfile, number))
}

func (c *caddy) url(path string) string { return "http://" + c.host.at(80) + path }

// fetchOverHTTP3 returns the bytes of the bodies.
func (c *caddy) fetchOverHTTP3(t *testing.T, path string) int {
	t.Helper()
	return len(largePage) * c.client.runLoad(t, c.dir, "http3", "--url", "https://"+c.host.at(443)+path, "--file=www/file")
}

// A pageLoad fetches and compares pages, on connections that it keeps and on new ones.
type pageLoad struct {
	fetched atomic.Int64
	// unanswered counts connections that the server accepted and then closed in good order.
	// When net/http shuts down, it does that to one whose first request it has not yet read.
	unanswered atomic.Int64
	stop       func()
}

// startLoad fails the test on a wrong byte, a reset, a refusal or a stall.
func (c *caddy) startLoad(t *testing.T) *pageLoad {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	l := &pageLoad{stop: func() { cancel(); clients.Wait() }}
	t.Cleanup(l.stop)
	for i := range 8 {
		url := c.url([]string{"/file", "/proxied"}[i%2])
		client := &http.Client{Timeout: patience, Transport: &http.Transport{
			DisableKeepAlives: i >= 4,
			DialContext:       func(_ context.Context, _, address string) (net.Conn, error) { return c.client.dial(address) },
		}}
		clients.Go(func() {
			defer client.CloseIdleConnections()
			for ctx.Err() == nil && assert.NoError(t, l.fetch(client, url)) {
			}
		})
	}
	l.await(t)
	return l
}

func (l *pageLoad) fetch(client *http.Client, url string) error {
	response, err := client.Get(url)
	if errors.Is(err, io.EOF) {
		l.unanswered.Add(1)
		return nil
	}
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && string(body) != largePage {
		return fmt.Errorf("%s: status %s, and a wrong body of %d bytes", url, response.Status, len(body))
	}
	l.fetched.Add(1)
	return err
}

// await returns once more pages have come than can have been on their way.
func (l *pageLoad) await(t *testing.T) {
	t.Helper()
	wanted := l.fetched.Load() + 30
	require.Eventually(t, func() bool { return t.Failed() || l.fetched.Load() >= wanted }, patience, pollStep, "no pages come")
	require.False(t, t.Failed())
}

// finish returns the bytes of the bodies.
func (l *pageLoad) finish(t *testing.T) int {
	t.Helper()
	l.stop()
	t.Logf("%d pages fetched; %d connections closed unanswered", l.fetched.Load(), l.unanswered.Load())
	return int(l.fetched.Load()) * len(largePage)
}

func onEachCaddy(t *testing.T, test func(*testing.T, *caddy)) {
	needLargePrograms(t)
	onEachSite(t, 1, func(t *testing.T, s site) { test(t, startCaddy(t, s.hosts[0], s.client)) })
}

func TestUnmodifiedCaddyServesAndProxies(t *testing.T) {
	onEachCaddy(t, func(t *testing.T, c *caddy) {
		served := 0
		for _, path := range []string{"/file", "/proxied"} {
			assert.True(t, curl(t, c.client.ns, c.url(path)) == largePage, "%s without TLS", path)
			for _, version := range []string{"1.1", "2"} {
				assert.True(t, curlWeb(t, c.client.ns, c.dir, version, path) == largePage+" 200 "+version, "%s over TLS and HTTP/%s", path, version)
			}
			served += 3*len(largePage) + c.fetchOverHTTP3(t, path)
		}
		assert.Equal(t, largePage[1000:100_000], curl(t, c.client.ns, "--range", "1000-99999", c.url("/file")))
		c.host.requireCarried(t, c.process, 4*len(largePage), served)
		c.stopWith(t, syscall.SIGTERM)
	})
}

// For each reload Caddy opens its ports a second time, with SO_REUSEPORT, and then closes the old listeners.
func TestUnmodifiedCaddyReloadsUnderLoad(t *testing.T) {
	const reloads = 10
	onEachCaddy(t, func(t *testing.T, c *caddy) {
		if c.host.mode == "" { // By default Linux resets the connections that wait on the old listener.
			runTool(t, c.host.ns, "sysctl", "net.ipv4.tcp_migrate_req=1")
		}
		load := c.startLoad(t)
		for number := 1; number <= reloads; number++ {
			c.configure(t, number)
			// The command inherits the server's environment, as it does under systemd, and must not want the link.
			output, err := c.host.ns.Run(c.host.command(c.dir, "caddy", "reload"))
			require.NoError(t, err, output)
			load.await(t)
			require.Equal(t, fmt.Sprint(number), curl(t, c.client.ns, c.url("/configuration")))
		}
		c.host.requireCarried(t, c.process, len(largePage), load.finish(t)+c.fetchOverHTTP3(t, "/file"))
	})
}

func startCaddyOnNetd(t *testing.T, env ...string) (*networkServer, *caddy) {
	t.Helper()
	n := newRig(t, xdpLink, testnet.VethOptions{}).startNetd(t)
	h := sharedHost(n)
	h.env = append(h.env, env...)
	return n, startCaddy(t, h, clientHost(n.client))
}

// These are the scenarios of the TestShared tests, with Caddy in the place of hello.
func TestUnmodifiedCaddyOutlivesNetd(t *testing.T) {
	needLargePrograms(t)
	for name, scenario := range map[string]func(*busyServer, *testing.T){
		"forwarder is killed": func(b *busyServer, t *testing.T) { b.timeOutages(t, syscall.SIGKILL, *forwarderKills) },
		"forwarder hangs":     func(b *busyServer, t *testing.T) { b.timeOutages(t, syscall.SIGSTOP, *forwarderStops) },
		"upgrades":            (*busyServer).upgradeRepeatedly,
		"keeper is killed":    (*busyServer).killKeepers,
	} {
		t.Run(name, func(t *testing.T) {
			n, c := startCaddyOnNetd(t)
			scenario(n.keepBusy(t, c.process), t)
			c.host.requireCarried(t, c.process, len(largePage), c.fetchOverHTTP3(t, "/proxied"))
		})
	}
}

func TestUnmodifiedCaddyIsReplacedUnderLoad(t *testing.T) {
	needLargePrograms(t)
	_, c := startCaddyOnNetd(t, "DUET_TAKEOVER=1")
	load := c.startLoad(t)
	for range *replacements {
		old := c.process
		c.launch(t)
		old.stopWith(t, syscall.SIGTERM)
		load.await(t)
	}
	load.finish(t)
	c.host.requireCarried(t, c.process, len(largePage), c.fetchOverHTTP3(t, "/file"))
}

func TestUnmodifiedCaddySwitchesUnderLoad(t *testing.T) {
	needLargePrograms(t)
	r := startSwitchRig(t, xdpVF)
	h := host{ns: r.server.Namespace}
	h.addrs[0] = netip.MustParsePrefix("198.18.0.10/24")
	c := startCaddy(t, h.onDuet(r.dir, "shared", "DUET_LINK=shared:dedicated", "DUET_ADDR="+h.addrs[0].String()), clientHost(r.client))
	m := &mover{c.process, "caddy", h.addrs[0].Addr()}
	stopWrk, load := r.startWrk(t, m, 16), c.startLoad(t)
	overHTTP3 := spawn(t, c.client.ns, c.client.command(c.dir, "http3", "--clients=2", "--duration=30m", "--url=https://"+h.at(443)+"/file", "--file=www/file"))
	for i := range *switchCount {
		c.host.mode = []string{"direct", "shared"}[i%2]
		r.move(t, m, c.host.mode)
		load.await(t)
	}
	assert.True(t, overHTTP3.running(), "the client of HTTP/3")
	c.host.requireCarried(t, c.process, len(largePage), load.finish(t))
	assert.Zero(t, load.unanswered.Load())
	t.Log(stopWrk())
}
