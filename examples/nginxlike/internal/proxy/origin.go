package proxy

import (
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// maxHops bounds the addresses of X-Forwarded-For that are followed.
const maxHops = 32

// Trusted are the addresses of the proxies in front of the server, whose forwarding fields it believes.
type Trusted []netip.Prefix

// An Origin is where a request came from, as far as the server can know.
type Origin struct {
	Client netip.Addr
	// Proxies are the trusted ones that it passed, the nearest first.
	Proxies []netip.Addr
	Secure  bool
	// Host is what the client asked for, if a trusted proxy has said so.
	Host string
}

func (t Trusted) has(addr netip.Addr) bool {
	return slices.ContainsFunc(t, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// Origin describes a request from peer. It calls field, for the lines of a field, only if peer is trusted.
func (t Trusted) Origin(peer netip.Addr, secure bool, field func(name string) []string) Origin {
	o := Origin{Client: peer, Secure: secure}
	if !t.has(peer) {
		return o
	}
	hops := elementsOf(field("X-Forwarded-For"))
	if len(hops) == 0 {
		hops = elementsOf(field("X-Real-Ip"))
	}
	// Each proxy appends its own peer, so whatever precedes the last address that is not trusted may be forged.
	for _, hop := range slices.Backward(hops) {
		addr := ParseAddr(hop)
		if !addr.IsValid() || !t.has(o.Client) || len(o.Proxies) == maxHops {
			break
		}
		o.Client, o.Proxies = addr, append(o.Proxies, o.Client)
	}
	if schemes := elementsOf(field("X-Forwarded-Proto")); len(schemes) > 0 {
		o.Secure = strings.EqualFold(schemes[0], "https") || strings.EqualFold(schemes[0], "wss")
	}
	if hosts := elementsOf(field("X-Forwarded-Host")); len(hosts) > 0 && httpguts.ValidHostHeader(hosts[len(hosts)-1]) {
		o.Host = hosts[len(hosts)-1]
	}
	return o
}

// elementsOf splits the lines of a field that is a list (RFC 9110 5.6.1).
func elementsOf(lines []string) []string {
	return strings.FieldsFunc(strings.Join(lines, ","), func(r rune) bool { return r == ',' || r == ' ' || r == '\t' })
}

// ParseAddr reads an address with or without a port. It leaves out the zone, which means nothing on another machine.
func ParseAddr(text string) netip.Addr {
	addr, err := netip.ParseAddr(strings.Trim(text, "[]"))
	if err != nil {
		withPort, _ := netip.ParseAddrPort(text) // on failure it is the invalid address
		addr = withPort.Addr()
	}
	return addr.Unmap().WithZone("")
}
