package orders

import (
	"net/netip"
	"slices"

	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/driver/rss"
	"github.com/duet/duet/nic/links"
	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/portmap"
)

// Version covers orders, reports, the port map and the rings. A forwarder serves a keeper of any
// release whose version is from OldestVersion to its own. Version 3 differs only in having smaller rings.
const Version, OldestVersion = 4, 3

// The descriptors that a forwarder starts with.
const (
	SocketFd = 3 + iota
	ProgramFd
)

// An Order goes from the keeper to a forwarder. With no field set it is a heartbeat.
type Order struct {
	Setup      *Setup                 `json:"setup,omitzero"` // It comes first, with the descriptor of the port map.
	Network    *netconf.Network       `json:"network,omitzero"`
	Neighbours map[netip.Addr]nic.MAC `json:"neighbours,omitzero"` // The host's kernel has resolved these.
	Filter     *nic.Filter            `json:"filter,omitzero"`     // It is for a link that the forwarder has opened itself.
	MorePorts  control.PortSet        `json:"more_ports,omitzero"` // These are the broadcast ports that Filter has no room to list.
	Frames     [][]byte               `json:"frames,omitzero"`     // These are the keeper's own frames, to be sent on the link.
	Subscribe  *Subscribe             `json:"hear,omitzero"`
	Attach     *Attach                `json:"attach,omitzero"` // It comes with control.DescriptorsPerQueue descriptors for each queue.
	Detach     portmap.Slot           `json:"detach,omitzero"`
	Wake       portmap.Slot           `json:"wake,omitzero"` // It has the same effect as the program's doorbell.
	Run        *Run                   `json:"run,omitzero"`  // It comes with the link's descriptors, if the keeper holds the link.
	Stop       bool                   `json:"stop,omitzero"`
}

// Setup has the settings that stay fixed for a keeper's life.
type Setup struct {
	Version int          `json:"version"`
	Link    links.Name   `json:"link"`
	VLAN    uint16       `json:"vlan"`
	Addrs   []netip.Addr `json:"addrs"` // These are the fixed addresses.
	Pool    []netip.Addr `json:"pool"`
	DHCP    bool         `json:"dhcp"`
	// HostAddrs says that the addresses are the host's.
	HostAddrs bool `json:"borrowed"`
	Queues    int  `json:"queues"`
	BusyPoll  bool `json:"busy_poll"`
}

// LinkOptions returns the options with which to open the link. It leaves out addresses from DHCP or routers, which the
// filter adds later, because a link may derive its hardware address from these.
func (s *Setup) LinkOptions(n netconf.Network) driver.Options {
	addrs := s.Addrs
	if s.HostAddrs {
		addrs = n.IPs()
	}
	return driver.Options{Addrs: slices.Concat(addrs, s.Pool), Queues: max(s.Queues, 1), VLAN: s.VLAN, PortsOnly: s.HostAddrs}
}

// WithPool returns f with the addresses of the pool added.
func (s *Setup) WithPool(f nic.Filter) nic.Filter {
	f.Addrs = slices.Concat(f.Addrs, s.Pool)
	return f
}

// RingBytes is the size of each ring. Pages are taken as they are first used.
const RingBytes = 8 << 20

// MaxRelayed bounds the frames that wait to pass between the keeper and a forwarder, in each direction.
const MaxRelayed = 256

// MaxFrames bounds [Order.Frames], so that an order fits a message.
const MaxFrames = 16

// Subscribe replaces the subscription of a program that has a dedicated address.
type Subscribe struct {
	Slot portmap.Slot `json:"slot"`
	control.Subscription
}

// Attach gives the forwarder a program's rings.
type Attach struct {
	Slot       portmap.Slot `json:"slot"`
	Generation uint32       `json:"generation"`
	Addrs      []netip.Addr `json:"addrs"` // These are the program's dedicated addresses, if it has any.
	// Owner is set if the host's rules see the program's frames, and it has another user or group than netd.
	Owner *driver.Owner `json:"owner,omitzero"`
}

// MaxNeighbours bounds the requests for neighbours that wait, and the answers.
const MaxNeighbours = 256

// Run makes a spare the forwarder that runs the link.
type Run struct {
	// Held is the state of a handover, or empty if the forwarder must open the link itself.
	Held []byte `json:"held"`
}

// A Report answers each order. One with Failure is a forwarder's last, and may come at any time.
type Report struct {
	// Solicit asks the host's kernel to resolve a neighbour. It comes in a report of its own, which answers no order.
	Solicit netip.Addr `json:"solicit,omitzero"`
	// Frame is a frame for the keeper's own stack. It too comes in a report of its own.
	Frame *nic.Frame `json:"frame,omitzero"`
	// State is that of the link, after a change. It too comes in a report of its own.
	State *driver.State `json:"state,omitzero"`

	Running    *Running          `json:"running,omitzero"`
	Counters   map[string]uint64 `json:"counters,omitzero"`
	Drops      []Drops           `json:"drops,omitzero"`
	Unusable   *Unusable         `json:"unfit,omitzero"`
	Failure    string            `json:"failure,omitzero"`
	LinkFailed bool              `json:"link_failed,omitzero"`
	// Reconfigured says that the link has failed only because it must be opened again for new settings.
	Reconfigured bool `json:"reconfigured,omitzero"`
}

// Running answers Run, and describes the link.
type Running struct {
	driver.State
	Loops int `json:"loops"`
	// Hash picks a flow's loop, if that is known.
	Hash *rss.Table `json:"hash,omitzero"`
}

// MaxDrops bounds [Report.Drops], so that a report fits a message. The other programs' drops wait for the next report.
const MaxDrops = 128

// Drops counts a program's dropped frames since the last report of them.
type Drops struct {
	Slot       portmap.Slot      `json:"slot"`
	Generation uint32            `json:"generation"`
	Counts     map[string]uint64 `json:"counts"`
}

// Unusable names a program whose rings the forwarder cannot use.
type Unusable struct {
	Slot       portmap.Slot `json:"slot"`
	Generation uint32       `json:"generation"`
	Cause      string       `json:"cause"`
}
