package standby

import (
	"cmp"
	"net/netip"
	"sync"

	"github.com/duet/duet/internal/addressing"
	"github.com/duet/duet/internal/addressing/hostnet"
	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/internal/finisher"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/tcpip"
)

// maxChanges bounds the kernel's changes that wait for the stack. The stack asks again for a neighbour that it missed.
const maxChanges = 4096

// A hostObserver passes the kernel's addresses, routes and neighbours to the finisher's stack.
type hostObserver struct {
	changes chan func(*tcpip.Stack)
	config  *finisher.Config
	first   sync.Once
}

// followHost completes config for streams on the kernel's own addresses.
func followHost(config *finisher.Config, d *device) (stop func(), err error) {
	o := &hostObserver{changes: make(chan func(*tcpip.Stack), maxChanges), config: config}
	state, _ := driver.StateOf(d.link) // The interface may have been renamed.
	follower, err := hostnet.Follow(cmp.Or(state.Interface, d.name.Interface()), o, nil)
	if err != nil {
		return nil, err
	}
	config.Role, config.Solicit, config.Changes = tcpip.RoleKernelClient, follower.Solicit, o.changes
	config.Ended = func(local, remote netip.AddrPort) {
		d.name.ReturnFlow(d.claim, driver.Flow{Local: local, Remote: remote})
	}
	return follower.Close, nil
}

func (o *hostObserver) post(change func(*tcpip.Stack)) {
	select {
	case o.changes <- change:
	default:
	}
}

func (o *hostObserver) SetNetwork(n netconf.Network) {
	o.first.Do(func() { o.config.Network = n }) // before Follow returns
	o.post(func(s *tcpip.Stack) { addressing.Configure(s, n) })
}

func (o *hostObserver) SetNeighbour(addr netip.Addr, mac nic.MAC) {
	o.post(func(s *tcpip.Stack) { s.SetNeighbour(addr, mac) })
}
