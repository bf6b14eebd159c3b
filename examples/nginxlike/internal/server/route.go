package server

import (
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"time"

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

// respond answers a request that goes to no proxy.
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
