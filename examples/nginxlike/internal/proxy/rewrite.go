package proxy

import (
	"net/http/httputil"
	"strings"
)

// rewrite finishes a request that has lost its hop-by-hop fields already.
func rewrite(r *httputil.ProxyRequest) {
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
}

// isForgeable reports whether an upstream might believe that the proxy set this field. CGI and
// interfaces like it treat an underscore in a name as a dash.
func isForgeable(name string) bool {
	switch name {
	case "forwarded", "forwarded-for", "x-real-ip", "x-client-ip", "client-ip", "true-client-ip", "x-cluster-client-ip",
		"x-original-url", "x-rewrite-url", "proxy":
		return true
	}
	return strings.HasPrefix(name, "x-forwarded") || strings.Contains(name, "_")
}
