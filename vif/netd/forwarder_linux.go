package netd

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/fetchcache"
	"github.com/duet/duet/internal/ringmem"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/forward"
	"github.com/duet/duet/vif/netd/internal/portmap"
)

var errStopped = errors.New("stopped")

// A linkError is a failure that another forwarder on the same link would meet too.
type linkError struct{ error }

// A forwarderProcess obeys the keeper and moves frames, on one goroutine. So
// an answered heartbeat shows that frames are moving too.
type forwarderProcess struct {
	keeper    *control.Conn[report, order]
	events    *eventSet
	setup     *setup
	forwarder *forward.Forwarder
	link      nic.Link
	held      bool // by the keeper
	attached  map[portmap.Slot]*attachment
	unfit     []*unfitReport // for the next heartbeats; at most one for each queue
	began     time.Time
}

type attachment struct {
	app         *forward.App
	descriptors []int
	mappings    [][]byte
	added       bool // to the forwarder
}

// Forward is the body of a forwarder process, which only [Run] starts. It
// returns when the keeper says so, or dies. Failures go to the keeper's log.
func Forward() error {
	file := os.NewFile(ordersFd, "keeper")
	conn, err := net.FileConn(file)
	unixConn, ok := conn.(*net.UnixConn)
	if err != nil || !ok {
		return errors.New("a forwarder is started by netd; run `duet netd`")
	}
	defer file.Close()
	// Started from a descriptor, it would go by that number in ps and top.
	_ = os.WriteFile("/proc/self/comm", []byte("duet-forwarder"), 0)
	// A terminal or a service manager signals the whole group. The keeper decides.
	signal.Ignore(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	p := &forwarderProcess{keeper: control.Trusting[report, order](unixConn), attached: map[portmap.Slot]*attachment{}, began: time.Now()}
	if p.events, err = newEventSet(ordersFd); err == nil {
		err = p.run()
	}
	p.leaveLink()
	if errors.Is(err, errStopped) {
		return p.keeper.Send(report{Counters: p.forwarder.TakeCounters()})
	}
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET) {
		return nil
	}
	_, ofLink := errors.AsType[linkError](err)
	return p.keeper.Send(report{Failure: err.Error(), LinkFailed: ofLink})
}

// leaveLink does not close a held link, which can take 10 ms that its successor
// would have to wait. It only gives back the last batch, or that would come again.
func (p *forwarderProcess) leaveLink() {
	switch {
	case p.held:
		for _, q := range p.link.Queues() {
			_, _ = q.Receive(nil)
		}
	case p.link != nil:
		_ = p.link.Close()
	}
}

func (p *forwarderProcess) run() error {
	for p.link == nil {
		if err := p.obey(); err != nil {
			return err
		}
	}
	for {
		work, err := p.forwarder.Turn(time.Since(p.began))
		if err != nil {
			return linkError{err}
		}
		wait := noWait
		if work == forward.Blocked && !p.setup.BusyPoll {
			wait = briefWait
		} else if work == forward.Idle && !p.setup.BusyPoll && p.forwarder.Arm() {
			wait = longWait
		}
		ordered := false
		for _, event := range p.events.poll(wait) {
			if slot, queue := event.source(); slot != 0 {
				p.forwarder.Wake(p.attached[slot].app.Queues[queue])
			} else if queue == keeperSource {
				ordered = true
			}
		}
		if ordered {
			if err := p.obey(); err != nil {
				return err
			}
		}
	}
}

func (p *forwarderProcess) obey() error {
	o, descriptors, err := p.keeper.Receive()
	if err != nil {
		return err
	}
	var answer report
	switch {
	case o.Setup != nil:
		err = p.configure(o.Setup, descriptors)
	case p.forwarder == nil:
		err = errors.New("the keeper sent no set-up")
	case o.Attach != nil:
		// Not fatal: an application can make its own descriptors unfit, as by nesting them in too many epoll sets.
		if err := p.attach(o.Attach, descriptors); err != nil {
			p.detach(o.Attach.Slot)
			answer.Unfit = &unfitReport{o.Attach.Slot, o.Attach.Generation, err.Error()}
		}
		descriptors = nil
	case o.Detach != 0:
		p.detach(o.Detach)
	case o.Run != nil:
		answer.Running, err = p.start(o.Run, descriptors)
	case o.Stop:
		return errStopped
	default:
		answer.Counters = p.forwarder.TakeCounters()
		if len(p.unfit) > 0 {
			answer.Unfit, p.unfit = p.unfit[0], p.unfit[1:]
		}
	}
	if control.CloseAll(descriptors); err != nil {
		return err
	}
	return p.keeper.Send(answer)
}

func (p *forwarderProcess) configure(s *setup, descriptors []int) error {
	if s.Version != orderVersion || len(descriptors) != 1 {
		return fmt.Errorf("the keeper speaks version %d and this program %d; restart netd to upgrade, which keeps connections too", s.Version, orderVersion)
	}
	memory, err := mapMemory(descriptors[0], portmap.Size, unix.PROT_READ)
	if err == nil {
		p.setup, p.forwarder = s, forward.New(forward.Config{Addr: s.Addr, Gateway: s.Gateway}, portmap.In(memory))
	}
	return err
}

func (p *forwarderProcess) start(o *runOrder, descriptors []int) (_ *nic.Info, err error) {
	var link nic.Link
	if len(o.Held) > 0 {
		link, err = p.setup.Link.Resume(nic.Handover{Descriptors: descriptors, State: o.Held})
	} else {
		link, err = p.setup.Link.Open(p.setup.linkOptions())
	}
	if err != nil {
		return nil, linkError{err}
	}
	p.link, p.held = link, len(o.Held) > 0
	// A dead process's files are released from the highest descriptor down, and
	// a packet socket takes some 10 ms. This lets the keeper hear of it first.
	_, _ = unix.FcntlInt(ordersFd, unix.F_DUPFD_CLOEXEC, 0)
	p.forwarder.Start(link)
	return new(link.Info()), p.events.addLink(link)
}

func (p *forwarderProcess) attach(o *attachOrder, descriptors []int) error {
	a := &attachment{app: &forward.App{Slot: o.Slot, Generation: o.Generation, Addr: o.Addr}, descriptors: descriptors}
	p.attached[o.Slot] = a
	for rest := descriptors; len(rest) >= control.DescriptorsPerQueue; rest = rest[control.DescriptorsPerQueue:] {
		memory, kick, bell := rest[0], rest[1], &bell{fd: rest[2]}
		bell.onCostly = func() {
			p.unfit = append(p.unfit, &unfitReport{o.Slot, o.Generation, "waking it takes too long"})
		}
		mapping, err := mapMemory(memory, ringmem.Size(ringBytes), unix.PROT_READ|unix.PROT_WRITE)
		if err != nil {
			return err
		}
		a.mappings = append(a.mappings, mapping)
		q, err := forward.NewQueue(fetchcache.Wrap(mapping), bell.ring)
		if err == nil {
			err = p.events.addKick(kick, o.Slot, len(a.app.Queues))
		}
		if err != nil {
			return err
		}
		a.app.Queues = append(a.app.Queues, q)
	}
	a.added = true
	p.forwarder.Add(a.app)
	return nil
}

func (p *forwarderProcess) detach(slot portmap.Slot) {
	a := p.attached[slot]
	if a == nil { // it was unfit
		return
	}
	if delete(p.attached, slot); a.added {
		p.forwarder.Remove(slot)
	}
	for i, mapping := range a.mappings {
		p.events.remove(a.descriptors[i*control.DescriptorsPerQueue+1])
		_ = unix.Munmap(mapping)
	}
	control.CloseAll(a.descriptors)
}
