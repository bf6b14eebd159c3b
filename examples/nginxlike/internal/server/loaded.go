package server

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http2"

	"github.com/duet/duet/examples/nginxlike/internal/accesslog"
	"github.com/duet/duet/examples/nginxlike/internal/config"
	"github.com/duet/duet/examples/nginxlike/internal/proxy"
	"github.com/duet/duet/examples/nginxlike/internal/static"
)

// A plan is a configuration with its roots open and its certificates loaded.
// The garbage collector closes the roots, after the last request that uses them.
type plan struct {
	ports     []*port
	upstreams *proxy.Pool
	cache     *static.Cache
	logPath   string
}

// A port is what one address serves.
type port struct {
	address  string
	secure   bool
	tls      *tls.Config
	limits   config.Limits
	hosts    map[string]*host // a wildcard is under its suffix, which starts with a dot
	fallback *host
}

type host struct {
	place       string
	certificate tls.Certificate
	site        *static.Site // nil if it has no root
	routes      []route      // the longest first
}

type route struct {
	path      string
	stripPath bool
	handler   http.Handler
}

func newPlan(c *config.Config, env Environment) (*plan, error) {
	p := &plan{upstreams: proxy.NewPool(env.Dial, c.Limits), cache: static.NewCache(c.Cache), logPath: c.AccessLog}
	private := privateFiles(c)
	for _, wanted := range c.Hosts {
		wanted.Files.Private = private
		h := &host{place: wanted.Place}
		if err := h.load(wanted, env, p.cache); err != nil {
			return nil, h.locate(err)
		}
		for _, r := range wanted.Proxies {
			h.routes = append(h.routes, route{r.Path, r.StripPath, p.upstreams.Handler(r, sendStatus)})
		}
		slices.SortFunc(h.routes, func(a, b route) int { return cmp.Compare(len(b.path), len(a.path)) })
		for i, address := range slices.Concat(wanted.Listen, wanted.ListenTLS) {
			at := p.portAt(address)
			if at == nil {
				at = newPort(address, i >= len(wanted.Listen), c.Limits, h)
				p.ports = append(p.ports, at)
			}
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

// retire frees what it can, since a connection may hold on to an old plan for days.
func (p *plan) retire() {
	p.upstreams.Retire()
	p.cache.Retire()
}

func (p *plan) portAt(address string) *port {
	if i := slices.IndexFunc(p.ports, func(p *port) bool { return p.address == address }); i >= 0 {
		return p.ports[i]
	}
	return nil
}

func newPort(address string, secure bool, limits config.Limits, first *host) *port {
	p := &port{address: address, secure: secure, limits: limits, hosts: map[string]*host{}, fallback: first}
	if secure {
		p.tls = &tls.Config{
			MinVersion: tls.VersionTLS12,
			NextProtos: []string{http2.NextProtoTLS, "http/1.1", "http/1.0"},
			GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
				return &p.hostNamed([]byte(strings.ToLower(hello.ServerName))).certificate, nil
			},
		}
	}
	return p
}

// hostNamed prefers the exact name, and then the longest wildcard.
func (p *port) hostNamed(name []byte) *host {
	for i := 0; i < len(name) && len(p.hosts) > 0; i++ {
		if i == 0 || name[i] == '.' {
			if h := p.hosts[string(name[i:])]; h != nil {
				return h
			}
		}
	}
	return p.fallback
}

func (h *host) load(wanted config.Host, env Environment, cache *static.Cache) (err error) {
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

func (h *host) locate(err error) error {
	if h.place == "" {
		return err
	}
	return fmt.Errorf("%s: %w", h.place, err)
}

// explainListen leaves the cure to the link if it has one, and for a flag to the program.
func (h *host) explainListen(err error) error {
	if _, refused := errors.AsType[*net.OpError](err); refused && h.place != "" && !strings.Contains(err.Error(), "; ") {
		return h.locate(withCure(err, "choose an address that is free, and that this user may listen on"))
	}
	return err
}

func withCure(err error, cure string) error { return fmt.Errorf("%w; %s", err, cure) }
