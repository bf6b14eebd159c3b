package server

import (
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/duet/duet/examples/nginxlike/internal/config"
	"github.com/duet/duet/examples/nginxlike/internal/proxy"
	"github.com/duet/duet/examples/nginxlike/internal/static"
)

// routeFor returns the proxy route that a path is at or below, or nil.
func (h *virtualHost) routeFor(path []byte) *route {
	for i := range h.routes {
		r := &h.routes[i]
		if n := len(r.path); len(path) >= n && string(path[:n]) == r.path && (len(path) == n || r.path[n-1] == '/' || path[n] == '/') {
			return r
		}
	}
	return nil
}

// A decision says what becomes of a request. Unless it has a route, the server answers by itself.
type decision struct {
	host     *virtualHost
	route    *route
	limits   *config.Limits
	tooLarge bool
	toHTTPS  bool
	viaProxy bool
}

// decide calls origin only if it matters where the request came from.
func (p *port) decide(t *target, bodyBytes int64, origin func() proxy.Origin) decision {
	d := decision{host: p.virtualHostNamed(t.host), limits: &p.limits}
	if d.host.wantsHTTPS(t) {
		from := origin()
		d.toHTTPS, d.viaProxy = !from.Secure, len(from.Proxies) > 0
	}
	route := d.host.routeFor(t.path)
	if route != nil {
		d.limits = &route.limits
	}
	d.tooLarge = bodyBytes > d.limits.BodyBytes
	if !d.tooLarge && !d.toHTTPS {
		d.route = route
	}
	return d
}

// respond answers a request that has no route. It may keep the response's fields in the memory of scratch.
func (d *decision) respond(now time.Time, t *target, r *static.Request, scratch *[]static.Field) (response static.Response) {
	switch {
	case d.tooLarge:
		response = static.StatusPage(http.StatusRequestEntityTooLarge)
	case d.toHTTPS:
		response = d.host.redirectToHTTPS(r.Method, t, d.viaProxy)
	default:
		response = d.host.respond(now, r)
	}
	if len(d.host.headers) == 0 {
		return response
	}
	fields := append((*scratch)[:0], response.Fields...)
	d.host.headers.each(r.Path, d.host.index, response.Status, func(field static.Field) {
		if field.Name == "Content-Type" && slices.ContainsFunc(fields, separatesRanges) {
			return
		}
		fields = slices.DeleteFunc(fields, func(old static.Field) bool { return strings.EqualFold(old.Name, field.Name) })
		if field.Value != "" {
			fields = append(fields, field)
		}
	})
	response.Fields, *scratch = fields, fields
	return response
}

// handler returns that of the route.
func (d *decision) handler(t *target) http.Handler {
	handler, rules := d.route.handler, d.host.headers
	if len(rules) == 0 {
		return handler
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handler.ServeHTTP(&ruledWriter{w, rules, t.path}, r) })
}

func (h *virtualHost) respond(now time.Time, r *static.Request) static.Response {
	for _, route := range h.routes {
		if strings.TrimSuffix(route.path, "/") == string(r.Path) {
			return static.RedirectToDirectory(r)
		}
	}
	if h.site == nil {
		return static.StatusPage(http.StatusNotFound)
	}
	response := h.site.Respond(now, r)
	if response.Err != nil {
		slog.Error("cannot read a file", "error", response.Err)
	}
	return response
}

// checkMethod returns the status that refuses a method on any host, or 0.
func checkMethod(method []byte) int {
	for _, c := range method {
		if (c < 'A' || c > 'Z') && c != '-' && c != '_' {
			return http.StatusBadRequest
		}
	}
	if string(method) == http.MethodConnect || string(method) == http.MethodTrace {
		return http.StatusMethodNotAllowed
	}
	return 0
}

func sendStatus(w http.ResponseWriter, status int) {
	page := static.StatusPage(status)
	sendHeader(w, &page)
	_, _ = page.Body.WriteTo(w)
}

func sendHeader(w http.ResponseWriter, r *static.Response) {
	header := w.Header()
	for _, field := range r.Fields {
		header.Set(field.Name, field.Value)
	}
	if r.Length != static.UnknownLength && mayHaveBody(r.Status) {
		header.Set("Content-Length", strconv.FormatInt(r.Length, 10))
	}
	w.WriteHeader(r.Status)
}

func mayHaveBody(status int) bool {
	return status >= http.StatusOK && status != http.StatusNoContent && status != http.StatusNotModified
}
