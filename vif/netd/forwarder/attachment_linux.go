package forwarder

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/fetchcache"
	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/nic/ring/ringmem"
	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/forward"
	"github.com/duet/duet/vif/netd/internal/orders"
	"github.com/duet/duet/vif/netd/internal/portmap"
)

// An attachment is an application's rings, in a forwarder process.
type attachment struct {
	*orders.Attach
	descriptors []int
	mappings    [][]byte
	queues      []appQueue
	interest    control.Interest
}

type appQueue struct {
	*forward.Queue
	kick int
}

// attach takes the descriptors over. A failure is not fatal: an application can
// make its own descriptors unfit, as by nesting them in too many epoll sets.
func (p *forwarderProcess) attach(o *orders.Attach, descriptors []int) {
	a := &attachment{Attach: o, descriptors: descriptors}
	p.attached[o.Slot] = a
	for rest := descriptors; len(rest) >= control.DescriptorsPerQueue; rest = rest[control.DescriptorsPerQueue:] {
		if err := a.addQueue(rest[0], rest[1], &bell{fd: rest[2], onCostly: func() { p.blame(o, "waking it takes too long") }}); err != nil {
			p.reject(a, err)
			return
		}
	}
	p.deal(a)
}

func (a *attachment) addQueue(memory, kick int, bell *bell) error {
	mapping, err := mapMemory(memory, ringmem.Size(orders.RingBytes), unix.PROT_READ|unix.PROT_WRITE)
	if err != nil {
		return err
	}
	a.mappings = append(a.mappings, mapping)
	q, err := forward.NewQueue(fetchcache.Wrap(mapping), bell.ring)
	a.queues = append(a.queues, appQueue{q, kick})
	return err
}

// deal gives each loop its share of the queues. The slot decides who gets the
// first, since that is the only one on which most applications send.
func (p *forwarderProcess) deal(a *attachment) {
	for index, l := range p.loops {
		app := &forward.App{Slot: a.Slot, Generation: a.Generation, Addrs: a.Addrs}
		for i, q := range share(a.queues, index, len(p.loops), int(a.Slot)) {
			if err := l.events.addKick(q.kick, a.Slot, i); err != nil {
				p.reject(a, err)
				return
			}
			app.Queues = append(app.Queues, q.Queue)
		}
		if len(app.Queues) > 0 { // or else the keeper is about to give it more
			l.between(func() {
				l.apps[a.Slot] = app
				l.forwarder.Add(app)
				l.forwarder.SetInterest(a.Slot, a.interest)
			})
			l.wake()
		}
	}
}

func (p *forwarderProcess) hear(o *orders.Subscribe) {
	a := p.attached[o.Slot]
	if a == nil { // it was unfit
		return
	}
	a.interest = o.Interest
	for _, l := range p.loops {
		l.between(func() { l.forwarder.SetInterest(a.Slot, a.interest) })
	}
}

func (p *forwarderProcess) wake(slot portmap.Slot) {
	for _, l := range p.loops {
		l.between(func() {
			if app := l.apps[slot]; app != nil {
				for _, q := range app.Queues {
					l.forwarder.Wake(q)
				}
			}
		})
		l.wake()
	}
}

// withdraw takes the queues back from the loops.
func (p *forwarderProcess) withdraw(a *attachment) {
	for index, l := range p.loops {
		l.between(func() {
			l.apps[a.Slot] = nil
			l.forwarder.Remove(a.Slot)
		})
		for _, q := range share(a.queues, index, len(p.loops), int(a.Slot)) {
			l.events.remove(q.kick)
		}
	}
}

func (p *forwarderProcess) detach(slot portmap.Slot) {
	a := p.attached[slot]
	if a == nil { // it was unfit
		return
	}
	delete(p.attached, slot)
	p.withdraw(a)
	for _, mapping := range a.mappings {
		_ = unix.Munmap(mapping)
	}
	unixmsg.CloseAll(a.descriptors)
}

func (p *forwarderProcess) reject(a *attachment, cause error) {
	p.detach(a.Slot)
	p.blame(a.Attach, cause.Error())
}

// blame may be called by any loop.
func (p *forwarderProcess) blame(o *orders.Attach, cause string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.unfit = append(p.unfit, &orders.Unusable{Slot: o.Slot, Generation: o.Generation, Cause: cause})
}

func (p *forwarderProcess) nextUnfit() (next *orders.Unusable) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.unfit) > 0 {
		next, p.unfit = p.unfit[0], p.unfit[1:]
	}
	return next
}

func mapMemory(fd, size, protection int) ([]byte, error) {
	memory, err := unix.Mmap(fd, 0, size, protection, unix.MAP_SHARED)
	return memory, os.NewSyscallError("mmap", err)
}
