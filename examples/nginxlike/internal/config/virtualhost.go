package config

import (
	"cmp"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/idna"
)

var hostName = regexp.MustCompile(`^(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*$`)

func readVirtualHost(t *table, taken bindings) VirtualHost {
	h := VirtualHost{
		Place: t.place(""), Names: readNames(t), Listen: readAddresses(t, "listen"), ListenTLS: readAddresses(t, "listen_tls"),
		Certificate: t.doc.resolve(t.text("certificate")), Key: t.doc.resolve(t.text("key")),
	}
	readFiles(t, &h)
	h.Headers = readHeaderRules(t)
	t.flag("redirect_https", &h.RedirectHTTPS)
	for _, sub := range t.tables("proxy") {
		p := readProxy(sub)
		if slices.ContainsFunc(h.Proxies, func(other Proxy) bool { return other.Path == p.Path }) {
			sub.fail("path", "this host has a proxy for %q already; list all its upstreams in one", p.Path)
		}
		h.Proxies = append(h.Proxies, p)
	}
	switch secure := len(h.ListenTLS) > 0; {
	case !secure && len(h.Listen) == 0:
		t.fail("", `the host has no address; add listen = ":80" or listen_tls = ":443"`)
	case secure && (h.Certificate == "" || h.Key == ""):
		t.fail("listen_tls", "TLS needs both certificate and key; name their PEM files")
	case !secure && h.Certificate+h.Key != "":
		t.fail("certificate", `the certificate would go unused; add listen_tls = ":443"`)
	case h.Root == "" && len(h.Proxies) == 0 && !h.RedirectHTTPS:
		t.fail("", "the host has nothing to serve; add root, disk or a [[host.proxy]]")
	}
	taken.add(t, "listen", h.Listen, false, h.Names)
	taken.add(t, "listen_tls", h.ListenTLS, true, h.Names)
	return h
}

func readFiles(t *table, h *VirtualHost) {
	h.Root, h.Disk, h.Files = t.text("root"), t.text("disk"), DefaultFiles()
	if image, isFile := ImageOf(h.Disk); isFile {
		h.Disk = "file:" + t.doc.resolve(image)
	}
	if h.Disk == "" {
		h.Root = t.doc.resolve(h.Root)
	} else {
		h.Root = cmp.Or(h.Root, "/")
	}
	if index := t.list("index"); index != nil {
		h.Files.Index = index
	}
	for _, name := range h.Files.Index {
		if name == "" || name == "." || name == ".." || strings.ContainsAny(name, "/\x00") {
			t.fail("index", `%q is not the name of a file; write one such as "index.html"`, name)
		}
	}
	h.Files.Fallback = t.text("fallback")
	if h.Files.Fallback != "" && !isPlainPath(h.Files.Fallback) {
		t.fail("fallback", `%q is not the path of a page; write one such as "/index.html"`, h.Files.Fallback)
	} else if h.Files.Fallback != "" && h.Root == "" {
		t.fail("fallback", "the host has no files to take it from; add root or disk")
	}
	t.flag("listings", &h.Files.Listings)
	t.flag("dotfiles", &h.Files.Dotfiles)
	t.flag("gzip", &h.Files.Gzip)
	t.flag("precompressed", &h.Files.Precompressed)
}

// ImageOf returns the path, with any options, of a disk that is a file. Package
// nvme accepts PATH, file:PATH and file://PATH.
func ImageOf(disk string) (image string, isFile bool) {
	scheme, rest, hasScheme := strings.Cut(disk, ":")
	if !hasScheme || strings.Contains(scheme, "/") {
		return disk, disk != ""
	}
	return strings.TrimPrefix(rest, "//"), scheme == "file"
}

// readNames returns names as clients send them: in lower-case ASCII, without a final dot.
func readNames(t *table) (names []string) {
	for _, written := range t.list("names") {
		name, err := idna.ToASCII(strings.TrimSuffix(strings.ToLower(written), "."))
		if ip, ipErr := netip.ParseAddr(strings.Trim(name, "[]")); ipErr == nil && ip.Is6() {
			name = "[" + ip.String() + "]"
		} else if err != nil || !hostName.MatchString(name) {
			t.fail("names", `%q is not a host name; write each like "example.com" or "*.example.com", without a port`, written)
		}
		names = append(names, name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// readAddresses spells each address one way, since a reload keeps a listener by its address.
func readAddresses(t *table, key string) (addresses []string) {
	for _, written := range t.list(key) {
		host, port, err := net.SplitHostPort(written)
		number, portErr := strconv.ParseUint(port, 10, 16)
		if err != nil || portErr != nil {
			t.fail(key, `%q is not an address; write it as ":PORT" or "HOST:PORT", with an IPv6 address in brackets`, written)
		}
		if address := net.JoinHostPort(listenHost(host), strconv.Itoa(int(number))); !slices.Contains(addresses, address) {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// listenHost gives "" for every wildcard, as each of them takes both families.
func listenHost(written string) string {
	ip, err := netip.ParseAddr(written)
	switch ip = ip.Unmap(); {
	case written == "*" || ip.IsUnspecified():
		return ""
	case err == nil:
		return ip.String()
	}
	return strings.ToLower(written)
}

type binding struct{ address, name string }

// bindings records the addresses and names in use, to find virtual hosts that conflict.
type bindings struct {
	tls   map[string]bool    // by address
	names map[binding]string // the place of the host that has it
}

func (c bindings) add(t *table, key string, addresses []string, secure bool, names []string) {
	for _, address := range addresses {
		wasSecure, shared := c.tls[address]
		c.tls[address] = secure
		if shared && wasSecure != secure {
			t.fail(key, "%q is under both listen and listen_tls; give TLS a port of its own", address)
		}
		if shared && len(names) == 0 {
			t.fail(key, "no request would reach this host on %q; give it names, or put it first", address)
		}
		for _, name := range names {
			if place, taken := c.names[binding{address, name}]; taken {
				t.fail("names", "the host at %s has %q on %q already; take it from one of them", place, name, address)
			}
			c.names[binding{address, name}] = t.place("")
		}
	}
}
