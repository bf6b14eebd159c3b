package proxy

import (
	"net/http/httputil"
	"net/url"
	"strings"

	"github.com/duet/duet/examples/nginxlike/internal/config"
)

// rewrite finishes a request that has lost its hop-by-hop fields already.
func rewrite(r *httputil.ProxyRequest, route config.Proxy) {
	header := r.Out.Header
	for name := range header {
		if isForgeable(strings.ToLower(name)) {
			delete(header, name)
		}
	}
	r.SetXForwarded()
	if client := header["X-Forwarded-For"]; client != nil {
		client[0], _, _ = strings.Cut(client[0], "%") // a zone means nothing on another machine
		header["X-Real-Ip"] = client
	}
	header.Del("Expect") // the server has answered it
	// In a tunnel of any other kind, such as h2c, requests would pass unseen.
	if !strings.EqualFold(header.Get("Upgrade"), "websocket") {
		header.Del("Upgrade")
		header.Del("Connection")
	}
	r.Out.Trailer = nil
	r.Out.URL.RawQuery = r.In.URL.RawQuery // even the parts that package url cannot parse
	if route.StripPath {
		stripPath(r.Out.URL, strings.TrimSuffix(route.Path, "/"))
	}
}

// isForgeable reports whether an upstream might take a field for the proxy's word.
// CGI and its heirs read an underscore as a dash.
func isForgeable(name string) bool {
	switch name {
	case "forwarded", "forwarded-for", "x-real-ip", "x-client-ip", "client-ip", "true-client-ip", "x-cluster-client-ip",
		"x-original-url", "x-rewrite-url", "proxy":
		return true
	}
	return strings.HasPrefix(name, "x-forwarded") || strings.Contains(name, "_")
}

// stripPath leaves a RawPath that no longer fits to package url, which then ignores it.
func stripPath(u *url.URL, prefix string) {
	u.Path, u.RawPath = strings.TrimPrefix(u.Path, prefix), strings.TrimPrefix(u.RawPath, prefix)
	if u.Path == "" {
		u.Path = "/"
	}
	if !strings.HasPrefix(u.RawPath, "/") { // it was written %2F, with which no target may start
		u.RawPath = ""
	}
}
