//go:build linux

package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// These two configurations describe one site: an application behind a load balancer, with an upstream on a Unix socket.
const (
	siteInNginx = `
		set_real_ip_from 127.0.0.1; real_ip_header X-Forwarded-For;
		add_header Strict-Transport-Security max-age=60 always;
		if ($http_x_forwarded_proto != https) { set $plain $scheme$uri; }
		if ($plain ~ "^http/(?!\.well-known/acme-challenge/)") { return 301 https://$host$request_uri; }
		proxy_http_version 1.1; proxy_set_header X-Real-IP $remote_addr; gzip_vary on;
		location / { try_files $uri $uri/ /index.html; }
		location /.well-known/ { }
		location = /index.html { add_header Cache-Control no-cache; add_header Strict-Transport-Security max-age=60; }
		location /assets/ { try_files $uri /index.html; add_header Cache-Control immutable; add_header Strict-Transport-Security max-age=60; }
		location /api/ { proxy_pass http://unix:%[1]s; }
		location /api/upload { proxy_pass http://unix:%[1]s; client_max_body_size 2m; }`
	siteInNginxlike = `trusted_proxies = "127.0.0.1"` + webHost + `
		redirect_https = true
		fallback = "/index.html"
		headers = { Strict-Transport-Security = "max-age=60" }
		path = [{ match = "/index.html", headers.Cache-Control = "no-cache" }, { match = "/assets/*", headers.Cache-Control = "immutable" }]
		proxy = [{ path = "/api/", upstreams = "unix:up", gzip = true }, { path = "/api/upload", upstreams = "unix:up", body_size = "2 MiB" }]`
)

// refuseChunks answers as the many servers do that need a length.
func refuseChunks(w http.ResponseWriter, r *http.Request) {
	if r.ContentLength < 0 {
		w.WriteHeader(http.StatusLengthRequired)
		return
	}
	n, _ := io.Copy(io.Discard, r.Body)
	w.Header().Set("Content-Type", "text/plain")
	fmt.Fprint(w, r.Header.Get("X-Real-IP"), " sent ", n, strings.Repeat(".", 300))
}

func TestNginxlikeFrontsASiteAsNginxDoes(t *testing.T) {
	ns, dir := webNamespace(t), webDir(t, map[string]string{"index.html": "application", "assets/a.txt": "asset", ".well-known/acme-challenge/a": "proof"})
	ln, err := net.Listen("unix", filepath.Join(dir, "up"))
	require.NoError(t, err)
	upstream := &httptest.Server{Listener: ln, Config: &http.Server{Handler: http.HandlerFunc(refuseChunks)}}
	upstream.Start()
	defer upstream.Close()
	startNginx(t, ns, dir, fmt.Sprintf(siteInNginx, ln.Addr()))
	startWeb(t, ns, "local", webConfig(t, dir, siteInNginxlike))
	large := filepath.Join(dir, "large")
	putWebFile(t, large, strings.Repeat("x", 3*mib/2))

	const balancer, form = "-H X-Forwarded-Proto:https -H X-Forwarded-For:198.18.6.6,198.18.0.7 ", " %{http_code} %header{location}" +
		" %header{cache-control} %header{strict-transport-security} %header{content-encoding}"
	for request, want := range map[string]string{
		"-o /dev/null /a%2Fb?c":                                      " 301 https://127.0.0.1/a%2Fb?c  max-age=60 ",
		"/.well-known/acme-challenge/a":                              "proof 200   max-age=60 ",
		"-o /dev/null /.well-known/acme-challenge/b":                 " 404   max-age=60 ",
		balancer + "/":                                               "application 200  no-cache max-age=60 ",
		balancer + "/users/42":                                       "application 200  no-cache max-age=60 ",
		balancer + "/assets/a.txt":                                   "asset 200  immutable max-age=60 ",
		balancer + "/assets/b.txt":                                   "application 200  no-cache max-age=60 ",
		balancer + "--compressed /api/":                              "198.18.0.7 sent 0 200   max-age=60 gzip",
		balancer + "-H Transfer-Encoding:chunked -d text /api/":      "198.18.0.7 sent 4 200   max-age=60 ",
		balancer + "-o /dev/null --data-binary @" + large + " /api/": " 413   max-age=60 ",
		balancer + "--data-binary @" + large + " /api/upload":        "198.18.0.7 sent 1572864 200   max-age=60 ",
	} {
		words := strings.Fields(request)
		for _, port := range []string{"8080", "80"} {
			args := append([]string{"-sS", "--noproxy", "*", "-w", form, "http://127.0.0.1:" + port + words[len(words)-1]}, words[:len(words)-1]...)
			var got string
			for try := 0; try < 5 && (try == 0 || strings.Contains(got, " 411 ")); try++ { // a busy machine may make a body slow
				got = strings.Replace(runTool(t, ns, "curl", args...), strings.Repeat(".", 300), "", 1)
			}
			assert.Equal(t, want, got, "port %s: %s", port, request)
		}
	}
}
