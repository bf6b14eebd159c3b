package standby

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/duet/duet/internal/driver"
	"github.com/duet/duet/internal/finisher"
	"github.com/duet/duet/internal/hostnet"
	"github.com/duet/duet/internal/netconf"
	"github.com/duet/duet/internal/tcpip"
	"github.com/duet/duet/nic"
)

const (
	// maxChanges bounds the kernel's news that waits for the stack. It asks again for a neighbour that it missed.
	maxChanges = 4096
	// flowCheck is how often the flows that have ended are given back to the host.
	flowCheck = 100 * time.Millisecond
)

// A hostObserver passes the kernel's addresses, routes and neighbours to the finisher's stack.
type hostObserver struct {
	changes chan func(*tcpip.Stack)
	config  *finisher.Config
	first   sync.Once
}

// followHost completes config for streams on the kernel's own addresses.
func followHost(config *finisher.Config, d *device, flows []driver.Flow) (stop func(), err error) {
	o := &hostObserver{changes: make(chan func(*tcpip.Stack), maxChanges), config: config}
	follower, err := hostnet.Follow(d.name.Device, o)
	if err != nil {
		return nil, err
	}
	config.Borrowed, config.Sharing, config.Solicit, config.Changes = true, tcpip.Tenant, follower.Solicit, o.changes
	returnEnded := func(s *tcpip.Stack) {
		var ended []driver.Flow
		flows, ended = splitFlows(flows, s)
		d.name.ReturnFlows(d.claim, ended)
	}
	stopping := make(chan struct{})
	go func() {
		for tick := time.Tick(flowCheck); ; {
			select {
			case <-tick:
				o.post(returnEnded)
			case <-stopping:
				return
			}
		}
	}()
	return func() {
		close(stopping)
		follower.Close()
	}, nil
}

// splitFlows tells the flows that the stack still has from those that have ended.
func splitFlows(flows []driver.Flow, s *tcpip.Stack) (live, ended []driver.Flow) {
	has := map[driver.Flow]bool{}
	for c := range s.Conns() {
		has[driver.Flow{Local: c.LocalAddr(), Remote: c.RemoteAddr()}] = true
	}
	live = slices.DeleteFunc(flows, func(f driver.Flow) bool {
		if !has[f] {
			ended = append(ended, f)
		}
		return !has[f]
	})
	return live, ended
}

func (o *hostObserver) post(change func(*tcpip.Stack)) {
	select {
	case o.changes <- change:
	default:
	}
}

func (o *hostObserver) SetNetwork(addrs []netip.Prefix, routes []netconf.Route) {
	var converted []tcpip.Route
	for _, route := range routes {
		converted = append(converted, tcpip.Route(route))
	}
	o.first.Do(func() { o.config.Addrs, o.config.Routes = addrs, converted }) // before Follow returns
	o.post(func(s *tcpip.Stack) { s.SetNetwork(addrs, converted) })
}

func (o *hostObserver) SetNeighbour(addr netip.Addr, mac nic.MAC) {
	o.post(func(s *tcpip.Stack) { s.SetNeighbour(addr, mac) })
}
