package server

import (
	"bufio"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/examples/nginxlike/internal/config"
)

// patience is there to end a hang, not to judge speed.
const patience = time.Minute

var files = fstest.MapFS{
	"docs/index.html": {Data: []byte("docs")},
	"a b.txt":         {Data: []byte("spaced")},
	"8k":              {Data: []byte(strings.Repeat("x", 8<<10))},
	"4m":              {Data: []byte(strings.Repeat("x", 4<<20))},
	"large.txt":       {Data: []byte(strings.Repeat("123456789", 1<<20))},
}

// openRoot gives "files" for that name, and for any other a site whose index says the name.
func openRoot(h config.VirtualHost) (fs.FS, error) {
	if h.Root == "files" {
		return files, nil
	}
	return fstest.MapFS{"index.html": {Data: []byte(h.Root)}}, nil
}

// A rig is a server on loopback. An address in its configuration is only a name for a port that the kernel picks.
type rig struct {
	*Server
	bound sync.Map
}

func newRig(t *testing.T, c *config.Config) *rig {
	return newRigBehind(t, c, func(ln net.Listener) net.Listener { return ln })
}

func newRigBehind(t *testing.T, c *config.Config, wrap func(net.Listener) net.Listener) *rig {
	r := &rig{}
	r.Server = New(Environment{OpenRoot: openRoot, Dial: dialUpstream, Listen: func(network, address string) (net.Listener, error) {
		if address == "taken" {
			return nil, &net.OpError{Op: "listen", Err: syscall.EADDRINUSE}
		}
		ln, err := net.Listen(network, "127.0.0.1:0")
		if err == nil {
			r.bound.Store(address, ln.Addr().String())
		}
		return wrap(ln), err
	}})
	r.apply(t, c)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		require.NoError(t, r.Shutdown(ctx))
	})
	return r
}

// dialUpstream knows two upstreams that are down, each in its way.
func dialUpstream(ctx context.Context, network, address string) (net.Conn, error) {
	switch address {
	case "refusing:80":
		return nil, syscall.ECONNREFUSED
	case "silent:80":
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return new(net.Dialer).DialContext(ctx, network, address)
}

func (r *rig) apply(t *testing.T, c *config.Config) {
	t.Helper()
	_, err := r.Apply(c)
	require.NoError(t, err)
}

func (r *rig) connect(address string) (net.Conn, error) {
	bound, _ := r.bound.Load(address)
	return net.Dial("tcp", bound.(string))
}

func configOf(hosts ...config.VirtualHost) *config.Config {
	c := config.Default()
	c.Hosts = hosts
	c.Limits.ConnectTimeout = patience
	return c
}

// hostOf listens on "plain" and "secure", with a new certificate for its names.
func hostOf(t *testing.T, root string, names ...string) config.VirtualHost {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{DNSNames: append([]string{root}, names...)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)
	secret, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "pem")
	both := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: secret})...)
	require.NoError(t, os.WriteFile(path, both, 0o600))
	return config.VirtualHost{
		Names: names, Root: root, Files: config.DefaultFiles(),
		Listen: []string{"plain"}, ListenTLS: []string{"secure"}, Certificate: path, Key: path,
	}
}

type protocol struct{ name, scheme, address string }

var protocols = []protocol{{"HTTP/1.1", "http", "plain"}, {"HTTP/1.1", "https", "secure"}, {"HTTP/2.0", "https", "secure"}}

func onEachProtocol(t *testing.T, test func(*testing.T, protocol)) {
	for _, p := range protocols {
		t.Run(p.scheme+" "+p.name[5:], func(t *testing.T) { test(t, p) })
	}
}

type client struct {
	http.Client
	protocol
	dials sync.Map // the connections that it has made
}

func (r *rig) client(t *testing.T, p protocol) *client {
	c := &client{protocol: p}
	transport := &http.Transport{
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			conn, err := r.connect(p.address)
			c.dials.Store(conn, nil)
			return conn, err
		},
		MaxConnsPerHost: 1, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, ForceAttemptHTTP2: p.name == "HTTP/2.0",
	}
	c.Client = http.Client{Transport: transport, Timeout: patience, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	t.Cleanup(transport.CloseIdleConnections)
	return c
}

func (c *client) connections() (n int) {
	for range c.dials.Range {
		n++
	}
	return n
}

// start returns once the header has come. Fields are pairs of a name and a value.
func (c *client) start(t *testing.T, method, where string, content io.Reader, fields ...string) *answer {
	t.Helper()
	request, err := http.NewRequest(method, c.scheme+"://"+where, content)
	require.NoError(t, err)
	for ; len(fields) > 0; fields = fields[2:] {
		request.Header.Add(fields[0], fields[1])
	}
	response, err := c.Do(request)
	require.NoError(t, err)
	t.Cleanup(func() { _ = response.Body.Close() })
	require.Equal(t, c.name, response.Proto)
	return &answer{Response: response}
}

type answer struct {
	*http.Response
	text string
}

func (a *answer) finish(t *testing.T) *answer {
	t.Helper()
	text, err := io.ReadAll(a.Body)
	require.NoError(t, err)
	a.text = string(text)
	return a
}

func (c *client) get(t *testing.T, where string, fields ...string) *answer {
	t.Helper()
	return c.start(t, "GET", where, nil, fields...).finish(t)
}

// A wire is a connection for requests that no client would make.
type wire struct {
	net.Conn
	in *bufio.Reader
}

func (r *rig) wire(t *testing.T, address string) wire {
	c, err := r.connect(address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	require.NoError(t, c.SetDeadline(time.Now().Add(patience)))
	return wire{c, bufio.NewReader(c)}
}

func (w wire) send(t *testing.T, text string) wire {
	t.Helper()
	_, err := io.WriteString(w, text)
	require.NoError(t, err)
	return w
}

func (w wire) receive(t *testing.T) *answer {
	t.Helper()
	response, err := http.ReadResponse(w.in, nil)
	require.NoError(t, err)
	defer response.Body.Close()
	return (&answer{Response: response}).finish(t)
}

func request(line string, fields ...string) string {
	return strings.Join(append([]string{line + " HTTP/1.1", "Host: a"}, fields...), "\r\n") + "\r\n\r\n"
}
