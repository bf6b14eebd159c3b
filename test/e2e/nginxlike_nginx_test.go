//go:build linux

package e2e

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"io"
	"io/fs"
	"mime"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
)

// webNginxConfig departs from nginx's defaults only to switch on what nginxlike does by default.
const webNginxConfig = `
daemon off;
master_process off;
pid nginx.pid;
error_log stderr crit;
events {}
http {
	access_log off;
	client_body_temp_path temp; fastcgi_temp_path temp; proxy_temp_path temp; scgi_temp_path temp; uwsgi_temp_path temp;
	types { text/html html; text/plain txt; }
	default_type application/octet-stream;
	charset utf-8;
	absolute_redirect off;
	if_modified_since before;
	gzip on; gzip_static on; gzip_types text/plain; gzip_min_length 256;
	server {
		listen 127.0.0.1:8080;
		listen 127.0.0.1:8443 ssl http2;
		ssl_certificate site.pem;
		ssl_certificate_key site.key;
		root www;
		location ~ /\.(?!well-known(/|$)) { return 404; }
	}
}`

// oddSite makes a synthetic site, and returns the directory around it.
func oddSite(t *testing.T) string {
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	_, _ = io.WriteString(zipper, "from the gzip file")
	require.NoError(t, zipper.Close())
	large, err := io.ReadAll(randomBytes(100_000))
	require.NoError(t, err)
	files := map[string]string{
		"digits.txt": "0123456789", "empty": "", "large": string(large), "prose.txt": strings.Repeat("some words ", 100),
		"packed.txt": "from the plain file", "packed.txt.gz": packed.String(), "onlypacked.txt.gz": packed.String(),
	}
	for _, name := range []string{
		"index.html", "docs/index.html", "bare/file", "odd/index.html/file", "a dir/file", "../private",
		".hidden", ".git/config", ".well-known/token", "a b", "a+b", "100%", "what?", "hash#", "café", "caf\xe9", "line\nbreak",
	} {
		files[name] = "this is " + name
	}
	dir := webDir(t, files)
	root := filepath.Join(dir, "www")
	modified, err := http.ParseTime(webModified)
	require.NoError(t, err)
	require.NoError(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		return cmp.Or(err, os.Chtimes(path, modified, modified))
	}))
	for name, target := range map[string]string{"link": "digits.txt", "dirlink": "docs", "dangling": "absent", "loop": "loop", "outside": "../private"} {
		require.NoError(t, os.Symlink(target, filepath.Join(root, name)))
	}
	require.NoError(t, syscall.Mkfifo(filepath.Join(root, "fifo"), 0o644))
	return dir
}

func TestNginxlikeAnswersAsNginxDoes(t *testing.T) {
	ns, dir := webNamespace(t), oddSite(t)
	startNginx(t, ns, dir, "")
	// The file called large is streamed, and the others are cached.
	startWeb(t, ns, "local", webConfig(t, dir, webHost+"[cache]\nfile_size = '64 KiB'"))

	for name, pair := range map[string][2]webPeer{
		"HTTP/1.1": {{ns, "127.0.0.1:8080", false}, {ns, "127.0.0.1:80", false}},
		"HTTP/2":   {{ns, "127.0.0.1:8443", true}, {ns, "127.0.0.1:443", true}},
	} {
		t.Run(name, func(t *testing.T) {
			nginx, ours := pair[0], pair[1]
			var same, explained int
			for _, c := range webCases() {
				if c.raw != "" && ours.http2 {
					continue
				}
				label := fmt.Sprintf("%.150q", fmt.Sprint(c.method, " ", c.target, c.fields, c.raw))
				want, got := nginx.ask(t, c), ours.ask(t, c)
				if ours.http2 {
					c.ours = cmp.Or(c.oursOnHTTP2, c.ours)
				}
				if c.ours != 0 {
					assert.Equal(t, c.ours, got.Status, label)
					t.Logf("%s: %d, and from nginx %d", label, got.Status, want.Status)
					explained++
				} else if assert.Equal(t, want, got, label) {
					same++
				}
			}
			t.Logf("%d requests get the same answer, and %d differ on purpose", same, explained)
		})
	}
}

// A webOutcome is what two servers can agree on. The text of error pages, tags and boundaries is each one's own.
type webOutcome struct {
	Status                                  int
	Body, Range, Coding, Location, Modified string
}

// webReset is the status of an HTTP/2 request that was refused by a reset.
const webReset = -1

type webPeer struct {
	ns      *testnet.Namespace
	address string
	http2   bool
}

func (p webPeer) ask(t *testing.T, c webCase) webOutcome {
	if fields := strings.Join(c.fields, "\n"); strings.Contains(fields, "ETAG") {
		_, header, _ := p.exchange(t, webCase{method: "HEAD", target: c.target})
		c.fields = strings.Split(strings.ReplaceAll(fields, "ETAG", cmp.Or(header.Get("ETag"), `"none"`)), "\n")
	}
	status, header, body := p.exchange(t, c)
	outcome := webOutcome{Status: status, Range: header.Get("Content-Range"), Coding: header.Get("Content-Encoding")}
	outcome.Location, _ = url.PathUnescape(header.Get("Location"))
	if status != http.StatusOK && status != http.StatusPartialContent {
		return outcome
	}
	outcome.Modified = header.Get("Last-Modified")
	if _, parameters, _ := mime.ParseMediaType(header.Get("Content-Type")); parameters["boundary"] != "" {
		body = bytes.ReplaceAll(body, []byte(parameters["boundary"]), []byte("BOUNDARY"))
	}
	if outcome.Coding == "gzip" {
		unzipped, err := gzip.NewReader(bytes.NewReader(body))
		require.NoError(t, err)
		body, err = io.ReadAll(unzipped)
		require.NoError(t, err)
	}
	outcome.Body = string(body)
	if len(body) > 1000 {
		outcome.Body = fmt.Sprintf("%d bytes, %x", len(body), sha256.Sum256(body))
	}
	return outcome
}

func (p webPeer) exchange(t *testing.T, c webCase) (status int, header http.Header, body []byte) {
	conn := testrig.In(t, p.ns, func() (net.Conn, error) { return net.DialTimeout("tcp", p.address, patience) })
	defer conn.Close()
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	if p.http2 {
		cheap := &tls.Config{InsecureSkipVerify: true, NextProtos: []string{"h2"}, CurvePreferences: []tls.CurveID{tls.CurveP256}}
		return exchangeFrames(t, tls.Client(conn, cheap), c)
	}
	lines := append([]string{c.method + " " + c.target + " HTTP/1.1", "Host: a"}, c.fields...)
	_, err := io.WriteString(conn, cmp.Or(c.raw, strings.Join(lines, "\r\n")+"\r\n\r\n"))
	require.NoError(t, err)
	for in := bufio.NewReader(conn); ; {
		response, err := http.ReadResponse(in, &http.Request{Method: c.method})
		if err != nil { // such as HTTP/0.9's bare content
			return 0, nil, nil
		}
		body, err = io.ReadAll(response.Body)
		require.NoError(t, cmp.Or(err, response.Body.Close()))
		if response.StatusCode != http.StatusContinue {
			return response.StatusCode, response.Header, body
		}
	}
}

// exchangeFrames sends what a client library would mend or refuse.
func exchangeFrames(t *testing.T, conn net.Conn, c webCase) (status int, header http.Header, body []byte) {
	var block, out bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for _, field := range append([]string{":method: " + c.method, ":scheme: https", ":authority: a", ":path: " + c.target}, c.fields...) {
		name, value, _ := strings.Cut(field, ": ")
		require.NoError(t, encoder.WriteField(hpack.HeaderField{Name: strings.ToLower(name), Value: value}))
	}
	const window = 1 << 20
	out.WriteString(http2.ClientPreface)
	framer := http2.NewFramer(&out, conn)
	framer.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	require.NoError(t, framer.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: window}))
	require.NoError(t, framer.WriteWindowUpdate(0, window))
	require.NoError(t, framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: block.Bytes(), EndStream: true, EndHeaders: true}))
	_, err := out.WriteTo(conn)
	require.NoError(t, err)
	for header = (http.Header{}); ; {
		frame, err := framer.ReadFrame()
		if err != nil {
			return webReset, nil, nil
		}
		ended := false
		switch f := frame.(type) {
		case *http2.RSTStreamFrame, *http2.GoAwayFrame:
			return webReset, nil, nil
		case *http2.MetaHeadersFrame:
			status, _ = strconv.Atoi(f.PseudoValue("status"))
			for _, field := range f.RegularFields() {
				header.Add(field.Name, field.Value)
			}
			ended = f.StreamEnded()
		case *http2.DataFrame:
			body, ended = append(body, f.Data()...), f.StreamEnded()
		}
		if ended {
			return status, header, body
		}
	}
}
