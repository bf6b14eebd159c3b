package config

import (
	"fmt"
	"io"
	"math"
	"os"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/duet/duet/examples/nginxlike/internal/accesslog"
)

const maxFileBytes = 4 << 20

// Load reads a file. Paths in it are relative to its directory.
func Load(path string) (*Config, error) {
	text, err := readText(path)
	if err != nil {
		return nil, fmt.Errorf("%w; give --config a TOML file that this user can read", err)
	}
	return parse(path, text)
}

func readText(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFileBytes+1))
	if len(text) > maxFileBytes {
		return nil, fmt.Errorf("%s is larger than %d MiB", path, maxFileBytes>>20)
	}
	return text, err
}

func parse(path string, text []byte) (*Config, error) {
	top, err := decode(path, text)
	if err != nil {
		return nil, err
	}
	c := Default()
	c.File = path
	c.AccessLog = top.text("access_log")
	if c.AccessLog != accesslog.StandardOutput {
		c.AccessLog = top.doc.resolve(c.AccessLog)
	}
	c.TrustedProxies = readTrustedProxies(top)
	readLimits(top.table("limits"), &c.Limits)
	cache := top.table("cache")
	cache.size("total_size", &c.Cache.TotalBytes, 0, math.MaxInt64)
	cache.size("file_size", &c.Cache.FileBytes, 0, 1<<30)
	cache.duration("recheck", &c.Cache.Recheck, 0)
	taken := bindings{tls: map[string]bool{}, names: map[binding]string{}}
	for _, t := range top.tables("host") {
		c.Hosts = append(c.Hosts, readVirtualHost(t, taken))
	}
	if len(c.Hosts) == 0 {
		top.fail("", "there is nothing to serve; add a [[host]] with listen and root")
	}
	if err := top.doc.firstFault(); err != nil {
		return nil, err
	}
	return c, nil
}

func readLimits(t *table, l *Limits) {
	t.count("connections", &l.Connections)
	headerBytes := int64(l.HeaderBytes)
	t.size("header_size", &headerBytes, 1<<10, 1<<20)
	l.HeaderBytes = int(headerBytes)
	t.size("body_size", &l.BodyBytes, 1, math.MaxInt64)
	const least = 10 * time.Millisecond
	t.duration("header_timeout", &l.HeaderTimeout, least)
	t.duration("body_timeout", &l.BodyTimeout, least)
	t.duration("send_timeout", &l.SendTimeout, least)
	t.duration("idle_timeout", &l.IdleTimeout, least)
	t.duration("connect_timeout", &l.ConnectTimeout, least)
	t.duration("upstream_timeout", &l.UpstreamTimeout, least)
	t.duration("tunnel_timeout", &l.TunnelTimeout, least)
}
