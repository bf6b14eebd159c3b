package main

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/valyala/fasthttp"

	"github.com/duet/duet/examples/nginxlike/static"
)

var files = fstest.MapFS{
	"docs/index.html": {Data: []byte("docs")},
	"a b.txt":         {Data: []byte("spaced")},
	"8k":              {Data: bytes.Repeat([]byte("x"), 8<<10)},
	"31k":             {Data: bytes.Repeat([]byte("x"), 31<<10)},
	"large":           {Data: bytes.Repeat([]byte("12345"), 1<<20)},
}

func testServer() *fasthttp.Server { return newServer(static.NewSite(files, cacheLimits)) }

func request(line string, fields ...string) string {
	return strings.Join(append([]string{line + " HTTP/1.1", "Host: a"}, fields...), "\r\n") + "\r\n\r\n"
}

// A scriptedConn delivers a request some times over, each in a Read of its own.
type scriptedConn struct {
	net.Conn
	request string
	times   int
	unread  string
	out     io.Writer
	writes  int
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
	c.writes++
	return c.out.Write(p)
}

func (*scriptedConn) Close() error                     { return nil }
func (*scriptedConn) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (*scriptedConn) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (*scriptedConn) SetReadDeadline(time.Time) error  { return nil }
func (*scriptedConn) SetWriteDeadline(time.Time) error { return nil }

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
		"streamed":         {request("GET /large"), 200, string(files["large"].Data), "Content-Length: 5242880", false},
		"HEAD":             {request("HEAD /8k"), 200, "", "Content-Length: 8192", false},
		"HEAD of streamed": {request("HEAD /large"), 200, "", "Content-Length: 5242880", false},
		"HEAD of absent":   {request("HEAD /absent"), 404, "", "", false},
		"not modified":     {request("GET /8k", "if-none-match: *"), 304, "", "Last-Modified: ", false},
		"redirect":         {request("GET /x/..//docs?a=%0d"), 301, "301 Moved Permanently\n", "Location: /docs/?a=%0d\r\n", false},
		"above the root":   {request("GET /%2e%2e/%2e%2e/docs/"), 200, "docs", "", false},
		"no index":         {request("GET /"), 403, "403 Forbidden\n", "", false},
		"POST":             {request("POST /8k", length) + "hello", 405, "405 Method Not Allowed\n", "Allow: GET, HEAD", false},
		"chunked":          {request("GET /docs/", chunked) + "0\r\n\r\n", 200, "docs", "", false},

		"length and encoding": {request("GET /docs/", length, chunked) + "0\r\n\r\n", 400, "400 Bad Request\n", "", true},
		"encoding and length": {request("GET /docs/", chunked, length) + "0\r\n\r\n", 400, "400 Bad Request\n", "", true},
		"length and identity": {request("GET /docs/", length, "Transfer-Encoding: identity") + "hello", 400, "400 Bad Request\n", "", true},
		"garbage":             {"\x16\x03\x01\r\n\r\n", 400, "400 Bad Request\n", "", true},
		"large body":          {request("POST /", "Content-Length: 65537"), 413, "413 Request Entity Too Large\n", "", true},
		"large head":          {request("GET /" + strings.Repeat("a", maxHeadBytes)), 431, "431 Request Header Fields Too Large\n", "", true},
	} {
		t.Run(name, func(t *testing.T) {
			var out bytes.Buffer
			_ = testServer().ServeConn(&scriptedConn{request: c.request, times: 2, out: &out})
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
	f.Add(request("GET /8k", "Content-Length: 5", "Transfer-Encoding: chunked") + "0\r\n\r\n")
	server := testServer()
	f.Fuzz(func(t *testing.T, in string) {
		var out bytes.Buffer
		_ = server.ServeConn(&scriptedConn{request: in, times: 1, out: &out})
		require.Regexp(t, `^($|HTTP/1\.[01] [1-4]\d\d )`, out.String())
	})
}

func TestCachedFileTakesTwoWritesAndNoAllocation(t *testing.T) {
	const requests = 2000
	for _, path := range []string{"/8k", "/31k"} {
		server := testServer()
		perConnection := testing.AllocsPerRun(1, func() {
			c := &scriptedConn{request: request("GET " + path), times: requests, out: io.Discard}
			require.NoError(t, server.ServeConn(c))
			require.Equal(t, 2*requests, c.writes)
		})
		assert.Less(t, perConnection, requests/10.0, path)
	}
}

// overPipe runs client against the server on a virtual clock.
func overPipe(t *testing.T, client func(t *testing.T, c net.Conn)) {
	// fasthttp starts a goroutine for Date on first use, which must stay outside the bubble.
	require.NoError(t, testServer().ServeConn(&scriptedConn{request: request("GET /8k"), times: 1, out: io.Discard}))
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		defer near.Close()
		go func() { _ = testServer().ServeConn(far) }()
		client(t, near)
	})
}

func TestQuietClientsAreDropped(t *testing.T) {
	for sent, want := range map[string]struct {
		after  time.Duration
		status string
	}{
		"GET /8k HT":       {requestTimeout, "HTTP/1.1 408 "},
		request("GET /8k"): {idleTimeout, "HTTP/1.1 200 "},
	} {
		overPipe(t, func(t *testing.T, c net.Conn) {
			start := time.Now()
			_, err := io.WriteString(c, sent)
			require.NoError(t, err)
			got, err := io.ReadAll(c)
			require.NoError(t, err)
			assert.Regexp(t, "^"+want.status, string(got))
			assert.Equal(t, want.after, time.Since(start))
		})
	}
}

func TestDownloadMayBeSlowButNotStalled(t *testing.T) {
	for pause, want := range map[time.Duration]error{sendTimeout - time.Second: io.EOF, sendTimeout + time.Second: io.ErrUnexpectedEOF} {
		overPipe(t, func(t *testing.T, c net.Conn) {
			_, err := io.WriteString(c, request("GET /large"))
			require.NoError(t, err)
			response, err := http.ReadResponse(bufio.NewReader(c), nil)
			require.NoError(t, err)
			defer response.Body.Close()
			for err == nil {
				time.Sleep(pause)
				_, err = io.CopyN(io.Discard, response.Body, 256<<10)
			}
			assert.Equal(t, want, err)
		})
	}
}

func BenchmarkCached8KiB(b *testing.B) {
	b.ReportAllocs()
	require.NoError(b, testServer().ServeConn(&scriptedConn{request: request("GET /8k"), times: b.N, out: io.Discard}))
}
