package server

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http2"

	"github.com/duet/duet/examples/nginxlike/internal/accesslog"
	"github.com/duet/duet/examples/nginxlike/internal/config"
	"github.com/duet/duet/examples/nginxlike/internal/proxy"
	"github.com/duet/duet/examples/nginxlike/internal/static"
)

// A loadedConfig is a configuration with its roots open and its certificates loaded. The garbage
// collector closes the roots after the last request that uses them.
type loadedConfig struct {
	ports     []*port
	upstreams *proxy.Pool
	cache     *static.Cache
	logPath   string
}

// A port is what one address serves.
type port struct {
	address string
	secure  bool
	tls     *tls.Config
	limits  config.Limits
	trusted proxy.Trusted
	// takesH2C says that a client may start HTTP/2 without TLS, because an upstream speaks it.
	takesH2C bool
	hosts    map[string]*virtualHost // a wildcard is under its suffix, which starts with a dot
	fallback *virtualHost
}

// A virtualHost is what the requests for some names are answered from.
type virtualHost struct {
	place       string
	certificate tls.Certificate
	site        *static.Site // nil if it has no root
	routes      []route      // the longest first
	headers     headerRules
	index       []string

	redirectsToHTTPS bool
	httpsPort        string
}

type route struct {
	path      string
	stripPath bool
	handler   http.Handler
	limits    config.Limits
}

// noTimeout is longer than any server runs.
const noTimeout = 100 * 365 * 24 * time.Hour

func newRoute(wanted config.Proxy, limits config.Limits, upstreams *proxy.Pool) route {
	if wanted.IsH2C() { // a gRPC stream may go on for ever, and pause in either direction
		limits.BodyBytes, limits.BodyTimeout, limits.SendTimeout = math.MaxInt64, noTimeout, noTimeout
	}
	limits.BodyBytes = cmp.Or(wanted.BodyBytes, limits.BodyBytes)
	return route{wanted.Path, wanted.StripPath, upstreams.Handler(wanted, sendStatus), limits}
}

func loadConfig(c *config.Config, env Environment) (*loadedConfig, error) {
	p := &loadedConfig{upstreams: proxy.NewPool(env.Dial, c.Limits, c.TrustedProxies), cache: static.NewCache(c.Cache), logPath: c.AccessLog}
	private := privateFiles(c)
	for _, wanted := range c.Hosts {
		wanted.Files.Private = private
		h := &virtualHost{
			place: wanted.Place, headers: newHeaderRules(wanted.Headers), index: wanted.Files.Index,
			redirectsToHTTPS: wanted.RedirectHTTPS, httpsPort: httpsPortOf(wanted),
		}
		hasH2C := false
		if err := h.load(wanted, env, p.cache); err != nil {
			return nil, h.locate(err)
		}
		for _, r := range wanted.Proxies {
			h.routes, hasH2C = append(h.routes, newRoute(r, c.Limits, p.upstreams)), hasH2C || r.IsH2C()
		}
		slices.SortFunc(h.routes, func(a, b route) int { return cmp.Compare(len(b.path), len(a.path)) })
		for i, address := range slices.Concat(wanted.Listen, wanted.ListenTLS) {
			at := p.portAt(address)
			if at == nil {
				at = newPort(address, i >= len(wanted.Listen), c, h)
				p.ports = append(p.ports, at)
			}
			at.takesH2C = at.takesH2C || hasH2C
			for _, name := range wanted.Names {
				at.hosts[strings.TrimPrefix(name, "*")] = h
			}
		}
	}
	return p, nil
}

// privateFiles lists the server's own files, which no host may serve.
func privateFiles(c *config.Config) *static.PrivateFiles {
	private := new(static.PrivateFiles)
	private.Add(c.File)
	if c.AccessLog != accesslog.StandardOutput {
		private.Add(c.AccessLog)
	}
	for _, h := range c.Hosts {
		private.AddWithCopies(h.Key)
	}
	return private
}

// retire frees the cache and the idle upstream connections, since a client may refer to an old
// configuration for days.
func (p *loadedConfig) retire() {
	p.upstreams.Retire()
	p.cache.Retire()
}

func (p *loadedConfig) portAt(address string) *port {
	if i := slices.IndexFunc(p.ports, func(p *port) bool { return p.address == address }); i >= 0 {
		return p.ports[i]
	}
	return nil
}

func newPort(address string, secure bool, c *config.Config, first *virtualHost) *port {
	p := &port{address: address, secure: secure, limits: c.Limits, trusted: c.TrustedProxies, hosts: map[string]*virtualHost{}, fallback: first}
	if secure {
		p.tls = &tls.Config{
			MinVersion: tls.VersionTLS12,
			NextProtos: []string{http2.NextProtoTLS, "http/1.1", "http/1.0"},
			GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
				return &p.virtualHostNamed([]byte(strings.ToLower(hello.ServerName))).certificate, nil
			},
		}
	}
	return p
}

// virtualHostNamed prefers the exact name, and then the longest wildcard.
func (p *port) virtualHostNamed(name []byte) *virtualHost {
	for i := 0; i < len(name) && len(p.hosts) > 0; i++ {
		if i == 0 || name[i] == '.' {
			if h := p.hosts[string(name[i:])]; h != nil {
				return h
			}
		}
	}
	return p.fallback
}

func (h *virtualHost) load(wanted config.VirtualHost, env Environment, cache *static.Cache) (err error) {
	if len(wanted.ListenTLS) > 0 {
		h.certificate, err = tls.LoadX509KeyPair(wanted.Certificate, wanted.Key)
		if err != nil {
			return withCure(err, "name a PEM certificate chain and its unencrypted key, which this user can read")
		}
	}
	if wanted.Root != "" {
		root, err := env.OpenRoot(wanted)
		if err != nil {
			return err
		}
		h.site = static.NewSite(root, wanted.Files, cache)
	}
	return nil
}

func (h *virtualHost) locate(err error) error {
	if h.place == "" {
		return err
	}
	return fmt.Errorf("%s: %w", h.place, err)
}

// explainListen adds the configuration's line and advice to a failure to listen. It adds nothing
// if the error has advice already, or if the address came from a flag.
func (h *virtualHost) explainListen(err error) error {
	if _, refused := errors.AsType[*net.OpError](err); refused && h.place != "" && !strings.Contains(err.Error(), "; ") {
		return h.locate(withCure(err, "choose an address that is free, and that this user may listen on"))
	}
	return err
}

func withCure(err error, cure string) error { return fmt.Errorf("%w; %s", err, cure) }
