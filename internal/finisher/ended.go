package finisher

import (
	"net/netip"
	"slices"
	"time"

	"github.com/duet/duet/tcpip"
)

// reportInterval keeps many streams that end one by one from costing a list of ports each.
const reportInterval = 20 * time.Millisecond

// A report is what the caller has yet to hear of streams that have come or gone.
type report struct {
	ended      []ends // at most those that were adopted
	stale      bool   // ports may be out of date
	ports      []uint16
	quietUntil tcpip.Instant
}

type ends struct{ local, remote netip.AddrPort }

func (r *report) note(local, remote netip.AddrPort) {
	r.ended, r.stale = append(r.ended, ends{local, remote}), true
}

func (r *report) dueAt() tcpip.Instant {
	if !r.stale {
		return tcpip.Never
	}
	return r.quietUntil
}

func (r *report) tell(config *Config, stack *tcpip.Stack, now tcpip.Instant) {
	r.quietUntil = now + tcpip.Instant(reportInterval)
	if config.Ended != nil {
		for _, e := range r.ended {
			config.Ended(e.local, e.remote)
		}
	}
	r.ended, r.stale = r.ended[:0], false
	if config.Ports == nil {
		return
	}
	if ports := stack.AdoptedPorts(); r.ports == nil || !slices.Equal(ports, r.ports) {
		r.ports = append([]uint16{}, ports...)
		config.Ports(ports)
	}
}
