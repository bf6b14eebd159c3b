package server

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/examples/nginxlike/internal/config"
)

var refusing, silent = &url.URL{Scheme: "http", Host: "refusing:80"}, &url.URL{Scheme: "http", Host: "silent:80"}

func upstreamOf(t *testing.T, handler http.HandlerFunc) *url.URL {
	s := httptest.NewServer(handler)
	t.Cleanup(s.Close)
	return &url.URL{Scheme: "http", Host: s.Listener.Addr().String()}
}

func proxyTo(t *testing.T, upstreams ...*url.URL) *config.Config {
	h := hostOf(t, "site")
	h.Proxies = []config.Proxy{{Path: "/", Upstreams: upstreams}}
	return configOf(h)
}

func echoBody(w http.ResponseWriter, r *http.Request) {
	if content, err := io.ReadAll(r.Body); err == nil {
		_, _ = w.Write(content)
	}
}

func TestUpstreamSeesOnlyTheProxysWord(t *testing.T) {
	seen := make(chan *http.Request, 1)
	r := newRig(t, proxyTo(t, upstreamOf(t, func(w http.ResponseWriter, r *http.Request) {
		seen <- r
		header := w.Header()
		header["Connection"], header["Private"], header["Keep-Alive"] = []string{"Private"}, []string{"1"}, []string{"timeout=5"}
		header["Set-Cookie"], header["Content-Type"] = []string{"a=1", "b=2"}, nil
		_, _ = io.WriteString(w, "<html>")
	})))
	onEachProtocol(t, func(t *testing.T, p protocol) {
		fields := []string{"User-Agent", "u", "Cookie", `a="x y"; b`, "Accept-Encoding", "br"}
		for _, name := range []string{
			"X-Forwarded-For", "X-Forwarded-Proto", "X-Forwarded-Host", "X-Forwarded-Port", "X_Forwarded_For", "Forwarded", "X-Real-IP", "Proxy", "Proxy-Authorization",
		} {
			fields = append(fields, name, "forged")
		}
		if p.name != "HTTP/2.0" {
			fields = append(fields, "Connection", "Hop, X-Forwarded-For, Upgrade", "Hop", "1", "Upgrade", "h2c", "Keep-Alive", "1")
		}
		got := r.client(t, p).get(t, "Site.example:8/a%2Fb?x=1;y=%zz", fields...)
		request := <-seen
		assert.Equal(t, "Site.example:8 /a%2Fb?x=1;y=%zz", request.Host+" "+request.RequestURI)
		assert.Equal(t, http.Header{
			"User-Agent": {"u"}, "Cookie": {`a="x y"; b`}, "Accept-Encoding": {"br"},
			"X-Forwarded-For": {"127.0.0.1"}, "X-Real-Ip": {"127.0.0.1"}, "X-Forwarded-Proto": {p.scheme}, "X-Forwarded-Host": {"Site.example:8"},
		}, request.Header)
		got.Header.Del("Date")
		assert.Equal(t, http.Header{"Set-Cookie": {"a=1", "b=2"}, "Content-Length": {"6"}}, got.Header)
	})
}

func TestRoutes(t *testing.T) {
	named := func(name string) []*url.URL {
		return []*url.URL{upstreamOf(t, func(w http.ResponseWriter, r *http.Request) { _, _ = fmt.Fprint(w, name, " ", r.RequestURI) })}
	}
	h := hostOf(t, "site")
	h.Proxies = []config.Proxy{{Path: "/api/", Upstreams: named("api")}, {Path: "/api/v2", Upstreams: named("v2"), StripPath: true}}
	c := newRig(t, configOf(h)).client(t, protocols[0])
	for path, want := range map[string]string{
		"/": "site", "/api/../": "site", "/api/%2e%2e/": "site", "/apis": "404 Not Found\n", "/api": "301 Moved Permanently\n",
		"/api/x?": "api /api/x?", "/x/..//%61pi/y": "api /api/y", "/api/v22": "api /api/v22", "/api/v2": "v2 /", "/api/v2/a%2Fb?q": "v2 /a%2Fb?q",
	} {
		assert.Equal(t, want, c.get(t, "a"+path).text, path)
	}
}

func TestPathsPassUnchangedUnlessTheyCouldSlipPastARoute(t *testing.T) {
	named := func(name string) []*url.URL {
		return []*url.URL{upstreamOf(t, func(w http.ResponseWriter, r *http.Request) { _, _ = fmt.Fprint(w, name, " ", r.RequestURI) })}
	}
	h := hostOf(t, "site")
	h.Proxies = []config.Proxy{{Path: "/", Upstreams: named("all")}, {Path: "/admin/", Upstreams: named("admin")}, {Path: "/cut/", Upstreams: named("cut"), StripPath: true}}
	c := newRig(t, configOf(h)).wire(t, "plain")
	for path, want := range map[string]string{
		"/queues/%2F/jobs": "all /queues/%2F/jobs", "/bucket/a//b": "all /bucket/a//b", "/token/ab%2F%2Fcd%2B": "all /token/ab%2F%2Fcd%2B",
		"//a%2fb": "all //a%2fb", "/a/./b/../c": "all /a/./b/../c", `/{a}|"é%2F`: `all /{a}|"é%2F`, "//{%2F": "all //%7B%2F", "/.env": "all /.env",
		"/admin//a%2F": "admin /admin//a%2F", "/%61dmin/x": "admin /%61dmin/x",
		"/cut/a//b%2F": "cut /a//b%2F", "/cut//a": "cut //a", "/%63ut/%2F": "cut /%2F", "/cut%2Fa%2Fb": "cut /a%2Fb",

		// Only the part that decides the route is respelled.
		"//admin/a%2Fb": "admin /admin/a%2Fb", "/admin%2Fa//b": "admin /admin/a//b", "/x/../admin/a//b": "admin /admin/a//b",
		// Some server would take each of these to another route.
		"/admin/../x": "all /x", "/admin/%2e%2e/x": "all /x", "/admin%2F..%2Fx": "all /x", "/a%2Fb/../admin/": "all /a/admin/",
		"/admin/a%2Fb/../../x": "admin /admin/x", "/admin//../x": "all /x", "/cut/a%2Fb/../../x": "cut /x",
		// So would one that resolves dots before it decodes or merges slashes.
		"/x%2Fy/../admin%2Fz": "all /x/admin/z", "/.//admin//../x": "all /x",
		// Without its prefix, this one would climb above the upstream's root.
		"/cut/a%2Fb/../../cut/x": "cut /cut/x",
	} {
		assert.Equal(t, want, c.send(t, request("GET "+path)).receive(t).text, path)
	}
}

func TestUpstreamsTakeTurnsAndKeepTheirConnections(t *testing.T) {
	named := func(name string) *url.URL {
		return upstreamOf(t, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Name", name)
			w.Header().Set("Peer", r.RemoteAddr)
			echoBody(w, r)
		})
	}
	onEachProtocol(t, func(t *testing.T, p protocol) {
		c := newRig(t, proxyTo(t, refusing, named("a"), named("b"))).client(t, p)
		order, peers := "", map[string]bool{}
		for range 20 {
			got := c.start(t, "POST", "a/", strings.NewReader("content")).finish(t)
			assert.Equal(t, "content", got.text)
			order, peers[got.Header.Get("Peer")] = order+got.Header.Get("Name"), true
		}
		assert.Equal(t, strings.Repeat("ab", 10), order)
		assert.Less(t, len(peers), 20)
	})
}

func TestFailingUpstreams(t *testing.T) {
	hanging := upstreamOf(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	closing := upstreamOf(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	switching := upstreamOf(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusSwitchingProtocols) })
	onEachProtocol(t, func(t *testing.T, p protocol) {
		for upstream, status := range map[*url.URL]int{refusing: 502, closing: 502, switching: 502, silent: 504, hanging: 504} {
			settings := proxyTo(t, upstream)
			if status == http.StatusGatewayTimeout {
				settings.Limits.ConnectTimeout, settings.Limits.UpstreamTimeout = 20*time.Millisecond, 20*time.Millisecond
			}
			assert.Equal(t, status, newRig(t, settings).client(t, p).get(t, "a/").StatusCode)
		}
	})
}

func TestResponseThatBreaksOffDoesNotLookWhole(t *testing.T) {
	proceed := make(chan struct{})
	r := newRig(t, proxyTo(t, upstreamOf(t, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "half")
		w.(http.Flusher).Flush()
		<-proceed
		panic(http.ErrAbortHandler)
	})))
	onEachProtocol(t, func(t *testing.T, p protocol) {
		got := r.client(t, p).start(t, "GET", "a/", nil)
		proceed <- struct{}{}
		_, err := io.ReadAll(got.Body)
		assert.Error(t, err)
	})
}

func TestBodiesStreamBothWaysAtOnce(t *testing.T) {
	r := newRig(t, proxyTo(t, upstreamOf(t, func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		_ = control.EnableFullDuplex()
		w.Header().Set("Trailer", "Sum")
		_ = control.Flush()
		for lines := bufio.NewScanner(r.Body); lines.Scan(); _ = control.Flush() {
			_, _ = fmt.Fprintln(w, strings.ToUpper(lines.Text()))
		}
		w.Header().Set("Sum", "done")
	})))
	onEachProtocol(t, func(t *testing.T, p protocol) {
		content, upload := io.Pipe()
		got := r.client(t, p).start(t, "POST", "a/", io.MultiReader(strings.NewReader("first\n"), content))
		lines := bufio.NewScanner(got.Body)
		for _, word := range []string{"FIRST", "NEXT", "NEXT"} {
			require.True(t, lines.Scan())
			require.Equal(t, word, lines.Text())
			_, err := io.WriteString(upload, "next\n")
			require.NoError(t, err)
		}
		require.NoError(t, upload.Close())
		require.True(t, lines.Scan())
		require.False(t, lines.Scan())
		assert.Equal(t, "done", got.Trailer.Get("Sum"))
	})
}

func TestProxyOnTheWire(t *testing.T) {
	settings := proxyTo(t, upstreamOf(t, echoBody))
	settings.Limits.BodyBytes = 4
	r := newRig(t, settings)
	const chunked = "Transfer-Encoding: chunked"

	c := r.wire(t, "plain").send(t, request("POST /", "Content-Length: 2")+"ab"+request("POST /", chunked)+"2\r\ncd\r\n0\r\n\r\n"+request("GET /"))
	for _, want := range []string{"ab", "cd", ""} {
		assert.Equal(t, want, c.receive(t).text)
	}
	assert.Equal(t, http.StatusContinue, c.send(t, request("PUT /", "Content-Length: 1", "Expect: 100-continue")).receive(t).StatusCode)
	assert.Equal(t, "e", c.send(t, "e").receive(t).text)

	for content, status := range map[string]int{"5\r\nabcde\r\n0\r\n\r\n": 413, "x\r\n": 400} {
		got := r.wire(t, "plain").send(t, request("POST /", chunked)+content).receive(t)
		assert.Equal(t, status, got.StatusCode)
		assert.True(t, got.Close)
	}
	unsized := io.MultiReader(strings.NewReader("abcde"))
	assert.Equal(t, 413, r.client(t, protocols[2]).start(t, "POST", "a/", unsized).StatusCode)
}

func TestStalledUploadIs408(t *testing.T) {
	settings := proxyTo(t, upstreamOf(t, echoBody))
	settings.Limits.BodyTimeout = 20 * time.Millisecond
	r := newRig(t, settings)
	assert.Equal(t, 408, r.wire(t, "plain").send(t, request("POST /", "Content-Length: 2")+"a").receive(t).StatusCode)
	content, upload := io.Pipe()
	defer upload.Close()
	assert.Equal(t, 408, r.client(t, protocols[2]).start(t, "POST", "a/", content).StatusCode)
}

func TestClientThatLeavesFreesTheUpstream(t *testing.T) {
	arrived := make(chan *http.Request)
	settings := proxyTo(t, upstreamOf(t, func(_ http.ResponseWriter, r *http.Request) {
		arrived <- r
		<-r.Context().Done()
	}))
	settings.Limits.UpstreamTimeout, settings.AccessLog = time.Hour, t.TempDir()+"/log"
	c := newRig(t, settings).wire(t, "plain").send(t, request("GET /"))
	waiting := <-arrived
	require.NoError(t, c.Close())
	require.Eventually(t, func() bool { return waiting.Context().Err() != nil }, patience, time.Millisecond)
	awaitLog(t, settings.AccessLog, `"GET / HTTP/1.1" 499 0 `)
}

func TestWebSocketOutlivesAReloadButNotSilence(t *testing.T) {
	settings := proxyTo(t, upstreamOf(t, func(w http.ResponseWriter, r *http.Request) {
		c, in, _ := w.(http.Hijacker).Hijack()
		defer c.Close()
		_, _ = fmt.Fprintf(c, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n", r.Header.Get("Upgrade"))
		_, _ = io.Copy(c, in.Reader)
	}))
	upgrade := request("GET /", "Connection: keep-alive, Upgrade", "Upgrade: websocket")
	r := newRig(t, settings)
	c := r.wire(t, "plain").send(t, upgrade+"early\n")
	require.Equal(t, http.StatusSwitchingProtocols, c.receive(t).StatusCode)
	settings.Limits.TunnelTimeout = 20 * time.Millisecond
	r.apply(t, settings)
	c.send(t, "late\n")
	for _, want := range []string{"early\n", "late\n"} {
		line, err := c.in.ReadString('\n')
		require.NoError(t, err)
		assert.Equal(t, want, line)
	}
	_, err := io.ReadAll(r.wire(t, "plain").send(t, upgrade))
	assert.NoError(t, err, "a silent tunnel is closed")
}
