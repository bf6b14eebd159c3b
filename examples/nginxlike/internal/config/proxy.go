package config

import (
	"cmp"
	"math"
	"net/netip"
	"net/url"
	"path"
	"strconv"
	"strings"
)

// The schemes of upstreams, besides http and https. The URL of a Unix socket has only a path.
const (
	H2C  = "h2c"
	Unix = "unix"
)

// maxSocketPath is the longest path of a Unix socket on Linux (unix(7)).
const maxSocketPath = 107

// A Proxy passes the requests at and below Path to its upstreams in turn.
type Proxy struct {
	Path string
	// Either all of Upstreams are H2C, or none is.
	Upstreams []*url.URL
	StripPath bool
	Gzip      bool
	// BodyBytes, if it is not zero, takes the place of that of Limits.
	BodyBytes int64
}

// IsH2C reports whether the upstreams speak HTTP/2 without TLS.
func (p *Proxy) IsH2C() bool { return len(p.Upstreams) > 0 && p.Upstreams[0].Scheme == H2C }

func readProxy(t *table) Proxy {
	p := Proxy{Path: cmp.Or(t.text("path"), "/")}
	if !isPlainPath(p.Path) {
		t.fail("path", `%q is not the start of a path; write one such as "/api/", without patterns or escapes`, p.Path)
	}
	for _, written := range t.list("upstreams") {
		upstream := readUpstream(t, written)
		p.Upstreams = append(p.Upstreams, upstream)
		if p.IsH2C() != (upstream.Scheme == H2C) {
			t.fail("upstreams", "only some of the upstreams are h2c://; make them all so, or none")
		}
	}
	if len(p.Upstreams) == 0 {
		t.fail("upstreams", `the proxy has no upstream; add upstreams = ["HOST:PORT"]`)
	}
	t.flag("strip_path", &p.StripPath)
	t.flag("gzip", &p.Gzip)
	t.size("body_size", &p.BodyBytes, 1, math.MaxInt64)
	return p
}

// isPlainPath reports whether text is a path as the server has it once it has decoded and cleaned it.
func isPlainPath(text string) bool {
	clean := path.Clean(text)
	return strings.HasPrefix(text, "/") && !strings.ContainsAny(text, "*?#%") && (text == clean || text == clean+"/" && clean != "/")
}

func readUpstream(t *table, written string) *url.URL {
	scheme, socket, _ := strings.Cut(written, ":")
	if _, err := strconv.Atoi(socket); strings.EqualFold(scheme, Unix) && err != nil { // with a number, it is a host of that name
		socket = t.doc.resolve(strings.TrimPrefix(socket, "//"))
		if socket == "" || len(socket) > maxSocketPath {
			t.fail("upstreams", `%q is not a Unix socket; write it as "unix:PATH", with a path of at most %d bytes`, written, maxSocketPath)
		}
		return &url.URL{Scheme: Unix, Path: socket}
	}
	upstream, ok := parseUpstream(written)
	if !ok {
		t.fail("upstreams", `%q is not an upstream; write it as "HOST:PORT", "http://HOST:PORT", "https://HOST:PORT", "h2c://HOST:PORT" or "unix:PATH", `+
			`without a path after the port, and with an IPv6 address in brackets`, written)
		return new(url.URL)
	}
	return upstream
}

func parseUpstream(text string) (*url.URL, bool) {
	scheme, authority, hasScheme := strings.Cut(text, "://")
	if !hasScheme {
		scheme, authority = "http", text
	}
	// A zone is written as anywhere else: in its own case, after a bare '%'.
	address, zone, hasZone := strings.Cut(strings.TrimSuffix(authority, "/"), "%")
	if authority = strings.ToLower(address); hasZone {
		authority += "%25" + zone
	}
	u, err := url.Parse(scheme + "://" + authority)
	if err != nil || (hasZone || strings.Count(authority, ":") > 1) && authority[0] != '[' {
		return nil, false
	}
	port, err := strconv.ParseUint(cmp.Or(u.Port(), "80"), 10, 16)
	bare := url.URL{Scheme: u.Scheme, Host: u.Host}
	return u, err == nil && port != 0 && *u == bare && u.Hostname() != "" && (u.Scheme == "http" || u.Scheme == "https" || u.Scheme == H2C)
}

func readTrustedProxies(t *table) (prefixes []netip.Prefix) {
	const key = "trusted_proxies"
	for _, written := range t.list(key) {
		prefix, err := netip.ParsePrefix(written)
		if addr, addrErr := netip.ParseAddr(written); addrErr == nil {
			prefix, err = addr.Unmap().Prefix(addr.Unmap().BitLen())
		}
		switch {
		case err != nil || prefix.Addr().Is4In6():
			t.fail(key, `%q is not an address or a prefix; write each like "10.0.0.5", "10.0.0.0/8" or "fd00::/8"`, written)
		case prefix != prefix.Masked():
			t.fail(key, "%q is not the start of its prefix; write %q for all of it, or %q alone", written, prefix.Masked(), prefix.Addr())
		}
		prefixes = append(prefixes, prefix)
	}
	return prefixes
}
