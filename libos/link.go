package libos

import (
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/dpdk"
	"github.com/duet/duet/nic/tap"
	"github.com/duet/duet/nic/xdp"
)

const (
	localLink  = "local"
	kernelLink = "kernel"
)

var drivers = map[string]func(device string, o nic.Options) (nic.Link, error){
	"tap": tap.Open, "xdp": xdp.Open, "dpdk": dpdk.Open,
}

// A linkName is a parsed DUET_LINK.
type linkName struct{ kind, device string }

func parseLink(text string) (linkName, error) {
	kind, device, _ := strings.Cut(strings.TrimSpace(text), ":")
	name := linkName{strings.ToLower(strings.TrimSpace(kind)), strings.TrimSpace(device)}
	switch {
	case name == linkName{}:
		return linkName{kind: localLink}, nil
	case strings.ContainsFunc(name.device, unicode.IsControl):
	case drivers[name.kind] != nil && name.device != "", name.usesHostAddrs() && name.device == "":
		return name, nil
	}
	return name, fmt.Errorf("DUET_LINK=%q is not a link; use local, kernel, tap:NAME, xdp:IFACE or dpdk:DEVICE", text)
}

func (n linkName) usesHostAddrs() bool { return n.kind == localLink || n.kind == kernelLink }

func (n linkName) String() string {
	if n.device == "" {
		return n.kind
	}
	return n.kind + ":" + n.device
}

func (s settings) openLink() (nic.Link, error) {
	options := nic.Options{Queues: s.queues}
	for _, prefix := range s.addrs {
		options.Addrs = append(options.Addrs, prefix.Addr())
	}
	return drivers[s.link.kind](s.link.device, options)
}

// once is the opener of a link that is open already.
func once(link nic.Link) func() (nic.Link, error) {
	return func() (nic.Link, error) {
		given := link
		if link = nil; given == nil {
			return nil, errors.New("it was given to the stack open, so only a new stack can use it again")
		}
		return given, nil
	}
}
