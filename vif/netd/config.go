package netd

import (
	"io/fs"
	"log/slog"
	"net/netip"
	"time"

	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/operator"
	"github.com/duet/duet/vif/netd/placement"
)

// DefaultPortQuota is a little under a third of the ephemeral range.
const DefaultPortQuota = 8192

// Queues bounds the forwarder's loops, and is the number of queues to open if the link has a choice. With zero there
// is a loop for each queue that the link has, up to the number of processors.
const MaxQueues = control.MaxQueues

// Config describes a server.
type Config struct {
	// Link is a name such as "xdp:eth1".
	Link string
	// VLAN, if not zero, is the 802.1Q network of Link and the VFs.
	VLAN uint16
	// Network says how netd gets the shared addresses and its routes. Programs are told those, and the name servers in
	// DNS.
	Network netconf.Config
	DNS     []netip.AddrPort
	// Pool is the addresses that programs may have to themselves.
	Pool []netip.Addr
	// VFs are the direct links to which programs with such addresses may switch, if they are run by root or by one of
	// VFUsers.
	VFs     []string
	VFUsers []string
	// Drain is the longest that a direct link is served after a switch away from it.
	Drain time.Duration
	// Policy moves the programs that are in mode auto. Nil means [placement.NewPolicy].
	Policy placement.Policy

	// Dir holds the socket and the saved leases; if empty, it is DUET_DIR or the user's folder.
	Dir string
	// SocketMode and SocketGroup, a name or a number, decide who may attach.
	SocketMode  fs.FileMode
	SocketGroup string
	// PortQuota bounds one user's bound ports, and separately its ephemeral ports. A reserve
	// of half as many ephemeral ports again is kept for the user's programs that hold few.
	PortQuota int
	// FirstUnprivilegedPort is the lowest that needs neither root nor CAP_NET_BIND_SERVICE.
	FirstUnprivilegedPort uint16
	// Queues bounds the forwarder's loops, and is asked of a link that has the choice.
	// With zero there is a loop for each queue that the link has, up to the number of processors.
	Queues int
	// BusyPoll keeps the forwarder from ever sleeping.
	BusyPoll bool

	// ForwarderArgs are the arguments with which this program, when it is started again, calls forwarder.Run.
	ForwarderArgs []string
	// FinisherArgs are those with which it calls finisher.Run. Without them, nothing finishes a dead program's streams.
	FinisherArgs []string
	// Ready, if set, is called once the keeper serves. Any goroutine may call status from then on.
	Ready func(status func() operator.Status)
	// Log takes the keeper's messages. Nil means [slog.Default].
	Log *slog.Logger
}
