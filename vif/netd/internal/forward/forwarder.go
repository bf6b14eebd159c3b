package forward

import (
	"net/netip"
	"slices"
	"time"

	"github.com/duet/duet/fetchcache"
	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/ring/ringmem"
	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/portmap"
)

const (
	batchSize = 64
	// idleTurns is for how many turns a busy forwarder polls an empty ring before it relies on the ring's doorbell.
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

func (f *Forwarder) usesHostAddrs() bool { return f.config.Solicit != nil }

// A Forwarder serves some of a link's queues, and some of each program's.
type Forwarder struct {
	config Config
	ports  *portmap.Map
	cache  *fetchcache.Cache
	now    time.Duration
	counts tally

	network netconf.Network
	shared  []netip.Addr

	info       nic.Info
	nics       []nic.Queue // The forwarder receives on all of them, and sends on the first.
	loans      loans
	batch      [batchSize]nic.Frame
	descriptor [ringmem.DescriptorLen]byte
	header     [maxHeaders]byte // The fetch cache replays the headers from here, so it is never edited.
	whole      []byte           // It holds a frame on its way from one program to another.

	apps          [portmap.MaxSlot + 1]*App
	dedicated     map[netip.Addr]*App
	subscriptions map[portmap.Slot]control.Subscription
	active        []*Queue // These queues are polled in each turn.
	first         int      // It is the index of the active queue that is served first.
	spent         int      // It is how much of its quantum the queue being served has used.
	filled        []*Queue // These queues have frames that are not yet published to their program.
	programBehind bool

	owner         *driver.Owner // It is that of the frames that were last staged.
	onOwnerChange func(*driver.Owner)

	responder responder
	state     *sharedState
	runsStack bool // This sibling runs the timers of the shared stack.
}

// New returns a forwarder that touches no ring until Start.
func New(config Config, ports *portmap.Map) *Forwarder {
	return newForwarder(config, ports, new(sharedState))
}

// Sibling returns a forwarder for other queues of the same link. It must be started after f.
func (f *Forwarder) Sibling() *Forwarder {
	sibling := newForwarder(f.config, f.ports, f.state)
	sibling.SetNetwork(f.network)
	return sibling
}

func newForwarder(config Config, ports *portmap.Map, c *sharedState) *Forwarder {
	f := &Forwarder{
		config: config, ports: ports, state: c, cache: fetchcache.New(fetchcache.Options{}),
		whole: make([]byte, nic.MaxSuperFrame), dedicated: map[netip.Addr]*App{}, subscriptions: map[portmap.Slot]control.Subscription{},
	}
	f.responder = responder{forwarder: f, space: make([]byte, 0, maxAnswerBytes)}
	return f
}

// OnOwnerChange sets a function that is called before a frame is staged for another [App.Owner] than the last.
func (f *Forwarder) OnOwnerChange(changed func(*driver.Owner)) { f.onOwnerChange = changed }

func (f *Forwarder) sendAs(owner *driver.Owner) {
	if owner != f.owner && f.onOwnerChange != nil {
		f.owner = owner
		f.onOwnerChange(owner)
	}
}

// Start takes over the queues and the rings. No other forwarder may be using them.
func (f *Forwarder) Start(link driver.State, queues []nic.Queue, now time.Duration) {
	f.info, f.now = link.Info, now
	f.useQueues(queues)
	f.runsStack = f.state.stack == nil
	if f.runsStack {
		f.responder.start(link)
	}
	f.joinSolicitedNodes()
	for _, app := range f.apps {
		if app != nil {
			f.resume(app)
		}
	}
}

func (f *Forwarder) useQueues(queues []nic.Queue) {
	f.nics = queues
	if !f.usesHostAddrs() { // There the link itself reads some payloads, to pass them through the host's firewall.
		f.loans.gatherer, _ = queues[0].(driver.Gatherer)
	}
}

// Add serves a program, whose slot must be free.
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
	delete(f.subscriptions, slot)
	if app != nil {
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

// Wake starts polling a queue whose program has rung its doorbell.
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
	// Idle means that nothing was moved. The caller may sleep, if Arm agrees.
	Idle Work = iota
	// Blocked means that frames are waiting for room on the link.
	Blocked
	// Busy means that frames were moved.
	Busy
)

// Turn moves a batch from each of the link's queues, and a fair share from
// each program. An error is the link's.
func (f *Forwarder) Turn(now time.Duration) (work Work, err error) {
	f.now, f.programBehind = now, false
	if f.runsStack {
		f.responder.advance()
	}
	for _, queue := range f.nics {
		n, err := queue.Receive(f.batch[:])
		for _, frame := range f.batch[:n] {
			f.inbound(frame)
			work = Busy
		}
		// The frames are published before the next Receive releases them, so that a crash loses none.
		f.publish()
		if err != nil {
			return work, err
		}
	}
	if f.responder.sendsFirst {
		f.responder.send()
	}
	before := f.counts[sent]
	if len(f.loans.lenders) == 0 { // Otherwise the link is behind, and more frames could keep it from ever catching up.
		work = max(work, f.serveActive())
	}
	f.responder.sendsFirst = f.responder.sendsFirst || f.counts[sent] != before
	f.responder.send()
	f.publish()
	pending, err := f.nics[0].Flush()
	if !pending && err == nil {
		f.loans.end()
	}
	if pending || len(f.responder.outgoing) > 0 {
		work = max(work, Blocked)
	}
	// The rings are released only after the flush, for the same reason. After a crash some frames may be sent twice.
	f.active = slices.DeleteFunc(f.active, func(q *Queue) bool {
		if q.lent {
			return false
		}
		q.release(f.cache)
		return q.idle >= idleTurns && q.arm(f.cache)
	})
	return work, err
}

// ProgramBehind reports whether the last turn gave frames to a program that has many unread.
func (f *Forwarder) ProgramBehind() bool { return f.programBehind }

func (f *Forwarder) serveActive() (work Work) {
	for i := range f.active {
		index := (f.first + i) % len(f.active)
		moved, full := f.serve(f.active[index])
		if moved {
			work = Busy
		}
		if full {
			// The next turn starts after the queue that was cut short, or with it if it sent nothing.
			f.first = index
			if moved {
				f.first++
			}
			return max(work, Blocked)
		}
	}
	return work
}

// Arm asks every program to ring its doorbell when it next sends. It reports false if one has sent already.
func (f *Forwarder) Arm() bool {
	f.active = slices.DeleteFunc(f.active, func(q *Queue) bool { return q.arm(f.cache) })
	return len(f.active) == 0
}

func (f *Forwarder) publish() {
	for i, q := range f.filled {
		f.programBehind = q.publish(f.cache, f.now) || f.programBehind
		f.filled[i] = nil
	}
	f.filled = f.filled[:0]
}
