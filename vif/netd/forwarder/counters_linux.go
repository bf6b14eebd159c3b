package forwarder

import (
	"time"

	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/vif/netd/internal/orders"
)

// linkDropsInterval is how often the link's counters are read, which takes system calls that an idle forwarder should
// seldom make.
const linkDropsInterval = time.Second

// takeCounters waits for each loop's turn to end, so one that hangs leaves the heartbeat unanswered.
func (p *process) takeCounters() orders.Report {
	r, drops := orders.Report{Counters: map[string]uint64{}}, map[*attachment]map[string]uint64{}
	for _, l := range p.loops {
		l.betweenTurns(func() {
			for name, count := range l.forwarder.TakeCounters() {
				r.Counters[name] += count
			}
			l.takeDrops(p, drops)
		})
	}
	for a, counts := range drops {
		r.Drops = append(r.Drops, orders.Drops{Slot: a.Slot, Generation: a.Generation, Counts: counts})
	}
	if time.Since(p.linkDropsAt) >= linkDropsInterval {
		p.takeLinkDrops(r.Counters)
	}
	return r
}

func (l *loop) takeDrops(p *process, drops map[*attachment]map[string]uint64) {
	for slot, a := range p.attached {
		if app := l.apps[slot]; app != nil && app.HasDrops() && len(drops) < orders.MaxDrops {
			if drops[a] == nil {
				drops[a] = map[string]uint64{}
			}
			app.TakeDrops(drops[a])
		}
	}
}

// takeLinkDrops adds what the device has lost since the last call. The first
// adds nothing, since a held link may have been counting for an earlier forwarder.
func (p *process) takeLinkDrops(totals map[string]uint64) {
	counter, ok := p.link.(driver.DropCounter)
	if !ok {
		return
	}
	drops := counter.Drops()
	for reason, count := range drops {
		if before := p.linkDrops[reason]; count > before && !p.linkDropsAt.IsZero() {
			totals["drop_device_"+string(reason)] += count - before
		}
	}
	p.linkDrops, p.linkDropsAt = drops, time.Now()
}
