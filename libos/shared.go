package libos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/duet/duet/internal/addressing"
	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/internal/finisher/connmem"
	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/libos/internal/engine"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/switcher"
	"github.com/duet/duet/tcpip"
	"github.com/duet/duet/vif"
)

func (c Config) parseShared(link linkName) (vif.Config, error) {
	shared := vif.Config{
		Dir: c.Dir, NetdUser: c.NetdUser, Name: cmp.Or(strings.TrimSpace(c.Name), filepath.Base(os.Args[0])),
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

// startShared attaches to the network server, which supplies the addresses.
func (st *Stack) startShared(s *settings) error {
	client := vif.NewClient(s.shared)
	first, err := client.Open()
	if err != nil {
		return err
	}
	network := client.Network()
	config := engine.Config{
		Name: s.link.String(), Zone: "shared", Role: tcpip.RoleDedicated,
		Addressing: addressing.Config{Asked: netconf.Config{Addrs: network.Addrs, Routes: network.Routes}},
		Loops:      max(s.shared.Queues, 1), Budget: s.budget, Polling: s.polling,
		Open: func() (nic.Link, error) {
			if link := first; link != nil {
				first = nil
				return link, nil
			}
			return client.Open()
		},
		// With one processor, netd may be waiting for the very one that a spinning loop would hold.
		PeerSharesCore: runtime.NumCPU() == 1,
	}
	if !s.shared.Dedicated {
		config.Role, config.Ports, st.takeover = tcpip.RoleClient, client, s.shared.Takeover
	}
	if len(s.dns) == 0 {
		s.dns = client.DNS()
	}
	st.engine, err = startEntrusted(config, client)
	if err != nil {
		return err
	}
	client.Follow(st.engine.SetNetwork)
	if s.shared.Dedicated {
		st.switcher = switcher.Start(switcher.Config{Stack: st.engine, Server: switcher.Netd{Client: client}, Logger: config.Logger})
		// Leaving netd frees the direct link, so that must be closed first.
		st.engine.BeforeDetach = st.switcher.Close
	}
	return nil
}

// startEntrusted starts an engine whose streams netd will finish if the program dies,
// and which itself finishes those that a dead predecessor left on its dedicated addresses.
func startEntrusted(config engine.Config, client *vif.Client) (*engine.Engine, error) {
	inherited := client.Inherited()
	defer unixmsg.CloseAll(inherited)
	if len(inherited) > 0 {
		config.Inherited = func() [][]int { return [][]int{inherited} }
	}
	memory, err := connmem.New()
	if err != nil {
		cmp.Or(config.Logger, slog.Default()).Warn("duet: netd will not finish this program's streams if it ends without libos.Shutdown", "cause", err)
		return engine.Start(config)
	}
	memory.SetLogger(config.Logger)
	config.Memory, config.Stopped = memory, func() { _ = memory.Close() }
	e, err := engine.Start(config)
	if err != nil {
		_ = memory.Close()
		return nil, err
	}
	client.Entrust(memory.Descriptors())
	return e, nil
}

// A Mode is where a stack on the link shared:dedicated sends its frames.
type Mode uint8

const (
	// Shared is through the network server. Every stack starts there.
	Shared Mode = iota
	// Direct is on a link of its own, leased from the network server.
	Direct
	// Auto lets the network server give its direct links to the busiest programs.
	Auto
)

var errCannotSwitch = errors.New("only a dedicated address can move; set DUET_LINK=shared:dedicated")

// Switch moves the stack with its connections open, and returns when that is
// done. After an error the stack is where it was. If a direct link fails later,
// the stack returns to the network server by itself.
func (st *Stack) Switch(ctx context.Context, mode Mode) (err error) {
	switch {
	case st.switcher == nil:
		err = errCannotSwitch
	case mode > Auto:
		err = fmt.Errorf("%d is not a mode; use Shared, Direct or Auto", mode)
	case mode == Auto:
		err = st.switcher.Auto()
	default:
		_, err = st.switcher.Switch(ctx, mode == Direct)
	}
	if err != nil {
		return fmt.Errorf("duet: switch: %w", err)
	}
	return nil
}

// Addrs returns the stack's own addresses, which the links local and kernel do not have.
func (st *Stack) Addrs() []netip.Prefix {
	if !st.ownsLink() {
		return nil
	}
	return st.engine.Addrs()
}
