package standby

import (
	"time"

	"github.com/duet/duet/internal/addressing/dhcp"
	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/links"
)

// AwaitedVariable is set by whoever waits for the finisher, which then does not wait long for peers to close.
const AwaitedVariable = "DUET_FINISHER_AWAITED"

// protocol must change with these messages, and with the format of any driver's handover or claim.
const protocol = 3

// A report is sent by the finisher when it starts, when it listens for successors, and when it stands by.
type report struct {
	Protocol, Format int
	DPDK             bool
	Error            string
}

// An order is sent by the program. The first four orders have one of the first four fields each, in turn.
// The program sends no descriptor until the finisher listens, so that a successor can find whoever has the link or the streams.
type order struct {
	Link    *linkOrder
	Claim   []byte      // the state of the claim, with its descriptors
	Share   []byte      // the state of the link's handover, with its descriptors
	Network *Addressing // the first time, with the descriptors of package connmem
	// Commit says that the last of those descriptors is the socket of the finisher whose streams the program has inherited.
	Commit bool
	Leave  bool
}

type linkOrder struct {
	Name    links.Name
	Options driver.Options
}

// Addressing is what the program's stack has at present. With the host's addresses it is empty.
type Addressing struct {
	netconf.Network
	// Release gives the DHCP lease back, if there is one. The finisher does not renew it, and so stops at LeaseEnd.
	Release  dhcp.Datagram
	LeaseEnd time.Time
}
