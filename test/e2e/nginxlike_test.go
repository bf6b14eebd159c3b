//go:build linux

package e2e

import (
	"bufio"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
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
	"github.com/duet/duet/internal/testkit/testnet/testrig"
)

const webHost = `
[[host]]
listen = ":80"
listen_tls = ":443"
certificate = "site.pem"
key = "site.key"
root = "www"
`

// webProxy follows webHost. However slow the machine, the upstream is reached in time.
func webProxy(path, upstream string) string {
	return fmt.Sprintf("[[host.proxy]]\npath = %q\nupstreams = %q\n[limits]\nconnect_timeout = '5m'\n", path, upstream)
}

// curlWeb returns the body, the status and the version, from the site in dir over TLS.
func curlWeb(t *testing.T, client *testnet.Namespace, dir, version, path string, args ...string) string {
	return runTool(t, client, "curl", append(args, "-sS", "--noproxy", "*", "--http"+version, "--cacert", filepath.Join(dir, "site.pem"),
		"--resolve", "site.test:443:"+duetIP.String(), "-w", " %{http_code} %{http_version}", "https://site.test"+path)...)
}

func putWebFile(t *testing.T, path, content string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o644))
}

// webDir returns a directory with files in www, and a certificate for site.test and for an upstream beside the client.
func webDir(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, content := range files {
		putWebFile(t, filepath.Join(dir, "www", name), content)
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "site.test"}, DNSNames: []string{"site.test"}, IPAddresses: []net.IP{testnet.ClientAddr.Addr().AsSlice()},
		NotBefore: time.Now().Add(-24 * time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)
	secret, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)
	putWebFile(t, filepath.Join(dir, "site.pem"), string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})))
	putWebFile(t, filepath.Join(dir, "site.key"), string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: secret})))
	return dir
}

func webConfig(t *testing.T, dir, text string) (path string) {
	path = filepath.Join(dir, "site.toml")
	putWebFile(t, path, text)
	return path
}

// webNamespace has a loopback whose every port is free.
func webNamespace(t *testing.T) *testnet.Namespace {
	ns := testrig.Namespace(t)
	require.NoError(t, ns.Device("lo").SetUp(true))
	return ns
}

func startWeb(t *testing.T, ns *testnet.Namespace, link, config string) *process {
	p := spawn(t, ns, command([]string{"DUET_LINK=" + link, "DUET_DIR=" + t.TempDir()}, "nginxlike", "--config", config))
	p.awaitReady(t)
	return p
}

func (r *rig) startWeb(t *testing.T, args ...string) *process {
	r.env = append(r.env, "DUET_DIR="+t.TempDir())
	return r.start(t, "nginxlike", args...)
}

// reloadWeb returns once the server has said the outcome.
func reloadWeb(t *testing.T, server *process, outcome string) {
	before := strings.Count(server.stderr.String(), outcome)
	require.NoError(t, server.cmd.Process.Signal(syscall.SIGHUP))
	require.Eventually(t, func() bool { return strings.Count(server.stderr.String(), outcome) > before }, patience, pollStep)
}

func awaitPort(t *testing.T, ns *testnet.Namespace, address string) {
	require.Eventually(t, func() bool {
		return ns.Do(func() error {
			c, err := net.Dial("tcp", address)
			if err == nil {
				_ = c.Close()
			}
			return err
		}) == nil
	}, patience, pollStep)
}

// askOn makes a request on a connection that stays open.
func askOn(c net.Conn, path string) (status int, body string, err error) {
	if _, err := io.WriteString(c, "GET "+path+" HTTP/1.1\r\nHost: site.test\r\n\r\n"); err != nil {
		return 0, "", err
	}
	response, err := http.ReadResponse(bufio.NewReader(c), nil)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	return response.StatusCode, string(content), err
}

func pageOn(t *testing.T, c net.Conn, path string) string {
	t.Helper()
	_, body, err := askOn(c, path)
	require.NoError(t, err)
	return body
}

func TestNginxlikeWithCurlAndH2load(t *testing.T) {
	testenv.NeedPrograms(t, "curl", "h2load")
	page := strings.Repeat("a page of text\n", 1000)
	dir := webDir(t, map[string]string{"index.html": page})
	upstreamAddress := net.JoinHostPort(testnet.ClientAddr.Addr().String(), "9000")
	config := webConfig(t, dir, webHost+webProxy("/echo", upstreamAddress))

	onEachLink(t, func(t *testing.T, l link) {
		r := newRig(t, l, testnet.VethOptions{})
		server, client := r.startWeb(t, "--config", config), r.client.Namespace
		upstream := &httptest.Server{
			Listener: testrig.In(t, client, func() (net.Listener, error) { return net.Listen("tcp", upstreamAddress) }),
			Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				content, _ := io.ReadAll(r.Body)
				peer, _, _ := net.SplitHostPort(r.RemoteAddr)
				_, _ = fmt.Fprintf(w, "%d bytes from %s through %s", len(content), r.Header.Get("X-Forwarded-For"), peer)
			})},
		}
		upstream.Start()
		defer upstream.Close()

		for _, version := range []string{"1.1", "2"} {
			curl := func(path string, args ...string) string { return curlWeb(t, client, dir, version, path, args...) }
			assert.Equal(t, page+" 200 "+version, curl("/"))
			assert.Equal(t, page+" 200 "+version, curl("/", "--compressed"))
			assert.Equal(t, "page 206 "+version, curl("/", "-r", "2-5"))
			assert.Equal(t, fmt.Sprintf("%d bytes from %s through %s 200 %s", len(page), testnet.ClientAddr.Addr(), duetIP, version),
				curl("/echo", "--data-binary", "@"+filepath.Join(dir, "www", "index.html")))
		}
		for protocol, option := range map[string]string{"h2": "-m8", "http/1.1": "--h1"} {
			report := runTool(t, client, "h2load", "-n400", "-c4", option, "https://"+duetIP.String()+"/", "https://"+duetIP.String()+"/echo")
			assert.Contains(t, report, "Application protocol: "+protocol)
			assert.Contains(t, report, "400 2xx")
			assert.Contains(t, report, "400 succeeded")
		}
		server.stopWith(t, syscall.SIGTERM)
	})
}

func TestNginxlikeReloadsUnderLoad(t *testing.T) {
	ns, dir := webNamespace(t), webDir(t, map[string]string{"old/index.html": "old", "new/index.html": "new"})
	serving := func(root, listen string) string {
		return fmt.Sprintf("access_log = 'log'\nlimits.idle_timeout = '1h'\n[[host]]\nroot = 'www/%s'\nlisten = [%s]\n", root, listen)
	}
	server := startWeb(t, ns, "local", webConfig(t, dir, serving("old", "':80', ':81'")))
	reload := func(text, outcome string) {
		webConfig(t, dir, text)
		reloadWeb(t, server, outcome)
	}
	dial := func(port string) net.Conn {
		c := testrig.In(t, ns, func() (net.Conn, error) { return net.Dial("tcp", "127.0.0.1:"+port) })
		t.Cleanup(func() { _ = c.Close() })
		require.NoError(t, c.SetDeadline(time.Now().Add(5*patience)))
		return c
	}
	var (
		clients  sync.WaitGroup
		done     atomic.Bool
		answered atomic.Int64
	)
	stopClients := func() { done.Store(true); clients.Wait() }
	defer stopClients()
	for range 4 {
		c := dial("80")
		clients.Go(func() {
			for !done.Load() {
				if _, body, err := askOn(c, "/"); !assert.NoError(t, err) || !assert.Contains(t, []string{"old", "new"}, body) {
					return
				}
				answered.Add(1)
			}
		})
	}
	stranded := dial("81")
	assert.Equal(t, "old", pageOn(t, stranded, "/"))
	for range 10 {
		reload(serving("new", "':80', ':82'"), "reloaded")
	}
	assert.Equal(t, "new", pageOn(t, dial("82"), "/"))
	assert.Equal(t, "old", pageOn(t, stranded, "/"))
	assert.ErrorIs(t, ns.Do(func() error { _, err := net.Dial("tcp", "127.0.0.1:81"); return err }), syscall.ECONNREFUSED)

	require.NoError(t, os.Rename(filepath.Join(dir, "log"), filepath.Join(dir, "log.1")))
	reload(serving("old", "':80'")+"lisen = 1", "site.toml:6: unknown key")
	assert.Equal(t, "new", pageOn(t, dial("82"), "/?rotated"))
	stopClients()
	server.stopWith(t, syscall.SIGTERM)

	before, err := os.ReadFile(filepath.Join(dir, "log.1"))
	require.NoError(t, err)
	after, err := os.ReadFile(filepath.Join(dir, "log"))
	require.NoError(t, err)
	assert.Contains(t, string(after), "?rotated")
	assert.EqualValues(t, answered.Load()+4, strings.Count(string(before)+string(after), "\n"), "a line for every request")
}

func TestNginxlikeCheck(t *testing.T) {
	ns, dir := webNamespace(t), webDir(t, map[string]string{"index.html": ""})
	check := func(args ...string) (int, string) {
		p := spawn(t, ns, command([]string{"DUET_LINK=xdp:absent0", "DUET_DIR=" + t.TempDir()}, "nginxlike", append(args, "--check")...))
		return p.awaitExit(t), p.stdout.String() + p.stderr.String()
	}
	for _, good := range []string{filepath.Join(moduleRoot, "examples/nginxlike/sample/nginxlike.toml"), webConfig(t, dir, webHost)} {
		code, said := check("--config", good)
		assert.Zero(t, code, said)
	}
	for text, want := range map[string]string{
		webHost + "colour = 1":                         `site.toml:8: unknown key "colour"`,
		strings.Replace(webHost, "www", "absent", 1):   "site.toml:2: .*absent: no such file",
		strings.Replace(webHost, "e.key", "e.pem", 1):  "site.toml:2: .*private key",
		"access_log = 'absent/log'" + webHost + "\r\n": "absent/log: no such file",
	} {
		code, said := check("--config", webConfig(t, dir, text))
		assert.Equal(t, 1, code)
		assert.Regexp(t, "^nginxlike: .*"+want+".*; .*\n$", said)
	}
	_, said := check("--config", "site.toml", "--root", ".")
	assert.Contains(t, said, "--root does not go with --config")
	_, said = check("--root", dir, "--listen", ":65536")
	assert.Contains(t, said, "invalid port; write it as")
}

func TestNginxlikeAnswersAmongSlowClients(t *testing.T) {
	r := newRig(t, tapLink, testnet.VethOptions{})
	count := sized(10_000, 1000)
	var descriptors syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &descriptors))
	if descriptors.Cur < uint64(count)+1000 {
		testenv.Missing(t, "needs a descriptor for each client")
	}
	dir := webDir(t, map[string]string{"index.html": "page", "large": strings.Repeat("x", 4*mib)})
	// However slow the machine, nobody is dropped before the test has ended.
	server := r.startWeb(t, "--config", webConfig(t, dir, webHost+"[limits]\nheader_timeout = '1h'\nbody_timeout = '1h'\nsend_timeout = '1h'\n"))

	habits := []struct{ port, sends string }{
		{"80", ""}, {"443", ""}, {"443", "\x16\x03\x01"}, {"80", "GET / HTTP/1.1\r\nHost: a\r\nSlow: "},
		{"80", "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nslow"},
	}
	var unfinished net.Conn
	require.NoError(t, r.client.Namespace.Do(func() error {
		for i := range count {
			habit := habits[i%len(habits)]
			if i%100 == 0 {
				habit.sends = "GET /large HTTP/1.1\r\nHost: a\r\n\r\n" // and reads nothing
			}
			c, err := net.DialTimeout("tcp", net.JoinHostPort(duetIP.String(), habit.port), patience)
			if err != nil {
				return err
			}
			t.Cleanup(func() { _ = c.Close() })
			if _, err := io.WriteString(c, habit.sends); err != nil {
				return err
			}
			if i == 3 {
				unfinished = c
			}
		}
		return nil
	}))
	start := time.Now()
	for range 100 {
		require.Equal(t, "page", pageOn(t, r.dial(t, "tcp", webAddr), "/"))
	}
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", server.cmd.Process.Pid))
	_, resident, _ := strings.Cut(string(status), "VmRSS:")
	t.Logf("among %d slow clients a new connection and request take %v; resident: %.12s", count, time.Since(start)/100, resident)

	require.NoError(t, unfinished.SetDeadline(time.Now().Add(patience)))
	_, err := io.WriteString(unfinished, "done\r\n\r\n")
	require.NoError(t, err)
	line, err := bufio.NewReader(unfinished).ReadString('\n')
	require.NoError(t, err)
	assert.Equal(t, "HTTP/1.1 200 OK\r\n", line, "the slow ones are still served")
}
