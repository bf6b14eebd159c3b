package config

import (
	"net/netip"
	"time"

	"github.com/duet/duet/examples/nginxlike/internal/static"
)

// A Config is everything that a reload can change.
type Config struct {
	File      string // where it was read from; empty for the command line
	AccessLog string // empty for none
	// TrustedProxies are those whose forwarding fields are believed.
	TrustedProxies []netip.Prefix
	Limits         Limits
	Cache          static.Limits
	Hosts          []VirtualHost
}

// Limits bounds what a client or an upstream can take.
type Limits struct {
	Connections, HeaderBytes int
	BodyBytes                int64

	HeaderTimeout   time.Duration // for a TLS handshake, and for a request's whole header
	BodyTimeout     time.Duration // for each piece of a request's body
	SendTimeout     time.Duration // for the client to take any more of a response
	IdleTimeout     time.Duration // between requests
	ConnectTimeout  time.Duration // to reach an upstream
	UpstreamTimeout time.Duration // for it to take or give any more
	TunnelTimeout   time.Duration // for a WebSocket to carry anything
}

// A VirtualHost is one [[host]] table. The first on an address also gets the requests that match no name.
type VirtualHost struct {
	// Place is the file and line, for errors. It is empty for the command line's host.
	Place string
	// Names are in lower case. One that starts with "*." stands for every name below it.
	Names             []string
	Listen, ListenTLS []string
	Certificate, Key  string
	// Root is on Disk if that is set. It is empty if the host serves no files.
	Root, Disk    string
	Files         static.Options
	Proxies       []Proxy
	Headers       []HeaderRule
	RedirectHTTPS bool
}

// Default has every default, and no host.
func Default() *Config {
	return &Config{
		Cache: static.Limits{FileBytes: 8 << 20, TotalBytes: 128 << 20, Recheck: time.Second},
		Limits: Limits{
			Connections: 65536, HeaderBytes: 32 << 10, BodyBytes: 1 << 20,
			HeaderTimeout: 30 * time.Second, BodyTimeout: 30 * time.Second, SendTimeout: time.Minute, IdleTimeout: 75 * time.Second,
			ConnectTimeout: 5 * time.Second, UpstreamTimeout: time.Minute, TunnelTimeout: 10 * time.Minute,
		},
	}
}

// DefaultFiles is how a host serves files unless it says otherwise.
func DefaultFiles() static.Options {
	return static.Options{Index: []string{"index.html"}, Gzip: true, Precompressed: true}
}
