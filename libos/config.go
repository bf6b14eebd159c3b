package libos

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/duet/duet/internal/addressing"
	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/libos/internal/schedule"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/vif"
)

// Config describes a stack. The zero value opens the local link.
//
// Each field's comment names the environment variable from which [ConfigFromEnv]
// sets it. An error names that variable if the value came from there, and the field otherwise.
type Config struct {
	// Link (DUET_LINK) chooses what carries the stack's frames:
	//
	//	local             kernel sockets, relayed through Duet's TCP; needs no privilege, and is not fast
	//	tap:NAME          a TAP device
	//	xdp:IFACE         AF_XDP sockets on an interface, which the host goes on using
	//	dpdk:DEVICE       a PCI address or a virtual device, in a build with -tags dpdk
	//	shared            ports on the address of the network server, `duet netd`
	//	shared:dedicated  an address of its own from the network server, which [Stack.Switch] can move
	//	kernel            no stack at all: plain package net
	//
	// On shared:dedicated, a switch briefly raises a GOMAXPROCS of 1 to 2.
	Link string
	// Addr (DUET_ADDR) lists the stack's addresses, with commas between:
	//
	//	198.18.0.2/24  an IPv4 or IPv6 address, with the length of its subnet's prefix
	//	dhcp           an IPv4 lease, and whatever slaac finds
	//	slaac          IPv6 addresses and routes from router advertisements
	//	host           the kernel's addresses, on which Duet takes only its own ports; give it alone, on xdp:
	//
	// The links local, kernel and shared ignore it. On shared:dedicated it
	// asks for a particular address from the network server's pool.
	Addr string
	// Gateway (DUET_GATEWAY) is the router to other subnets, or one router for each family.
	// On the shared links, the network server's gateway, routes and VLAN apply instead.
	Gateway string
	// Routes (DUET_ROUTES) lists static routes, as PREFIX=ROUTER or PREFIX=link.
	Routes string
	// VLAN (DUET_VLAN), from 1 to 4094, is the 802.1Q network to join.
	VLAN int
	// DNS (DUET_DNS) lists name servers, with or without ports. They replace
	// those that the network offers or /etc/resolv.conf names.
	DNS string
	// Queues (DUET_QUEUES) is the number of loops, which are the goroutines that run
	// the stack. Zero means one for each of the device's receive queues, up to
	// GOMAXPROCS. On tap:, shared and local, zero means one.
	Queues int
	// Poll (DUET_POLL) says what a loop without work does. With "adaptive", the default,
	// it polls while traffic is dense and otherwise sleeps. With "busy" it never sleeps.
	Poll string

	// Memory (DUET_MEMORY, such as 512MiB) bounds the bytes in the send and receive
	// queues of all TCP connections. Zero means an eighth of the memory that the process
	// may use, which is the least of the machine's, its cgroup's limit and GOMEMLIMIT.
	Memory int

	// Name (DUET_NAME) is what duet commands call the stack. If it is empty, they use the program's name.
	Name string
	// Dir (DUET_DIR) is the folder of the network server's socket and of the stack's own
	// control socket. If it is empty, Duet uses DUET_DIR, or else tries $XDG_RUNTIME_DIR/duet and /run/duet.
	Dir string
	// NetdUser (DUET_NETD_USER) is a user who is trusted to run the network server.
	// Root and the program's own user are always trusted.
	NetdUser string
	// Takeover (DUET_TAKEOVER) lets a listener on the shared link take its port
	// from another process of the same user, which keeps its open connections.
	Takeover bool

	// Device is a link that is already open, to be used in place of Link. The
	// stack closes it, even if New fails, and cannot open it again if it breaks.
	Device nic.Link

	// Logger gets every message that Duet logs for this stack. If it is nil, each
	// message goes to the logger that [slog.Default] returns at that moment.
	Logger *slog.Logger

	// fromEnv is what ConfigFromEnv returned, if this Config is a copy of that.
	fromEnv *Config
}

// ConfigFromEnv returns the configuration of the default stack. A caller may change it, for example to set
// a Logger, and pass it to [New]. That logs one warning if a variable is misspelt, or has no effect without DUET_LINK.
func ConfigFromEnv() (Config, error) {
	c := Config{
		Link: os.Getenv("DUET_LINK"), Addr: os.Getenv("DUET_ADDR"), Gateway: os.Getenv("DUET_GATEWAY"),
		DNS: os.Getenv("DUET_DNS"), Routes: os.Getenv("DUET_ROUTES"), Poll: os.Getenv("DUET_POLL"),
		Name: os.Getenv("DUET_NAME"), Dir: os.Getenv("DUET_DIR"), NetdUser: os.Getenv("DUET_NETD_USER"),
	}
	if text := strings.TrimSpace(os.Getenv("DUET_TAKEOVER")); text != "" {
		var err error
		c.Takeover, err = strconv.ParseBool(strings.ToLower(text))
		if err != nil {
			return c, fmt.Errorf("duet: DUET_TAKEOVER=%q is not a truth value; use 1 or 0", text)
		}
	}
	if text := strings.TrimSpace(os.Getenv("DUET_QUEUES")); text != "" {
		var err error
		c.Queues, err = strconv.Atoi(text)
		if err != nil {
			return c, fmt.Errorf("duet: DUET_QUEUES=%q is not a number; %s", text, queuesCure)
		}
	}
	vlan, err := netconf.VLAN("DUET_VLAN", os.Getenv("DUET_VLAN"))
	if err != nil {
		return c, fmt.Errorf("duet: %w", err)
	}
	c.VLAN = int(vlan)
	c.Memory, err = parseMemory(os.Getenv("DUET_MEMORY"))
	if err != nil {
		return c, fmt.Errorf("duet: %w", err)
	}
	c.fromEnv = new(c)
	return c, nil
}

const (
	maxQueues  = 256
	queuesCure = "give 1 to 256, or leave it unset"
)

// settings is a Config that has been checked.
type settings struct {
	link        linkName
	device      nic.Link
	name        string
	dir         string
	network     netconf.Config
	vlan        uint16
	addrTimeout time.Duration // how long the network may take to supply addresses
	dns         []netip.AddrPort
	queues      int
	memory      int
	polling     schedule.Mode
	shared      vif.Config
	logger      *slog.Logger // nil means slog.Default()
}

func (s *settings) log() *slog.Logger { return cmp.Or(s.logger, slog.Default()) }

func (c Config) parse() (s settings, err error) {
	s = settings{device: c.Device, dir: c.Dir, logger: c.Logger, addrTimeout: addressing.JoinTimeout}
	s.name = cmp.Or(strings.TrimSpace(c.Name), filepath.Base(os.Args[0]))
	if c.Device != nil {
		s.link = linkName{kind: "device"}
	} else {
		s.link, err = parseLink(c.Link)
	}
	if err != nil {
		return s, err
	}
	s.queues = c.Queues
	if s.queues < 0 || s.queues > maxQueues {
		return s, fmt.Errorf("DUET_QUEUES=%d is out of range; %s", s.queues, queuesCure)
	}
	s.memory = c.Memory
	if err := checkMemory(c.Memory); err != nil {
		return s, err
	}
	switch strings.ToLower(strings.TrimSpace(c.Poll)) {
	case "", "adaptive":
	case "busy":
		s.polling = schedule.Busy
	default:
		return s, fmt.Errorf("DUET_POLL=%q is unknown; use adaptive or busy", c.Poll)
	}
	s.dns, err = netconf.Servers("DUET_DNS", c.DNS)
	if err != nil || s.link.usesKernelSockets() {
		return s, err
	}
	if s.link.kind == sharedLink {
		s.shared, err = c.parseShared(s.link, s.name)
		return s, err
	}
	err = s.parseNetwork(c)
	return s, err
}

func (s *settings) parseNetwork(c Config) (err error) {
	s.network, err = netconf.Parse(
		netconf.Setting{Name: "DUET_ADDR", Text: c.Addr},
		netconf.Setting{Name: "DUET_GATEWAY", Text: c.Gateway},
		netconf.Setting{Name: "DUET_ROUTES", Text: c.Routes})
	switch {
	case err != nil:
	case s.network.Host && s.link.kind != xdpLink:
		err = fmt.Errorf("DUET_ADDR=host needs a link that can leave other ports to the kernel, and %s cannot; use DUET_LINK=xdp:IFACE, or give Duet an address of its own", s.link.kind)
	case c.VLAN == 0:
	case s.network.Host:
		err = errors.New("DUET_VLAN is set, but DUET_ADDR=host follows one interface of the kernel's; use the VLAN's own interface in DUET_LINK")
	case s.device != nil:
		err = errors.New("DUET_VLAN cannot apply to a device that is open already; give the VLAN when you open it")
	default:
		s.vlan, err = netconf.VLAN("DUET_VLAN", strconv.Itoa(c.VLAN))
	}
	return err
}
