package server

import (
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/duet/duet/examples/nginxlike/internal/config"
	"github.com/duet/duet/examples/nginxlike/internal/static"
)

var loopback = []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}

func ruleOf(pattern string, pairs ...string) (rule config.HeaderRule) {
	rule.Patterns = strings.Fields(pattern)
	for ; len(pairs) > 0; pairs = pairs[2:] {
		rule.Fields = append(rule.Fields, static.Field{Name: pairs[0], Value: pairs[1]})
	}
	return rule
}

func TestFallbackAndHeaders(t *testing.T) {
	h := hostOf(t, "files")
	h.Files.Fallback = "/docs/index.html"
	h.Proxies = []config.Proxy{{Path: "/api/", Upstreams: upstreamsOf(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Powered-By", "tests")
		w.Header().Set("Cache-Control", "private")
		if r.URL.Path == "/api/missing" {
			w.WriteHeader(http.StatusNotFound)
		}
	})}}
	h.Headers = []config.HeaderRule{
		ruleOf("", "Strict-Transport-Security", "max-age=1", "Cache-Control", "max-age=2", "X-Powered-By", ""),
		ruleOf("/8k /assets/*", "Cache-Control", "immutable", "Etag", ""), ruleOf("*.html", "Cache-Control", "no-cache"),
	}
	r := newRig(t, configOf(h))
	onEachProtocol(t, func(t *testing.T, p protocol) {
		c := r.client(t, p)
		for path, want := range map[string]struct {
			status      int
			text, cache string
		}{
			"/users/42": {200, "docs", "no-cache"}, "/assets/gone.js": {200, "docs", "no-cache"}, "/": {200, "docs", "no-cache"},
			"/docs/": {200, "docs", "no-cache"}, "/a%20b.txt": {200, "spaced", "max-age=2"}, "/8k": {200, "xxxx", "immutable"},
			"/.env": {404, "404", ""}, "/.well-known/acme-challenge/x": {404, "404", ""}, "/docs": {301, "301", ""},
			"/api/": {200, "", "max-age=2"}, "/api/missing": {404, "", "private"},
		} {
			got := c.get(t, "site"+path)
			assert.Equal(t, []any{want.status, want.cache}, []any{got.StatusCode, strings.Join(got.Header["Cache-Control"], "|")}, path)
			assert.True(t, strings.HasPrefix(got.text, want.text), path)
			assert.Equal(t, "max-age=1", got.Header.Get("Strict-Transport-Security"), path)
			assert.NotContains(t, got.Header, "X-Powered-By", path)
		}
		assert.NotContains(t, c.get(t, "site/8k").Header, "Etag")
		assert.Equal(t, http.StatusNotFound, c.start(t, "POST", "site/users/42", nil).finish(t).StatusCode)
	})

	h.Files.Fallback = "/absent.html"
	r.apply(t, configOf(h))
	assert.Equal(t, http.StatusNotFound, r.client(t, protocols[0]).get(t, "site/users/42").StatusCode)
}

func TestARuleLeavesTheTypeOfSeveralRanges(t *testing.T) {
	h := hostOf(t, "files")
	h.Proxies = []config.Proxy{{Path: "/api/", Upstreams: upstreamsOf(t, func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "a.txt", time.Time{}, strings.NewReader("some text"))
	})}}
	h.Headers = []config.HeaderRule{ruleOf("", "Content-Type", "application/pdf")}
	c := newRig(t, configOf(h)).client(t, protocols[0])
	for _, path := range []string{"site/8k", "site/api/"} {
		assert.Equal(t, "application/pdf", c.get(t, path, "Range", "bytes=0-1").Header.Get("Content-Type"), path)
		assert.Contains(t, c.get(t, path, "Range", "bytes=0-1,5-6").Header.Get("Content-Type"), "multipart/byteranges; boundary=", path)
	}
}

func TestPatterns(t *testing.T) {
	for text, paths := range map[string][2]string{
		"/a":       {"/a", "/a/ /ab /b/a"},
		"/a/*":     {"/a/ /a/b/c", "/a /ab"},
		"*.js":     {"/.js /a/b.js", "/a.json /js"},
		"/a*a":     {"/aa /a/b/a", "/a"},
		"/*/x/*.y": {"/a/x/.y /a/b/x/c/d.y", "/x/a.y /a/x/y"},
	} {
		p := newHeaderRules([]config.HeaderRule{{Patterns: []string{text}}})[0].patterns[0]
		for i, want := range []bool{true, false} {
			for path := range strings.FieldsSeq(paths[i]) {
				assert.Equal(t, want, p.matches([]byte(path)), "%s, %s", text, path)
			}
		}
	}
}

func TestRedirectToHTTPS(t *testing.T) {
	h := hostOf(t, "files")
	h.RedirectHTTPS, h.ListenTLS = true, []string{":8443"}
	c := configOf(h)
	r := newRig(t, c)
	ask := func(line string, fields ...string) []any {
		got := r.wire(t, "plain").send(t, request(line, fields...)).receive(t)
		return []any{got.StatusCode, got.Header.Get("Location")}
	}
	assert.Equal(t, []any{301, "https://a:8443//a%2Fb%22?x=%3C;y"}, ask(`GET //a%2Fb"?x=<;y`))
	assert.Equal(t, []any{308, "https://a:8443/form"}, ask("POST /form", "Content-Length: 0"))
	assert.Equal(t, []any{404, ""}, ask("GET /.well-known/acme-challenge/token"))
	assert.Equal(t, 301, ask("GET /.well-known/acme-challenge/../../8k")[0])
	assert.Equal(t, 301, ask("GET /8k", "X-Forwarded-Proto: https")[0], "the client is not trusted")
	assert.Equal(t, http.StatusOK, r.client(t, protocol{"HTTP/2.0", "https", ":8443"}).get(t, "a/8k").StatusCode)

	c.TrustedProxies = loopback
	r.apply(t, c)
	assert.Equal(t, []any{200, ""}, ask("GET /8k", "X-Forwarded-Proto: https"))
	assert.Equal(t, []any{301, "https://a/8k"}, ask("GET /8k", "X-Forwarded-Proto: http", "X-Forwarded-For: 198.18.0.7"))
}
