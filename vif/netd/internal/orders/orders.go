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

// Version covers orders, reports, the portmap and the rings. A keeper and
// a forwarder may be of different releases as long as it is the same.
const Version = 3

// The descriptors that a forwarder starts with.
const (
	SocketFd = 3 + iota
	ProgramFd
)

// An Order goes from the keeper to a forwarder. With no field set it is a heartbeat.
type Order struct {
	Setup      *Setup                 `json:"setup,omitzero"` // first; with the portmap, read-only
	Network    *netconf.Network       `json:"network,omitzero"`
	Neighbours map[netip.Addr]nic.MAC `json:"neighbours,omitzero"` // the host's
	Filter     *nic.Filter            `json:"filter,omitzero"`     // for a link that is not held
	Frames     [][]byte               `json:"frames,omitzero"`     // the agent's, for the link
	Hear       *Subscribe             `json:"hear,omitzero"`
	Attach     *Attach                `json:"attach,omitzero"` // with descriptorsPerQueue for each queue
	Detach     portmap.Slot           `json:"detach,omitzero"`
	Wake       portmap.Slot           `json:"wake,omitzero"` // as its bell would
	Run        *Run                   `json:"run,omitzero"`  // with the link's descriptors, if it is held
	Stop       bool                   `json:"stop,omitzero"`
}

type Setup struct {
	Version int          `json:"version"`
	Link    links.Name   `json:"link"`
	VLAN    uint16       `json:"vlan"`
	Addrs   []netip.Addr `json:"addrs"` // the fixed ones
	Pool    []netip.Addr `json:"pool"`
	DHCP    bool         `json:"dhcp"`
	// Borrowed says that the addresses are the host's.
	Borrowed bool `json:"borrowed"`
	Queues   int  `json:"queues"`
	BusyPoll bool `json:"busy_poll"`
}

// LinkOptions leaves learnt addresses to the filter, since a link may derive its hardware address from these.
func (s *Setup) LinkOptions(n netconf.Network) driver.Options {
	addrs := s.Addrs
	if s.Borrowed {
		addrs = n.IPs()
	}
	return driver.Options{Addrs: slices.Concat(addrs, s.Pool), Queues: max(s.Queues, 1), VLAN: s.VLAN, PortsOnly: s.Borrowed}
}

func (s *Setup) WithPool(f nic.Filter) nic.Filter {
	f.Addrs = slices.Concat(f.Addrs, s.Pool)
	return f
}

// RingBytes is the size of each ring. Pages are taken as they are first used.
const RingBytes = 1 << 20

// MaxRelayed bounds the frames that wait to pass between the keeper and a forwarder, in each direction.
const MaxRelayed = 256

// MaxFrames keeps an order within a message.
const MaxFrames = 16

type Subscribe struct {
	Slot portmap.Slot `json:"slot"`
	control.Interest
}

type Attach struct {
	Slot       portmap.Slot `json:"slot"`
	Generation uint32       `json:"generation"`
	Addrs      []netip.Addr `json:"addrs"` // dedicated ones
}

// MaxNeighbours bounds the requests for neighbours that wait, and the answers.
const MaxNeighbours = 256

type Run struct {
	// Held is the state of a handover, or empty if the forwarder must open the link itself.
	Held []byte `json:"held"`
}

// A Report answers each order. One with Failure is a forwarder's last, and may come at any time.
type Report struct {
	// Solicit asks for one of the host's neighbours. It comes alone, and answers nothing.
	Solicit netip.Addr `json:"solicit,omitzero"`
	// Frame is for the agent. It too comes alone.
	Frame *nic.Frame `json:"frame,omitzero"`

	Running    *Running          `json:"running,omitzero"`
	Counters   map[string]uint64 `json:"counters,omitzero"`
	Drops      []Drops           `json:"drops,omitzero"`
	Unfit      *Unusable         `json:"unfit,omitzero"`
	Failure    string            `json:"failure,omitzero"`
	LinkFailed bool              `json:"link_failed,omitzero"`
}

type Running struct {
	nic.Info
	Loops int `json:"loops"`
	// Hash picks a flow's loop, if that is known.
	Hash *rss.Table `json:"hash,omitzero"`
}

// MaxDrops keeps a report within a message. The other applications' drops wait for the next.
const MaxDrops = 128

// A Drops has an application's drops since its last.
type Drops struct {
	Slot       portmap.Slot      `json:"slot"`
	Generation uint32            `json:"generation"`
	Counts     map[string]uint64 `json:"counts"`
}

// An Unusable names an application whose rings the forwarder could not take.
type Unusable struct {
	Slot       portmap.Slot `json:"slot"`
	Generation uint32       `json:"generation"`
	Cause      string       `json:"cause"`
}
