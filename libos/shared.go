package libos

import (
	"context"
	"fmt"
	"net/netip"
	"runtime"
	"strings"

	"github.com/duet/duet/internal/addressing"
	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/internal/finisher/connmem"
	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/libos/internal/engine"
	"github.com/duet/duet/libos/internal/netdconn"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/switcher"
	"github.com/duet/duet/tcpip"
	"github.com/duet/duet/vif"
)

func (c Config) parseShared(link linkName, name string) (vif.Config, error) {
	shared := vif.Config{
		Dir: c.Dir, NetdUser: c.NetdUser, Name: name, Logger: c.Logger,
		Queues: c.Queues, Takeover: c.Takeover, Dedicated: link.device == dedicated, Inherits: true,
	}
	if !shared.Dedicated {
		return shared, nil
	}
	for item := range strings.FieldsSeq(strings.ReplaceAll(c.Addr, ",", " ")) {
		text, _, _ := strings.Cut(item, "/") // netd knows the subnet
		addr, err := netip.ParseAddr(text)
		if err != nil {
			return shared, fmt.Errorf("DUET_ADDR: %q is not an address; give at most one of each family from netd's --pool, or unset it to get any", item)
		}
		shared.Addrs = append(shared.Addrs, addr)
	}
	return shared, nil
}

// openShared attaches to the network server, which supplies the addresses.
func openShared(s *settings, kernel *kernelBackend) (backend, error) {
	client := vif.NewClient(s.shared)
	first, err := client.Open()
	if err != nil {
		return nil, err
	}
	network := client.Network()
	config := engine.Config{
		Name: s.link.String(), Zone: "shared", Logger: s.logger, Role: tcpip.RoleDedicated,
		Addressing: addressing.Config{Asked: netconf.Config{Addrs: network.Addrs, Routes: network.Routes}},
		Loops:      max(s.shared.Queues, 1), Budget: s.budget(), Polling: s.polling,
		Open: func() (nic.Link, error) {
			if link := first; link != nil {
				first = nil
				return link, nil
			}
			return client.Open()
		},
		// With one processor, netd may be waiting for the very one that a spinning loop would hold.
		PeerSharesCore: runtime.NumCPU() == 1,
		Stopped:        client.Close,
	}
	if !s.shared.Dedicated {
		config.Role, config.Ports = tcpip.RoleClient, client
	}
	e, err := s.startOnNetd(config, client)
	if err != nil {
		client.Close()
		return nil, err
	}
	client.Follow(e.SetNetwork)
	client.OnLoss(func(lost vif.Loss) { e.LosePorts(lost.TCP, lost.UDP, lost.Blocks) })
	b := newLinkBackend(e, kernel)
	b.fixedMode, b.learntDNS = Shared, client.DNS
	b.netd = &netdconn.Netd{Broker: client, Streams: b.streams}
	if !s.shared.Dedicated {
		b.split = loopbackSplit{services: kernel.services, takeover: s.shared.Takeover}
		return b, nil
	}
	mover := switcher.Start(switcher.Config{Stack: e, Server: switcher.Netd{Client: client}, Logger: s.logger})
	// Leaving netd frees the direct link, so that must be closed first.
	e.BeforeDetach = mover.Close
	return dedicatedBackend{b, mover}, nil
}

// startOnNetd starts an engine whose connections netd will finish if the program dies.
// The engine itself finishes those that the last program on its dedicated addresses left.
func (s *settings) startOnNetd(config engine.Config, client *vif.Client) (*engine.Engine, error) {
	inherited := client.Inherited()
	defer unixmsg.CloseAll(inherited)
	if len(inherited) > 0 {
		config.Inherited = func() [][]int { return [][]int{inherited} }
	}
	memory, err := connmem.New()
	if err != nil {
		s.log().Warn("duet: netd will not finish this program's streams if it ends without libos.Shutdown", "cause", err)
		return engine.Start(config)
	}
	memory.SetLogger(config.Logger)
	config.Memory, config.Stopped = memory, func() {
		client.Close()
		_ = memory.Close()
	}
	e, err := engine.Start(config)
	if err != nil {
		_ = memory.Close()
		return nil, err
	}
	client.RegisterMemory(memory.Descriptors())
	return e, nil
}

// A dedicatedBackend is a stack on an address of its own from netd, which can move to a direct link and back.
type dedicatedBackend struct {
	*linkBackend
	switcher *switcher.Switcher
}

func (b dedicatedBackend) mode() Mode {
	if b.engine.OnSecondaryLink() {
		return Direct
	}
	return Shared
}

func (b dedicatedBackend) switchTo(ctx context.Context, mode Mode) error {
	switch mode {
	case Auto:
		return b.switcher.Auto()
	case Shared, Direct:
		_, err := b.switcher.Switch(ctx, mode == Direct)
		return err
	default:
		return fmt.Errorf("%v is not a mode to switch to; use Shared, Direct or Auto", mode)
	}
}
