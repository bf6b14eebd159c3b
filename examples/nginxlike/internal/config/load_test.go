package config

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/duet/duet/examples/nginxlike/internal/static"
)

const samplePath = "../../sample/nginxlike.toml"

func sampleText(t testing.TB) string {
	text, err := os.ReadFile(samplePath)
	require.NoError(t, err)
	return string(text)
}

func TestSample(t *testing.T) {
	c, err := Load(samplePath)
	require.NoError(t, err)
	assert.Equal(t, Default().Limits, c.Limits)
	assert.Equal(t, Default().Cache, c.Cache)
	require.Len(t, c.Hosts, 2)
	assert.Equal(t, VirtualHost{
		Place: samplePath + ":8", Names: []string{"*.example.com", "example.com", "localhost"}, Listen: []string{":8080"},
		Root: "../../sample/www", Files: DefaultFiles(),
		Proxies: []Proxy{{Path: "/api/", Upstreams: []*url.URL{{Scheme: "http", Host: "127.0.0.1:9001"}, {Scheme: "http", Host: "127.0.0.1:9002"}}, BodyBytes: 10 << 20}},
		Headers: []HeaderRule{
			{Fields: []static.Field{{Name: "X-Content-Type-Options", Value: "nosniff"}}},
			{Patterns: []string{"/assets/*", "*.woff2"}, Fields: []static.Field{{Name: "Cache-Control", Value: "max-age=31536000, immutable"}}},
		},
	}, c.Hosts[0])
	assert.True(t, c.Hosts[1].Files.Listings)
}

func TestSampleAsPeopleSaveIt(t *testing.T) {
	path, sample := filepath.Join(t.TempDir(), "site.toml"), sampleText(t)
	load := func(text string) *Config {
		require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
		c, err := Load(path)
		require.NoError(t, err)
		for i := range c.Hosts {
			c.Hosts[i].Place = ""
		}
		return c
	}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sample)
	require.NoError(t, err)
	want := load(sample)
	for name, text := range map[string]string{
		"BOM":             "\ufeff" + sample,
		"UTF-16":          utf16,
		"CRLF":            strings.ReplaceAll(sample, "\n", "\r\n"),
		"blank lines":     strings.ReplaceAll(sample, "\n", " \n\t\n  "),
		"no last newline": strings.TrimSpace(sample),
		"capital keys":    regexp.MustCompile(`(?m)^(\w+ =|\[.*)`).ReplaceAllStringFunc(sample, strings.ToUpper),
		"mixed headings":  strings.Replace(sample, "[[host]]", "[[Host]]", 1),
		"host names":      strings.ReplaceAll(sample, `example.com"`, `Example.COM."`),
		"lone values":     strings.ReplaceAll(sample, `[":8080"]`, `"0.0.0.0:8080"`),
		"units":           strings.NewReplacer(`"32 KiB"`, "32768", "65536", `"65536"`, `"1 MiB"`, `"1mib"`, `"60s"`, `"1 M"`).Replace(sample),
	} {
		assert.Equal(t, want, load(text), name)
	}
}

func TestIPv6Addresses(t *testing.T) {
	c, err := parse("a.toml", []byte(`[host]
		listen = ["0.0.0.0:80", "[::]:80", "[2001:2:0::A]:80", "[2001:2::a]:80", "[::ffff:198.18.0.2]:80", "[fe80::1%enP1]:80"]
		proxy = [{ upstreams = ["[2001:2::A]:81", "https://[2001:2::1]", "[fe80::1%enP1]:81"] }]`))
	require.NoError(t, err)
	assert.Equal(t, []string{":80", "[2001:2::a]:80", "198.18.0.2:80", "[fe80::1%enP1]:80"}, c.Hosts[0].Listen)
	assert.Equal(t, []*url.URL{
		{Scheme: "http", Host: "[2001:2::a]:81"}, {Scheme: "https", Host: "[2001:2::1]"}, {Scheme: "http", Host: "[fe80::1%enP1]:81"},
	}, c.Hosts[0].Proxies[0].Upstreams)

	for _, line := range []string{"listen = '::1:80'", "listen = ':80'\nproxy = [{ upstreams = '2001:2::1:81' }]"} {
		_, err := parse("a.toml", []byte("[host]\nroot = 'www'\n"+line))
		assert.ErrorContains(t, err, "IPv6 address in brackets", line)
	}
}

func TestPathsAndNames(t *testing.T) {
	c, err := parse("/etc/site/a.toml", []byte(`access_log = "log"
		[host]
		names = ["Bücher.example", "[::0001]"]
		listen = "*:80"
		disk = "file:site.img?io=plain"
		proxy = [{ upstreams = ["HTTPS://Back.example/", "UNIX:App.sock", "unix:///run/a", "unix:81"] }]`))
	require.NoError(t, err)
	h := c.Hosts[0]
	assert.Equal(t, []string{"/etc/site/log", "file:/etc/site/site.img?io=plain", "/"}, []string{c.AccessLog, h.Disk, h.Root})
	assert.Equal(t, []string{"[::1]", "xn--bcher-kva.example"}, h.Names)
	assert.Equal(t, "[https://back.example unix:///etc/site/App.sock unix:///run/a http://unix:81]", fmt.Sprint(h.Proxies[0].Upstreams))
}

func TestImageIsRelativeToTheFileHoweverItIsWritten(t *testing.T) {
	for disk, want := range map[string]string{
		"a.img": "file:/etc/a.img", "file://a.img": "file:/etc/a.img", "file:///a.img": "file:/a.img", "./a:b": "file:/etc/a:b", "tcp://a:1/b": "tcp://a:1/b",
	} {
		c, err := parse("/etc/a.toml", []byte("[[host]]\nlisten = ':80'\ndisk = '"+disk+"'"))
		require.NoError(t, err)
		assert.Equal(t, want, c.Hosts[0].Disk)
	}
}

func TestMistakesNameTheirLineAndCure(t *testing.T) {
	const host = "[[host]]\nlisten = ':80'\nroot = 'www'\n" // lines 1 to 3
	const proxy = host + "[[host.proxy]]\n"
	for text, want := range map[string]string{
		"":                                    `1: there is nothing to serve`,
		"server {\n listen 80;\n}":            `1: .*nginx's own language`,
		"\r\n\r\nlog = 1\r\n" + host:          `3: unknown key "log"; the keys here are access_log`,
		"[[host]]\nlisten = ':80'\nrot = 'a'": `3: unknown key "rot"`,
		host + host + "\nlisting = true":      `8: unknown key "listing"`,
		host + "[limit]\nconnections = 1":     `4: unknown key "limit"`,
		host + "access_log = 'log'":           `4: unknown key "access_log"`,
		host + "proxy = [\n{ to = 'a' }]":     `5: unknown key "to"`,
		host + "ROOT = 'other'":               `4: .*root`,
		host + "# caf\xe9":                    `4: .*; save the file as UTF-8`,
		host + "# a\rgzip = true\r":           `4: .*; save the file with LF or CRLF`,
		host + "gzip =\u00a0true":             `4: .*; retype`,
		host + "index = “a”":                  `4: .*; retype`,
		host + "gzip = 'on'":                  `4: gzip cannot be "on"; write true or false`,
		host + "index = '../x'":               `4: "../x" is not the name of a file`,
		host + "names = 'a.example:80'":       `4: "a.example:80" is not a host name`,
		host + "names = 'a b'":                `4: "a b" is not a host name`,
		host + "listen_tls = ':443'":          `4: TLS needs both`,
		host + "certificate = 'a'":            `4: the certificate would go unused`,
		host + host:                           `5: no request would reach this host`,
		"[[host]]\nroot = 'a'":                `1: the host has no address`,
		"[[host]]\nlisten = ':80'":            `1: the host has nothing to serve`,
		"[[host]]\nlisten = 80":               `2: listen cannot be "80"; write an address`,
		"[[host]]\nlisten = ':65536'":         `2: ":65536" is not an address`,
		proxy:                                 `4: the proxy has no upstream`,
		proxy + "upstreams = 'a:1/path'":      `5: "a:1/path" is not an upstream`,
		proxy + "upstreams = 'ftp://a'":       `5: "ftp://a" is not an upstream`,
		proxy + "path = '/api/*'":             `5: "/api/\*" is not the start of a path`,

		host + "fallback = 'index.html'":             `4: "index.html" is not the path of a page`,
		"[[host]]\nlisten = ':80'\nfallback = '/a'":  `3: the host has no files`,
		host + "headers = 'Vary: a'":                 `4: headers cannot be`,
		host + "headers = { 'Vary:' = 'a' }":         `4: "vary:" is not the name of a field`,
		host + "[host.headers]\nAge = 1":             `5: the value of Age is not one line`,
		host + `headers.A = "a\r\nB: b"`:             `4: the value of A is not one line`,
		host + "headers.content-length = '1'":        `4: the server sets Content-Length itself`,
		host + "[[host.path]]\nmatch = '/a'":         `4: the table does nothing`,
		host + "[[host.path]]\nmatch = '*.{js,css}'": `5: ".*" is not a pattern`,
		"trusted_proxies = 'balancer'\n" + host:      `1: "balancer" is not an address or a prefix`,
		"trusted_proxies = '10.0.0.5/8'\n" + host:    `1: .* write "10.0.0.0/8" for all of it, or "10.0.0.5" alone`,
		proxy + "upstreams = ['h2c://a:1', 'a:2']":   `5: only some of the upstreams are h2c`,
		proxy + "upstreams = 'unix:'":                `5: "unix:" is not a Unix socket`,
		proxy + "upstreams = 'a'\nbody_size = 0":     `6: body_size cannot be "0"`,

		host + "[limits]\nconnections = 0":       `5: connections cannot be "0"`,
		host + "[limits]\nidle_timeout = 30":     `5: idle_timeout cannot be "30"; write a time`,
		host + "[limits]\nbody_size = '1,5 MiB'": `5: body_size cannot be "1,5 MiB"; write a size`,
		host + "[limits]\nheader_size = -1":      `5: header_size cannot be "-1"`,

		host + "names = 'A'\n" + host + "names = 'a'":              `8: the host at a.toml:1 has "a"`,
		host + "listen_tls = ':80'\ncertificate = 'a'\nkey = 'b'":  `4: ":80" is under both`,
		proxy + "upstreams = 'a'\n[[host.proxy]]\nupstreams = 'b'": `6: this host has a proxy for "/" already`,
	} {
		_, err := parse("a.toml", []byte(text))
		if assert.Error(t, err, text) {
			assert.Regexp(t, `^a\.toml:`+want, err.Error())
			assert.Regexp(t, `^.+; .+$`, err.Error())
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sampleText(f))
	f.Add(`host = [{ "Listen" = ":1", proxy.upstreams = ["a"] }]`)
	f.Fuzz(func(t *testing.T, text string) {
		c, err := parse("a.toml", []byte(text))
		if err != nil {
			require.Regexp(t, `^a\.toml:`, err.Error())
			return
		}
		require.NotEmpty(t, append(c.Hosts[0].Listen, c.Hosts[0].ListenTLS...))
	})
}
