package server

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/examples/nginxlike/internal/config"
	"github.com/duet/duet/examples/nginxlike/internal/static"
)

var limits = config.Default().Limits

// connServer returns a function that serves files on a connection until it ends. Unlike conn.serve, it hides no panic.
func connServer(t testing.TB) func(net.Conn) *port {
	s := New(Environment{OpenRoot: openRoot})
	c := configOf(config.VirtualHost{Listen: []string{"plain"}, Root: "files", Files: config.DefaultFiles()})
	c.Cache.Recheck = time.Hour
	p, err := loadConfig(c, s.env)
	require.NoError(t, err)
	var ln listener
	ln.port.Store(p.ports[0])
	return func(raw net.Conn) *port {
		defer raw.Close()
		c := newConn(s, &ln, raw)
		_ = c.raw.rearm()
		newSession().serve(c, &c.raw, nil)
		return c.port
	}
}

// A scriptedConn delivers a request some times over, each in a Read of its own.
type scriptedConn struct {
	net.Conn
	request           string
	times             int
	unread            string
	out               io.Writer
	writes, deadlines int
	last              []byte // what the last Write was given
}

func (c *scriptedConn) Read(p []byte) (int, error) {
	if c.unread == "" {
		if c.times == 0 {
			return 0, io.EOF
		}
		c.unread, c.times = c.request, c.times-1
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

func (c *scriptedConn) Write(p []byte) (int, error) {
	c.writes, c.last = c.writes+1, p
	return c.out.Write(p)
}

func (*scriptedConn) Close() error                       { return nil }
func (*scriptedConn) LocalAddr() net.Addr                { return &net.TCPAddr{} }
func (*scriptedConn) RemoteAddr() net.Addr               { return &net.TCPAddr{} }
func (c *scriptedConn) SetReadDeadline(time.Time) error  { c.deadlines++; return nil }
func (c *scriptedConn) SetWriteDeadline(time.Time) error { c.deadlines++; return nil }

func TestExchanges(t *testing.T) {
	const chunked, length = "Transfer-Encoding: chunked", "content-length: 5"
	for name, c := range map[string]struct {
		request     string
		status      int
		body, field string
		closes      bool
	}{
		"index":            {request("GET /docs/"), 200, "docs", "Content-Type: text/html; charset=utf-8", false},
		"escaped":          {request("GET /a%20b.txt?x"), 200, "spaced", "Content-Length: 6", false},
		"streamed":         {request("GET /large.txt"), 200, string(files["large.txt"].Data), "Content-Length: 9437184", false},
		"HEAD":             {request("HEAD /8k"), 200, "", "Content-Length: 8192", false},
		"HEAD of streamed": {request("HEAD /large.txt"), 200, "", "Content-Length: 9437184", false},
		"HEAD of absent":   {request("HEAD /absent"), 404, "", "", false},
		"not modified":     {request("GET /8k", "if-none-match: *"), 304, "", "Last-Modified: ", false},
		"redirect":         {request("GET /x/..//docs?a=%0d"), 301, "301 Moved Permanently\n", "Location: /docs/?a=%0d\r\n", false},
		"above the root":   {request("GET /%2e%2e/docs/"), 400, "400 Bad Request\n", "", true},
		"no index":         {request("GET /"), 403, "403 Forbidden\n", "", false},
		"POST":             {request("POST /8k", length) + "hello", 405, "405 Method Not Allowed\n", "Allow: GET, HEAD", false},
		"chunked":          {request("GET /docs/", chunked) + "0\r\n\r\n", 200, "docs", "", false},
		"trailer":          {request("GET /docs/", chunked) + "1\r\nx\r\n0\r\nA: b\r\n\r\n", 200, "docs", "", false},
		"bare line feeds":  {"\nGET /docs/ HTTP/1.1\nHost: a\n\n", 200, "docs", "", false},
		"large cookie":     {request("GET /docs/", "Cookie: "+strings.Repeat("a", 31<<10)), 200, "docs", "", false},
		"HTTP/1.0":         {"GET /docs/ HTTP/1.0\r\n\r\n", 200, "docs", "", true},
		"HTTP/1.0, kept":   {"GET /docs/ HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n", 200, "docs", "Connection: keep-alive", false},
		"unwanted body":    {request("PUT /8k", length, "Expect: 100-continue"), 405, "405 Method Not Allowed\n", "", true},

		"folded field":        {request("GET /docs/", "A: b", " c"), 400, "400 Bad Request\n", "", true},
		"bad chunk":           {request("GET /docs/", chunked) + "1\nx\n0\n\n", 400, "400 Bad Request\n", "", true},
		"large chunks":        {request("GET /docs/", chunked) + "100001\r\n" + strings.Repeat("a", 1<<20+1), 413, "413 Request Entity Too Large\n", "", true},
		"long line":           {request("GET /" + strings.Repeat("a", maxTargetBytes)), 414, "414 Request URI Too Long\n", "", true},
		"length and encoding": {request("GET /docs/", length, chunked) + "0\r\n\r\n", 400, "400 Bad Request\n", "", true},
		"encoding and length": {request("GET /docs/", chunked, length) + "0\r\n\r\n", 400, "400 Bad Request\n", "", true},
		"length and identity": {request("GET /docs/", length, "Transfer-Encoding: identity") + "hello", 400, "400 Bad Request\n", "", true},
		"garbage":             {"\x16\x03\x01\r\n\r\n", 400, "400 Bad Request\n", "", true},
		"large body":          {request("POST /", "Content-Length: 1048577"), 413, "413 Request Entity Too Large\n", "", true},
		"large head":          {request("GET /", "A: "+strings.Repeat("a", 32<<10)), 431, "431 Request Header Fields Too Large\n", "", true},
	} {
		t.Run(name, func(t *testing.T) {
			var out bytes.Buffer
			connServer(t)(&scriptedConn{request: c.request, times: 2, out: &out})
			assert.Contains(t, out.String(), c.field)
			method, _, _ := strings.Cut(c.request, " ")
			in := bufio.NewReader(&out)
			for range 2 {
				response, err := http.ReadResponse(in, &http.Request{Method: method})
				require.NoError(t, err)
				body, err := io.ReadAll(response.Body)
				require.NoError(t, err)
				require.NoError(t, response.Body.Close())
				assert.Equal(t, c.status, response.StatusCode)
				assert.Equal(t, c.body, string(body))
				if assert.Equal(t, c.closes, response.Close); c.closes {
					break
				}
			}
			_, err := in.ReadByte()
			assert.ErrorIs(t, err, io.EOF)
		})
	}
}

func FuzzAnyInputGetsAWellFormedAnswer(f *testing.F) {
	f.Add(request("GET /docs?a", "If-None-Match: *"))
	f.Add(request("GET http://a/8k", "Range: bytes=0-1,5-"))
	f.Add(request("GET /8k", "Transfer-Encoding: chunked") + "1\r\na\r\n0\r\n\r\n")
	serve := connServer(f)
	f.Fuzz(func(t *testing.T, in string) {
		var out bytes.Buffer
		serve(&scriptedConn{request: in, times: 1, out: &out})
		require.Regexp(t, `^($|HTTP/1\.1 ([1-4]\d\d|501|505) )`, out.String())
	})
}

func TestCacheHitTakesNoAllocationAndNoDeadline(t *testing.T) {
	const requests = 2000
	for path, writes := range map[string]int{"/8k": 1, "/4m": 2} {
		serve := connServer(t)
		browser := request("GET "+path+"?v=1", "Accept-Encoding: gzip, br", "Cookie: a=b", "User-Agent: c", "Referer: d")
		perConnection := testing.AllocsPerRun(1, func() {
			c := &scriptedConn{request: browser, times: requests, out: io.Discard}
			serve(c)
			require.Equal(t, writes*requests, c.writes)
			require.Less(t, c.deadlines, requests/10)
		})
		if !poolsLeak {
			assert.Less(t, perConnection, requests/10.0, path)
		}
	}
}

func TestLargeCachedFileIsNotCopied(t *testing.T) {
	c := &scriptedConn{request: request("GET /4m"), times: 1, out: io.Discard}
	kept := connServer(t)(c).fallback.respond(time.Now(), &static.Request{Method: []byte("GET"), Path: []byte("/4m")})
	cached := &scriptedConn{out: io.Discard}
	_, err := kept.Body.WriteTo(cached)
	require.NoError(t, err)
	assert.Same(t, &cached.last[0], &c.last[0])
}

// overPipe runs client against the server on a virtual clock.
func overPipe(t *testing.T, client func(t *testing.T, c wire)) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		defer near.Close()
		go connServer(t)(far)
		client(t, wire{near, bufio.NewReader(near)})
	})
}

func TestQuietClientsAreDropped(t *testing.T) {
	for sent, want := range map[string]struct {
		after  time.Duration
		answer string
	}{
		"":                                      {limits.HeaderTimeout, "^$"},
		"GET /8k HT":                            {limits.HeaderTimeout, "^HTTP/1.1 408 "},
		request("GET /8k"):                      {limits.IdleTimeout, "^HTTP/1.1 200 "},
		request("GET /8k") + "G":                {limits.HeaderTimeout, "xHTTP/1.1 408 "},
		request("GET /8k", "Content-Length: 1"): {limits.BodyTimeout, "^HTTP/1.1 408 "},
	} {
		overPipe(t, func(t *testing.T, c wire) {
			start := time.Now()
			got, err := io.ReadAll(c.send(t, sent))
			require.NoError(t, err)
			assert.Regexp(t, want.answer, string(got))
			assert.WithinRange(t, time.Now(), start.Add(want.after), start.Add(want.after*9/8+2*time.Second))
		})
	}
}

func TestDrippingHeaderGainsNoTime(t *testing.T) {
	overPipe(t, func(t *testing.T, c wire) {
		c.send(t, "GET / HTTP/1.1\r\n")
		for range 4 {
			time.Sleep(limits.HeaderTimeout / 4)
			c.send(t, "A: b\r\n")
		}
		start := time.Now()
		assert.Equal(t, http.StatusRequestTimeout, c.receive(t).StatusCode)
		assert.Less(t, time.Since(start), limits.HeaderTimeout/8)
	})
}

func TestBusyConnectionOutlastsEveryTimeout(t *testing.T) {
	overPipe(t, func(t *testing.T, c wire) {
		for range 5 {
			for _, b := range request("GET /docs/") {
				c.send(t, string(b))
			}
			assert.Equal(t, "docs", c.receive(t).text)
			time.Sleep(limits.IdleTimeout - time.Second)
		}
	})
}

func TestDownloadMayBeSlowButNotStalled(t *testing.T) {
	for _, path := range []string{"/4m", "/large.txt"} {
		for pause, want := range map[time.Duration]error{limits.SendTimeout - time.Second: io.EOF, limits.SendTimeout * 5 / 4: io.ErrUnexpectedEOF} {
			overPipe(t, func(t *testing.T, c wire) {
				response, err := http.ReadResponse(c.send(t, request("GET "+path)).in, nil)
				require.NoError(t, err)
				defer response.Body.Close()
				for err == nil {
					time.Sleep(pause)
					_, err = io.CopyN(io.Discard, response.Body, 100_000)
				}
				assert.Equal(t, want, err)
			})
		}
	}
}

func BenchmarkCached8KiB(b *testing.B) {
	b.ReportAllocs()
	connServer(b)(&scriptedConn{request: request("GET /8k"), times: b.N, out: io.Discard})
}
