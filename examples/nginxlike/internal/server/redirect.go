package server

import (
	"bytes"
	"cmp"
	"net"
	"net/http"
	"slices"

	"github.com/duet/duet/examples/nginxlike/internal/config"
	"github.com/duet/duet/examples/nginxlike/internal/static"
)

// acmePath is where an authority looks, over plain HTTP, for the proof that earns a certificate (RFC 8555 8.3).
const acmePath = "/.well-known/acme-challenge/"

// httpsPortOf returns what follows the host name in a URL that leads to a virtual host's own TLS listener.
func httpsPortOf(h config.VirtualHost) string {
	var ports []string
	for _, address := range h.ListenTLS {
		_, port, _ := net.SplitHostPort(address)
		ports = append(ports, port)
	}
	if len(ports) == 0 || ports[0] == "" || slices.Contains(ports, "443") {
		return ""
	}
	return ":" + ports[0]
}

// wantsHTTPS reports whether a request that came without TLS must be redirected.
func (h *virtualHost) wantsHTTPS(t *target) bool {
	return h.redirectsToHTTPS && !bytes.HasPrefix(t.path, []byte(acmePath))
}

func (h *virtualHost) redirectToHTTPS(method []byte, t *target, viaProxy bool) static.Response {
	if len(t.host) == 0 {
		return static.StatusPage(http.StatusBadRequest)
	}
	authority := string(t.host)
	if !viaProxy { // a proxy in front has a TLS port of its own
		authority += h.httpsPort
	}
	location := "https://" + authority + escapeIllegal(cmp.Or(string(t.rawPath), "/"))
	if t.hasQuery {
		location += "?" + escapeIllegal(string(t.query))
	}
	status := http.StatusPermanentRedirect // after a 301, a client would send a GET and lose the body (RFC 9110 15.4.2)
	if string(method) == http.MethodGet || string(method) == http.MethodHead {
		status = http.StatusMovedPermanently
	}
	return static.StatusPage(status, static.Field{Name: "Location", Value: location})
}
