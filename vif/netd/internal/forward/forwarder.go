package forward

import (
	"net/netip"
	"slices"
	"time"

	"github.com/duet/duet/fetchcache"
	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/ring/ringmem"
	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/portmap"
)

const (
	batchSize = 64
	// idleTurns is for how many turns a busy forwarder polls a silent ring before it leaves it to its bell.
	idleTurns = 32
)

// Config is what stays fixed for the life of a forwarder.
type Config struct {
	// Solicit is set if the addresses are the host's. It asks the host for a neighbour,
	// and the answer goes to [Forwarder.SetNeighbour]. Any sibling calls it, and it must not block.
	Solicit func(netip.Addr)
	// Relay, if set, takes the frames that concern netd's addresses and groups, or reports false if it has no room.
	// Any sibling calls it, and it must not block.
	Relay func(nic.Frame) bool
	// DHCP says that servers' answers are among those.
	DHCP bool
}

func (f *Forwarder) isBorrowed() bool { return f.config.Solicit != nil }

// A Forwarder serves some of a link's queues, and some of each application's.
type Forwarder struct {
	config Config
	ports  *portmap.Map
	cache  *fetchcache.Cache
	now    time.Duration
	counts tally

	network netconf.Network
	shared  []netip.Addr

	info       nic.Info
	nics       []nic.Queue // all are read, and the first is written
	batch      [batchSize]nic.Frame
	descriptor [ringmem.DescriptorLen]byte
	header     [maxHeaders]byte // serves as the cache, so it is never edited
	whole      []byte           // a frame on its way from one application to another

	apps      [portmap.MaxSlot + 1]*App
	dedicated map[netip.Addr]*App
	interests map[portmap.Slot]control.Interest
	active    []*Queue // those that are polled
	first     int      // which of them goes first
	spent     int      // of its quantum, by the queue that is being served
	filled    []*Queue // those with frames that their application has yet to be shown

	host      host
	commons   *commons
	keepsTime bool // for the commons
}

// New returns a forwarder that touches no ring until Start.
func New(config Config, ports *portmap.Map) *Forwarder {
	return newForwarder(config, ports, new(commons))
}

// Sibling returns a forwarder for other queues of the same link. It must be started after f.
func (f *Forwarder) Sibling() *Forwarder {
	sibling := newForwarder(f.config, f.ports, f.commons)
	sibling.SetNetwork(f.network)
	return sibling
}

func newForwarder(config Config, ports *portmap.Map, c *commons) *Forwarder {
	f := &Forwarder{
		config: config, ports: ports, commons: c, cache: fetchcache.New(fetchcache.Options{}),
		whole: make([]byte, nic.MaxSuperFrame), dedicated: map[netip.Addr]*App{}, interests: map[portmap.Slot]control.Interest{},
	}
	f.host = host{forwarder: f, space: make([]byte, 0, maxAnswerBytes)}
	return f
}

// Start takes over the queues and the rings. No other forwarder may be using them.
func (f *Forwarder) Start(info nic.Info, queues []nic.Queue, now time.Duration) {
	f.info, f.nics, f.now = info, queues, now
	f.keepsTime = f.commons.stack == nil
	if f.keepsTime {
		f.host.start()
	}
	f.joinSolicitedNodes()
	for _, app := range f.apps {
		if app != nil {
			f.resume(app)
		}
	}
}

// Add serves an application, whose slot must be free.
func (f *Forwarder) Add(app *App) {
	f.apps[app.Slot] = app
	for _, addr := range app.Addrs {
		f.dedicated[addr] = app
	}
	if f.nics != nil {
		f.joinSolicitedNodes()
		f.resume(app)
	}
}

func (f *Forwarder) resume(app *App) {
	for _, q := range app.Queues {
		q.app = app
		q.resume(f.cache)
		f.Wake(q)
	}
}

// Remove stops serving a slot, between turns, and returns who had it.
func (f *Forwarder) Remove(slot portmap.Slot) *App {
	app := f.apps[slot]
	if delete(f.interests, slot); app != nil {
		f.apps[slot] = nil
		for _, addr := range app.Addrs {
			if f.dedicated[addr] == app {
				delete(f.dedicated, addr)
			}
		}
		f.active = slices.DeleteFunc(f.active, func(q *Queue) bool { return q.app == app })
		f.joinSolicitedNodes()
	}
	return app
}

// current reports whether app is still its slot's occupant.
func (f *Forwarder) current(app *App) bool {
	return app != nil && app.Generation == f.ports.Generation(app.Slot)
}

// Wake polls a queue whose application has rung.
func (f *Forwarder) Wake(q *Queue) {
	q.idle = 0
	if !q.active && f.nics != nil {
		q.active = true
		f.active = append(f.active, q)
	}
}

// Work is what a turn found.
type Work uint8

const (
	// Idle may sleep, if Arm agrees.
	Idle Work = iota
	// Blocked has frames that the link has no room for yet.
	Blocked
	// Busy moved frames.
	Busy
)

// Turn moves a batch from each of the link's queues, and a fair share from
// each application. An error is the link's.
func (f *Forwarder) Turn(now time.Duration) (work Work, err error) {
	f.now = now
	if f.keepsTime {
		f.host.advance()
	}
	for _, queue := range f.nics {
		n, err := queue.Receive(f.batch[:])
		for _, frame := range f.batch[:n] {
			f.inbound(frame)
			work = Busy
		}
		// Before the next Receive lets go of the frames, so that a crash loses none.
		if f.publish(); err != nil {
			return work, err
		}
	}
	if f.host.owed {
		f.host.send()
	}
	before := f.counts[sent]
	work = max(work, f.serveActive())
	f.host.owed = f.host.owed || f.counts[sent] != before
	f.host.send()
	f.publish()
	pending, err := f.nics[0].Flush()
	if pending || len(f.host.outgoing) > 0 {
		work = max(work, Blocked)
	}
	// After the flush, for the same reason. A crash may send some frames twice.
	f.active = slices.DeleteFunc(f.active, func(q *Queue) bool {
		q.release(f.cache)
		return q.idle >= idleTurns && q.arm(f.cache)
	})
	return work, err
}

func (f *Forwarder) serveActive() (work Work) {
	for i := range f.active {
		index := (f.first + i) % len(f.active)
		moved, full := f.serve(f.active[index])
		if moved {
			work = Busy
		}
		if full {
			// The one that was cut short has had its turn, unless it got nothing.
			f.first = index
			if moved {
				f.first++
			}
			return max(work, Blocked)
		}
	}
	return work
}

// Arm asks every application to ring when it next sends, and reports false if one has sent already.
func (f *Forwarder) Arm() bool {
	f.active = slices.DeleteFunc(f.active, func(q *Queue) bool { return q.arm(f.cache) })
	return len(f.active) == 0
}

func (f *Forwarder) publish() {
	for i, q := range f.filled {
		q.publish(f.cache)
		f.filled[i] = nil
	}
	f.filled = f.filled[:0]
}
