package forwarder

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/fetchcache"
	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/forward"
	"github.com/duet/duet/vif/netd/internal/orders"
	"github.com/duet/duet/vif/netd/internal/portmap"
)

// An attachment is a program's rings, in a forwarder process.
type attachment struct {
	*orders.Attach
	descriptors  []int
	queues       []appQueue
	subscription control.Subscription
}

type appQueue struct {
	*forward.Queue
	kick    int
	mapping []byte
}

// attach serves a program's rings, and takes ownership of the descriptors. A failure is not fatal, because a program
// can make its own descriptors unusable, for example by nesting them in too many epoll sets.
func (p *process) attach(o *orders.Attach, descriptors []int) {
	a := &attachment{Attach: o, descriptors: descriptors}
	p.attached[o.Slot] = a
	for rest := descriptors; len(rest) >= control.DescriptorsPerQueue; rest = rest[control.DescriptorsPerQueue:] {
		if err := a.addQueue(rest[0], rest[1], &doorbell{fd: rest[2], onCostly: func() { p.reportUnusable(o, "waking it takes too long") }}); err != nil {
			p.reject(a, err)
			return
		}
	}
	p.distribute(a)
}

func (a *attachment) addQueue(memory, kick int, doorbell *doorbell) error {
	var stat unix.Stat_t // The keeper has sealed the size.
	if err := unix.Fstat(memory, &stat); err != nil {
		return os.NewSyscallError("fstat", err)
	}
	mapping, err := mapMemory(memory, int(stat.Size), unix.PROT_READ|unix.PROT_WRITE)
	if err != nil {
		return err
	}
	q, err := forward.NewQueue(fetchcache.Wrap(mapping), doorbell.ring)
	if err != nil {
		_ = unix.Munmap(mapping)
		return err
	}
	a.queues = append(a.queues, appQueue{q, kick, mapping})
	return nil
}

// distribute gives each loop its share of a program's queues. The program's slot decides which loop gets the first
// queue, because most programs send on that one only.
func (p *process) distribute(a *attachment) {
	for index, l := range p.loops {
		app := &forward.App{Slot: a.Slot, Generation: a.Generation, Addrs: a.Addrs, Owner: a.Owner}
		for i, q := range share(a.queues, index, len(p.loops), int(a.Slot)) {
			if err := l.events.addKick(q.kick, a.Slot, i); err != nil {
				p.reject(a, err)
				return
			}
			app.Queues = append(app.Queues, q.Queue)
		}
		if len(app.Queues) > 0 { // A program with too few queues is about to be made to attach again.
			l.betweenTurns(func() {
				l.apps[a.Slot] = app
				l.forwarder.Add(app)
				l.forwarder.SetSubscription(a.Slot, a.subscription)
			})
			l.wake()
		}
	}
}

func (p *process) subscribe(o *orders.Subscribe) {
	a := p.attached[o.Slot]
	if a == nil { // Its rings were unusable.
		return
	}
	a.subscription = o.Subscription
	for _, l := range p.loops {
		l.betweenTurns(func() { l.forwarder.SetSubscription(a.Slot, a.subscription) })
	}
}

func (p *process) wake(slot portmap.Slot) {
	for _, l := range p.loops {
		l.betweenTurns(func() {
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
func (p *process) withdraw(a *attachment) {
	for index, l := range p.loops {
		l.betweenTurns(func() {
			l.apps[a.Slot] = nil
			l.forwarder.Remove(a.Slot)
		})
		for _, q := range share(a.queues, index, len(p.loops), int(a.Slot)) {
			l.events.remove(q.kick)
		}
	}
}

func (p *process) detach(slot portmap.Slot) {
	a := p.attached[slot]
	if a == nil { // Its rings were unusable.
		return
	}
	delete(p.attached, slot)
	p.withdraw(a)
	for index, l := range p.loops {
		for _, q := range share(a.queues, index, len(p.loops), int(a.Slot)) {
			l.betweenTurns(func() { q.WhenUnused(func() { _ = unix.Munmap(q.mapping) }) })
		}
	}
	unixmsg.CloseAll(a.descriptors)
}

func (p *process) reject(a *attachment, cause error) {
	p.detach(a.Slot)
	p.reportUnusable(a.Attach, cause.Error())
}

// reportUnusable queues a report that a program's rings cannot be used. Any loop may call it.
func (p *process) reportUnusable(o *orders.Attach, cause string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.unusable = append(p.unusable, &orders.Unusable{Slot: o.Slot, Generation: o.Generation, Cause: cause})
}

func (p *process) nextUnusable() (next *orders.Unusable) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.unusable) > 0 {
		next, p.unusable = p.unusable[0], p.unusable[1:]
	}
	return next
}

func mapMemory(fd, size, protection int) ([]byte, error) {
	memory, err := unix.Mmap(fd, 0, size, protection, unix.MAP_SHARED)
	return memory, os.NewSyscallError("mmap", err)
}
