package libos

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/duet/duet/libos/internal/engine"
	"github.com/duet/duet/nic"
)

// Config describes a stack. The zero value is the local link. Each field names
// the variable that sets it for the default stack.
type Config struct {
	// Link (DUET_LINK) is what carries the stack's frames:
	//
	//	local         a relay to kernel sockets; needs no privilege, and is not fast
	//	tap:NAME      a TAP device
	//	xdp:IFACE     AF_XDP sockets on an interface, which the host goes on using
	//	dpdk:DEVICE   a PCI address or a virtual device, in a build with -tags dpdk
	//	kernel        no stack at all: plain package net
	Link string
	// Addr (DUET_ADDR) is the stack's IPv4 address with the length of its
	// subnet, such as "198.18.0.2/24", or several with commas between. The
	// links local and kernel use the host's addresses, and ignore it.
	Addr string
	// Gateway (DUET_GATEWAY) is the router to other subnets.
	Gateway string
	// DNS (DUET_DNS) lists name servers, with or without ports, in place of
	// those in /etc/resolv.conf.
	DNS string
	// Queues (DUET_QUEUES) is the number of loops. Zero means one for each of
	// the device's receive queues, up to GOMAXPROCS.
	Queues int
	// Poll (DUET_POLL) is "adaptive", the default, or "busy", which never sleeps.
	Poll string

	// Device is a link that is already open, to be used in place of Link. The
	// stack closes it, even if New fails, and cannot open it again if it breaks.
	Device nic.Link
}

// ConfigFromEnv returns the configuration of the default stack.
func ConfigFromEnv() (Config, error) {
	c := Config{
		Link: os.Getenv("DUET_LINK"), Addr: os.Getenv("DUET_ADDR"), Gateway: os.Getenv("DUET_GATEWAY"),
		DNS: os.Getenv("DUET_DNS"), Poll: os.Getenv("DUET_POLL"),
	}
	if text := strings.TrimSpace(os.Getenv("DUET_QUEUES")); text != "" {
		var err error
		if c.Queues, err = strconv.Atoi(text); err != nil {
			return c, fmt.Errorf("duet: DUET_QUEUES=%q is not a number; %s", text, queuesCure)
		}
	}
	return c, nil
}

const (
	maxQueues  = 256
	queuesCure = "give 1 to 256, or leave it unset"
)

// settings is a Config that has been checked.
type settings struct {
	link    linkName
	addrs   []netip.Prefix
	gateway netip.Addr
	dns     []netip.AddrPort
	queues  int
	polling engine.Polling
}

func (c Config) parse() (s settings, err error) {
	if c.Device != nil {
		s.link = linkName{kind: "device"}
	} else if s.link, err = parseLink(c.Link); err != nil {
		return s, err
	}
	if s.queues = c.Queues; s.queues < 0 || s.queues > maxQueues {
		return s, fmt.Errorf("DUET_QUEUES=%d is out of range; %s", s.queues, queuesCure)
	}
	switch strings.ToLower(strings.TrimSpace(c.Poll)) {
	case "", "adaptive":
	case "busy":
		s.polling = engine.Busy
	default:
		return s, fmt.Errorf("DUET_POLL=%q is unknown; use adaptive or busy", c.Poll)
	}
	if s.dns, err = parseServers(c.DNS); err != nil || s.link.usesHostAddrs() {
		return s, err
	}
	if s.addrs, err = parseAddrs(c.Addr); err != nil {
		return s, err
	}
	s.gateway, err = parseGateway(c.Gateway, s.addrs)
	return s, err
}

func splitList(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

func isUnicast4(addr netip.Addr) bool {
	return addr.Is4() && (addr.IsGlobalUnicast() || addr.IsLinkLocalUnicast())
}

// isReservedIn reports whether addr is the subnet's first or last, which no host may have (but see RFC 3021).
func isReservedIn(subnet netip.Prefix, addr netip.Addr) bool {
	return subnet.Bits() < 31 && subnet.Contains(addr) && (addr == subnet.Masked().Addr() || !subnet.Contains(addr.Next()))
}

func parseAddrs(text string) (addrs []netip.Prefix, err error) {
	const cure = "give a free IPv4 address of the link's network and its prefix length, such as DUET_ADDR=198.18.0.2/24"
	for _, item := range splitList(text) {
		prefix, err := netip.ParsePrefix(item)
		switch {
		case err != nil:
			return nil, fmt.Errorf("DUET_ADDR: %q is not an address with a prefix length; %s", item, cure)
		case !isUnicast4(prefix.Addr()):
			return nil, fmt.Errorf("DUET_ADDR: %s is not an IPv4 unicast address; %s", prefix.Addr(), cure)
		case isReservedIn(prefix, prefix.Addr()):
			return nil, fmt.Errorf("DUET_ADDR: %s is its subnet's own or broadcast address; %s", prefix, cure)
		case slices.ContainsFunc(addrs, func(p netip.Prefix) bool { return p.Addr() == prefix.Addr() }):
			return nil, fmt.Errorf("DUET_ADDR: %s is there twice; give each address once", prefix.Addr())
		}
		addrs = append(addrs, prefix)
	}
	if len(addrs) == 0 {
		return nil, fmt.Errorf("DUET_ADDR is not set; %s", cure)
	}
	return addrs, nil
}

func parseGateway(text string, addrs []netip.Prefix) (netip.Addr, error) {
	if text = strings.TrimSpace(text); text == "" {
		return netip.Addr{}, nil
	}
	gateway, err := netip.ParseAddr(text)
	if err != nil || !isUnicast4(gateway) {
		return gateway, fmt.Errorf("DUET_GATEWAY=%q is not an IPv4 unicast address; give the router's, without a prefix length", text)
	}
	reachable := false
	for _, prefix := range addrs {
		if prefix.Addr() == gateway {
			return gateway, fmt.Errorf("DUET_GATEWAY=%s is the stack's own address; give the router's", gateway)
		}
		if isReservedIn(prefix, gateway) {
			return gateway, fmt.Errorf("DUET_GATEWAY=%s is the subnet's own or broadcast address; give the router's", gateway)
		}
		reachable = reachable || prefix.Contains(gateway) || prefix.IsSingleIP()
	}
	if !reachable {
		return gateway, fmt.Errorf("DUET_GATEWAY=%s is outside the subnet of DUET_ADDR; give a router on the link", gateway)
	}
	return gateway, nil
}

func parseServers(text string) (servers []netip.AddrPort, err error) {
	for _, item := range splitList(text) {
		server, err := netip.ParseAddrPort(item)
		if addr, addrErr := netip.ParseAddr(strings.Trim(item, "[]")); addrErr == nil {
			server = netip.AddrPortFrom(addr, 53)
		} else if err != nil || server.Port() == 0 {
			return nil, fmt.Errorf("DUET_DNS: %q is not a server's IP address; give one such as 198.18.0.1 or 198.18.0.1:53", item)
		}
		servers = append(servers, server)
	}
	return servers, nil
}
