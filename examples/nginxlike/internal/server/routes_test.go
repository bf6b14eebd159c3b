package server

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/examples/nginxlike/internal/config"
)

func upstreamsOf(t *testing.T, handler http.HandlerFunc) []*url.URL {
	return []*url.URL{upstreamOf(t, handler)}
}

func TestTrustedProxiesAreBelievedAsFarAsTheyGo(t *testing.T) {
	c := proxyTo(t, upstreamOf(t, func(w http.ResponseWriter, r *http.Request) {
		for _, name := range []string{"X-Real-Ip", "X-Forwarded-For", "X-Forwarded-Proto", "X-Forwarded-Host"} {
			fmt.Fprint(w, r.Header.Values(name))
		}
	}))
	c.TrustedProxies, c.AccessLog = append(loopback, netip.MustParsePrefix("198.19.0.0/16")), filepath.Join(t.TempDir(), "log")
	r := newRig(t, c)
	onEachProtocol(t, func(t *testing.T, p protocol) {
		for want, fields := range map[string][]string{
			"[198.18.0.7][198.18.0.7, 198.19.0.1, 127.0.0.1][https][shop]": {
				"X-Forwarded-For", "198.18.6.6, 198.18.0.7:5000", "X-Forwarded-For", "198.19.0.1", "X-Forwarded-Proto", "HTTPS, http", "X-Forwarded-Host", "shop",
			},
			"[2001:2::7][2001:2::7, 127.0.0.1][http][site]":   {"X-Real-IP", "[2001:2::7]", "X-Forwarded-Proto", "http", "X-Forwarded-Host", "a/b"},
			"[198.19.0.1][198.19.0.1, 127.0.0.1][http][site]": {"X-Forwarded-For", "198.18.6.6, unknown, 198.19.0.1", "X-Forwarded-Proto", "ftp"},
			"[127.0.0.1][127.0.0.1][" + p.scheme + "][site]":  nil,
		} {
			assert.Equal(t, want, r.client(t, p).get(t, "site/", fields...).text)
		}
	})
	require.Eventually(t, func() bool {
		log, _ := os.ReadFile(c.AccessLog)
		return strings.Count("\n"+string(log), "\n198.18.0.7 ") == len(protocols)
	}, patience, 10*time.Millisecond)
}

func TestUnixUpstream(t *testing.T) {
	dir, err := os.MkdirTemp("", "") //nolint:usetesting // the path of t.TempDir can be too long for a socket
	require.NoError(t, err)
	defer os.RemoveAll(dir)
	ln, err := net.Listen("unix", filepath.Join(dir, "up"))
	require.NoError(t, err)
	upstream := &httptest.Server{Listener: ln, Config: &http.Server{Handler: http.HandlerFunc(echoBody)}}
	upstream.Start()
	defer upstream.Close()
	r := newRig(t, proxyTo(t, &url.URL{Scheme: config.Unix, Path: filepath.Join(dir, "absent")}, &url.URL{Scheme: config.Unix, Path: ln.Addr().String()}))
	onEachProtocol(t, func(t *testing.T, p protocol) {
		assert.Equal(t, "text", r.client(t, p).start(t, "POST", "site/", io.MultiReader(strings.NewReader("text"))).finish(t).text)
	})
}

func TestARouteHasItsOwnBodySize(t *testing.T) {
	c := proxyTo(t, upstreamOf(t, echoBody))
	c.Limits.BodyBytes = 10
	c.Hosts[0].Proxies = append(c.Hosts[0].Proxies, config.Proxy{Path: "/upload", Upstreams: c.Hosts[0].Proxies[0].Upstreams, BodyBytes: 20})
	r := newRig(t, c)
	onEachProtocol(t, func(t *testing.T, p protocol) {
		for _, test := range []struct {
			path         string
			size, status int
		}{{"/", 10, 200}, {"/", 11, 413}, {"/upload", 20, 200}, {"/upload", 21, 413}, {"/upload/../x", 11, 413}} {
			text := strings.Repeat("x", test.size)
			for _, body := range []io.Reader{strings.NewReader(text), io.MultiReader(strings.NewReader(text))} { // with a length and without
				assert.Equal(t, test.status, r.client(t, p).start(t, "POST", "site"+test.path, body).StatusCode, test)
			}
		}
	})
}

func TestAShortQuickBodyGetsALength(t *testing.T) {
	began := make(chan struct{}, 1)
	c := proxyTo(t, upstreamOf(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/slow" {
			_, _ = r.Body.Read(make([]byte, 1))
			began <- struct{}{}
		}
		n, _ := io.Copy(io.Discard, r.Body)
		fmt.Fprint(w, r.ContentLength, n)
	}))
	c.Limits.BodyBytes = 4 << 20
	r := newRig(t, c)
	onEachProtocol(t, func(t *testing.T, p protocol) {
		client := r.client(t, p)
		post := func(size int) string {
			return client.start(t, "POST", "site/", io.MultiReader(strings.NewReader(strings.Repeat("x", size)))).finish(t).text
		}
		for _, size := range []int{0, 5, 100_000} { // a busy machine may make one try slow
			require.Eventually(t, func() bool { return post(size) == fmt.Sprint(size, size) }, patience, time.Millisecond, size)
		}
		assert.Equal(t, "-1 1048577", post(1<<20+1))

		body, writer := io.Pipe()
		go func() {
			_, _ = io.WriteString(writer, "a")
			<-began
			_, _ = io.WriteString(writer, "bc")
			_ = writer.Close()
		}()
		assert.Equal(t, "-1 2", client.start(t, "POST", "site/slow", body).finish(t).text)
	})
}

func TestProxyCompressesOnlyWhatItMay(t *testing.T) {
	text, firstRead := strings.Repeat("words ", 1000)+"\n", make(chan struct{})
	c := proxyTo(t, upstreamOf(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		w.Header().Set("ETag", `"1"`)
		for name, values := range r.URL.Query() {
			w.Header()[name] = values
		}
		_, _ = io.WriteString(w, text)
		if r.URL.Path == "/stream" {
			w.(http.Flusher).Flush()
			<-firstRead
		}
	}))
	c.Hosts[0].Proxies[0].Gzip = true
	c.Hosts[0].Proxies = append(c.Hosts[0].Proxies, config.Proxy{Path: "/off", Upstreams: c.Hosts[0].Proxies[0].Upstreams})
	r := newRig(t, c)
	onEachProtocol(t, func(t *testing.T, p protocol) {
		client := r.client(t, p)
		for target, want := range map[string]bool{
			"/": true, "/?Content-Type=Application/JSON": true, "/off": false, "/?Content-Type=image/png": false,
			"/?Cache-Control=public,+No-Transform": false, "/?Content-Encoding=br": false,
		} {
			got := client.get(t, "site"+target)
			assert.Equal(t, []any{want, text}, []any{got.Uncompressed, got.text}, target)
			assert.Equal(t, want, got.Header.Get("ETag") == `W/"1"`, target)
		}
		refused := client.get(t, "site/", "Accept-Encoding", "br")
		assert.Equal(t, []string{text, "Accept-Encoding"}, []string{refused.text, refused.Header.Get("Vary")})
		assert.False(t, client.get(t, "site/", "Cache-Control", "no-transform").Uncompressed)

		for contentType, want := range map[string]bool{"text/event-stream": false, "application/json": true} {
			got := client.start(t, "GET", "site/stream?Content-Type="+contentType, nil)
			line, err := bufio.NewReader(got.Body).ReadString('\n')
			require.NoError(t, err)
			assert.Equal(t, []any{want, text}, []any{got.Uncompressed, line}, contentType)
			firstRead <- struct{}{}
			got.finish(t)
		}
	})
}
