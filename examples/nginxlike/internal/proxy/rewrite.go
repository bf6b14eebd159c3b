package proxy

import (
	"cmp"
	"net/http/httputil"
	"slices"
	"strings"
)

// rewrite finishes a request that has lost its hop-by-hop fields already.
func rewrite(r *httputil.ProxyRequest, trusted Trusted, toH2C bool) {
	header := r.Out.Header
	for name := range header {
		// CGI and interfaces like it treat an underscore in a name as a dash. gRPC does not, and uses such names.
		if isForgeable(strings.ReplaceAll(strings.ToLower(name), "_", "-")) || !toH2C && strings.Contains(name, "_") {
			delete(header, name)
		}
	}
	origin := trusted.Origin(ParseAddr(r.In.RemoteAddr), r.In.TLS != nil, r.In.Header.Values)
	chain, scheme := origin.Client.String(), "http"
	header.Set("X-Real-Ip", chain)
	for _, hop := range slices.Backward(origin.Proxies) {
		chain += ", " + hop.String()
	}
	if origin.Secure {
		scheme = "https"
	}
	header.Set("X-Forwarded-For", chain)
	header.Set("X-Forwarded-Proto", scheme)
	header.Set("X-Forwarded-Host", cmp.Or(origin.Host, r.In.Host))
	header.Del("Expect") // the server has answered it
	// In a tunnel of any other kind, such as h2c, requests would pass unseen.
	if toH2C || !strings.EqualFold(header.Get("Upgrade"), "websocket") {
		header.Del("Upgrade")
		header.Del("Connection")
	}
	r.Out.Trailer = nil
	r.Out.URL.RawQuery = r.In.URL.RawQuery // even the parts that package url cannot parse
	if r.Out.Body != nil {
		r.Out.Body = r.In.Body // unlike the ReverseProxy's copy, its Close ends a read that waits
	}
}

// isForgeable reports whether an upstream might believe that the proxy set this field.
func isForgeable(name string) bool {
	switch name {
	case "forwarded", "forwarded-for", "x-real-ip", "x-client-ip", "client-ip", "true-client-ip", "x-cluster-client-ip",
		"x-original-url", "x-rewrite-url", "proxy":
		return true
	}
	return strings.HasPrefix(name, "x-forwarded")
}
