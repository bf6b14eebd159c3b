package control

import (
	"fmt"
	"net/netip"
	"syscall"
	"time"

	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

// Version covers these messages and the layout of the rings. Fields may be added without changing it.
const Version = 2

// SocketName is the socket's name in its folder.
const SocketName = "netd.sock"

// Bounds on what one program may ask for.
const (
	MaxQueues  = 16
	MaxPorts   = 1024 // This counts bound ports. Ephemeral ports come in blocks.
	MaxNameLen = 64
)

// BlockSize is the number of ephemeral ports in a lease, for TCP and UDP alike.
const BlockSize = 64

// An Op is what a request asks for.
type Op string

// The first request on a connection is one of the first four. The others follow an OpAttach.
const (
	OpAttach  Op = "attach"
	OpStatus  Op = "status"
	OpUpgrade Op = "upgrade"
	OpSwitch  Op = "switch"

	OpBind     Op = "bind"
	OpUnlisten Op = "unlisten" // The port takes no new connections, but stays held for the existing ones.
	OpRelease  Op = "release"
	OpLease    Op = "lease"
	OpReturn   Op = "return"

	OpAcquire       Op = "acquire" // It asks for a direct link.
	OpReleaseDirect Op = "yield"   // The program has closed its direct link.
	OpAuto          Op = "auto"    // It says whether netd may order switches as the load changes.

	OpPair Op = "pair" // It asks for memory to share with the program at the far end of a connection.

	OpRegisterMemory Op = "entrust" // It has the descriptors of the program's connection memory, which replace any earlier ones.
	OpReport         Op = "report"  // It comes from a finisher, and the answer is its next order.

	// These get no reply.
	OpLeave     Op = "leave" // The program is about to hang up, and has not died.
	OpSubscribe Op = "hear"  // It has a Subscription, which replaces any earlier one. Only with a JoinID does it get a reply.
	OpLoad      Op = "load"
	OpDone      Op = "done" // It has the Outcome of an order to switch.
)

// A Port is a TCP or UDP port.
type Port struct {
	Proto  wire.Protocol `json:"proto"`
	Number uint16        `json:"port"`
}

func (p Port) String() string {
	if p.Proto == wire.ProtoUDP {
		return fmt.Sprintf("udp/%d", p.Number)
	}
	return fmt.Sprintf("tcp/%d", p.Number)
}

// A Claim is a port that a program holds.
type Claim struct {
	Port
	Listening bool `json:"listening,omitzero"`
}

// A Request goes to the keeper.
type Request struct {
	Version int     `json:"version"`
	Op      Op      `json:"op"`
	Attach  *Attach `json:"attach,omitzero"`
	// Port is the subject of the port operations. For OpReturn its number is a block's first.
	Port Port `json:"port,omitzero"`

	Pair         *Pair         `json:"pair,omitzero"`
	Subscription *Subscription `json:"interest,omitzero"`
	JoinID       uint64        `json:"join_id,omitzero"`
	Report       *FinishReport `json:"report,omitzero"`

	// Name and Mode are for OpSwitch.
	Name string `json:"name,omitzero"`
	Mode Mode   `json:"mode,omitzero"`
	// On is for OpAuto. With OpReleaseDirect it says that the link is broken.
	On bool `json:"on,omitzero"`
	// Load is frames received a second.
	Load    float64  `json:"load,omitzero"`
	Outcome *Outcome `json:"outcome,omitzero"`
}

// A Mode is where a program's frames go, or who decides that.
type Mode string

// The modes.
const (
	Shared Mode = "shared"
	Direct Mode = "direct"
	Auto   Mode = "auto"
)

// An Outcome is what came of an order to switch.
type Outcome struct {
	// Pause is zero if the program was there already.
	Pause time.Duration `json:"pause"`
	Error string        `json:"error,omitzero"`
}

// A LinkName is a kind of link, such as "xdp", and its device.
type LinkName struct{ Kind, Device string }

// A Grant answers OpAcquire, with the link's descriptors if it is held.
type Grant struct {
	Link LinkName `json:"link"`
	// Held is the state of a handover, or empty if the program must open the link itself.
	Held  []byte        `json:"held"`
	Drain time.Duration `json:"drain"`
	VLAN  uint16        `json:"vlan,omitzero"`
}

// Attach describes a program.
type Attach struct {
	Name     string `json:"name"`
	Queues   int    `json:"queues"`
	Takeover bool   `json:"takeover,omitzero"`
	// Dedicated asks for an address of the program's own in each family: those in Addrs, or else any.
	Dedicated bool         `json:"dedicated,omitzero"`
	Addrs     []netip.Addr `json:"addrs,omitzero"`
	// Inherits offers to finish the streams that a dead program of the same user left on those addresses.
	Inherits bool `json:"inherits,omitzero"`

	// These say what the program had from an earlier keeper.
	Token  string   `json:"token,omitzero"`
	Claims []Claim  `json:"claims,omitzero"`
	Blocks []uint16 `json:"blocks,omitzero"`
	VF     string   `json:"vf,omitzero"`
}

// A Reply answers a request.
type Reply struct {
	Error   *Error   `json:"error,omitzero"`
	Welcome *Welcome `json:"welcome,omitzero"`
	Block   uint16   `json:"block,omitzero"`
	Grant   *Grant   `json:"grant,omitzero"`
	// Finish answers OpReport.
	Finish *FinishOrder `json:"finish,omitzero"`
	// Joined answers OpSubscribe, and may overtake the answer to another request.
	Joined *JoinResult `json:"joined,omitzero"`
	// Outcome answers OpSwitch.
	Outcome *Outcome `json:"outcome,omitzero"`
	// Order comes unasked, and tells a program to switch.
	Order Mode `json:"order,omitzero"`
	// Network comes with a Welcome, and unasked whenever it or the Steering changes.
	Network *netconf.Network `json:"network,omitzero"`
	// Steering, if there is any, comes with each Network. It is never sent alone, because a program of an earlier
	// release would mistake that message for an answer.
	Steering *Steering `json:"steering,omitzero"`
	// Reconnects comes with each Network too. It changes whenever the network may have lost sight of netd's link, and
	// a program then announces its dedicated addresses.
	Reconnects uint32 `json:"reconnects,omitzero"`

	// OpStatus is answered with an App for each program, and then Netd.
	App  *AppStatus  `json:"app,omitzero"`
	Netd *NetdStatus `json:"netd,omitzero"`
}

// DescriptorsPerQueue is how many descriptors come with a Welcome for each queue. They are the rings' memory, an
// eventfd that wakes netd, and a socket on which netd wakes the program.
const DescriptorsPerQueue = 3

// A Welcome answers OpAttach.
type Welcome struct {
	Token string           `json:"token"`
	MAC   nic.MAC          `json:"mac"`
	MTU   int              `json:"mtu"`
	DNS   []netip.AddrPort `json:"dns,omitzero"`
	// Loops is how many the forwarder runs. The program gets a queue for each, if it asked for fewer.
	Loops int `json:"loops"`
	// Subscribes says that netd takes OpSubscribe.
	Subscribes bool `json:"hears,omitzero"`
	// AnswersJoins says that netd answers a request that has a JoinID.
	AnswersJoins bool `json:"answers_joins,omitzero"`
	// Finishes says that netd takes OpRegisterMemory and OpLeave.
	Finishes bool `json:"finishes,omitzero"`
	// Served, if netd takes OpPair, has the addresses that its programs may have.
	Served []AddrRange `json:"served,omitzero"`
	// Inherited is how many descriptors of a predecessor's connection memory follow those of the queues.
	Inherited int `json:"inherited,omitzero"`
	// Dedicated tells a finisher that the addresses are its own.
	Dedicated bool `json:"dedicated,omitzero"`
	// These are the ports and blocks that the program had, but could not get again.
	LostPorts  []Port   `json:"lost_ports,omitzero"`
	LostBlocks []uint16 `json:"lost_blocks,omitzero"`
}

// An Error is a refusal.
type Error struct {
	Errno syscall.Errno `json:"errno"`
	Text  string        `json:"text"`
}

// Refuse returns an error that still matches errno after it has been sent to the other side.
func Refuse(errno syscall.Errno, format string, args ...any) *Error {
	return &Error{errno, fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return e.Errno.Error() + ": " + e.Text }
func (e *Error) Unwrap() error { return e.Errno }
