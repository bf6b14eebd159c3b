package libos

import (
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/links"
)

const (
	localLink  = "local"
	kernelLink = "kernel"
	sharedLink = "shared"
	tapLink    = "tap"
	xdpLink    = "xdp"
	dedicated  = "dedicated"
)

// A linkName is a parsed DUET_LINK.
type linkName struct{ kind, device string }

func parseLink(text string) (linkName, error) {
	kind, device, _ := strings.Cut(strings.TrimSpace(text), ":")
	name := linkName{strings.ToLower(strings.TrimSpace(kind)), strings.TrimSpace(device)}
	_, noDriver := links.Parse(text)
	switch {
	case name == linkName{}:
		return linkName{kind: localLink}, nil
	case strings.ContainsFunc(name.device, unicode.IsControl):
	case name.kind == sharedLink && (name.device == "" || strings.EqualFold(name.device, dedicated)):
		return linkName{sharedLink, strings.ToLower(name.device)}, nil
	case noDriver == nil, name.usesKernelSockets() && name.device == "":
		return name, nil
	}
	return name, fmt.Errorf("DUET_LINK=%q is not a link; use local, kernel, shared, shared:dedicated, tap:NAME, xdp:IFACE or dpdk:DEVICE", text)
}

func (n linkName) usesKernelSockets() bool { return n.kind == localLink || n.kind == kernelLink }

func (n linkName) String() string {
	if n.device == "" {
		return n.kind
	}
	return n.kind + ":" + n.device
}

// iface returns the name of the interface of a tap: or xdp: link.
func (n linkName) iface() string { return links.Name{Kind: n.kind, Device: n.device}.Interface() }

// zone returns the zone of the link's link-local addresses, which is its interface if it has one.
func (n linkName) zone() string {
	if n.kind == tapLink || n.kind == xdpLink {
		return n.iface()
	}
	return n.kind
}

func (s *settings) directLink() (links.Name, driver.Options) {
	options := driver.Options{Queues: s.queues, VLAN: s.vlan, PortsOnly: s.network.Host}
	for _, prefix := range s.network.Addrs {
		options.Addrs = append(options.Addrs, prefix.Addr())
	}
	return links.Name{Kind: s.link.kind, Device: s.link.device}, options
}

// openOnce returns an engine.Config.Open for a link that is open already, and so cannot be opened again.
func openOnce(link nic.Link) func() (nic.Link, error) {
	return func() (nic.Link, error) {
		given := link
		link = nil
		if given == nil {
			return nil, errors.New("it was given to the stack open, so only a new stack can use it again")
		}
		return given, nil
	}
}
