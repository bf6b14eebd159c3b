package forwarder

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/links"
	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/forward"
	"github.com/duet/duet/vif/netd/internal/orders"
	"github.com/duet/duet/vif/netd/internal/portmap"
)

var errStopped = errors.New("stopped")

// A linkError is a failure that another forwarder on the same link would meet too.
type linkError struct{ error }

// A forwarderProcess obeys the keeper between the turns of its first loop. So
// an answered heartbeat shows that frames are moving too.
type forwarderProcess struct {
	keeper   *unixmsg.Conn[orders.Report, orders.Order]
	open     func(links.Name, driver.Options) (nic.Link, error)
	setup    *orders.Setup
	network  netconf.Network
	filter   *nic.Filter
	link     nic.Link
	held     bool // by the keeper
	attached map[portmap.Slot]*attachment

	linkDrops   map[driver.DropReason]uint64
	linkDropsAt time.Time

	loops   []*loop
	others  sync.WaitGroup        // the loops but for the first
	outcome atomic.Pointer[error] // set to end them all

	mu    sync.Mutex
	unfit []*orders.Unusable // for the next reports; at most one for each queue
}

// Run is the body of a forwarder process, which only [Run] starts. It
// returns when the keeper says so, or dies. Failures go to the keeper's log.
func Run() error { return RunOn(links.Name.Open) }

// RunOn is [Run] with another way to open a link that the keeper cannot hold.
func RunOn(open func(links.Name, driver.Options) (nic.Link, error)) error {
	file := os.NewFile(orders.SocketFd, "keeper")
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
	p := &forwarderProcess{open: open, keeper: unixmsg.Trusting[orders.Report, orders.Order](unixConn), attached: map[portmap.Slot]*attachment{}}
	p.end(p.run())
	p.others.Wait()
	var last orders.Report
	if err = *p.outcome.Load(); errors.Is(err, errStopped) {
		last = p.takeCounters()
	}
	p.leaveLink()
	if errors.Is(err, errStopped) {
		return p.keeper.Send(last)
	}
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET) {
		return nil
	}
	_, ofLink := errors.AsType[linkError](err)
	return p.keeper.Send(orders.Report{Failure: err.Error(), LinkFailed: ofLink})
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
	return p.drive(p.loops[0])
}

// drive runs a loop until any has ended. Only the first hears the keeper.
func (p *forwarderProcess) drive(l *loop) error {
	for p.outcome.Load() == nil {
		ordered, err := l.step()
		if ordered {
			err = p.obey()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// end stops every loop after its turn. The first cause counts.
func (p *forwarderProcess) end(cause error) {
	p.outcome.CompareAndSwap(nil, &cause)
	for _, l := range p.loops {
		l.wake()
	}
}

func (p *forwarderProcess) obey() error {
	o, descriptors, err := p.keeper.Receive()
	if err != nil {
		return err
	}
	var answer orders.Report
	switch {
	case o.Setup != nil:
		err = p.configure(o.Setup, descriptors)
	case p.setup == nil:
		err = errors.New("the keeper sent no set-up")
	case o.Network != nil:
		p.network = *o.Network
		for _, l := range p.loops {
			l.between(func() { l.forwarder.SetNetwork(p.network) })
		}
	case o.Neighbours != nil:
		p.loops[0].between(func() {
			for addr, mac := range o.Neighbours {
				p.loops[0].forwarder.SetNeighbour(addr, mac)
			}
		})
	case o.Filter != nil:
		p.filter = o.Filter
		p.filterOwnLink()
	case o.Frames != nil:
		p.loops[0].between(func() {
			for _, frame := range o.Frames {
				p.loops[0].forwarder.Send(frame)
			}
		})
	case o.Hear != nil:
		p.hear(o.Hear)
	case o.Attach != nil:
		p.attach(o.Attach, descriptors)
		descriptors = nil
	case o.Detach != 0:
		p.detach(o.Detach)
	case o.Wake != 0:
		p.wake(o.Wake)
	case o.Run != nil:
		answer.Running, err = p.start(o.Run, descriptors)
	case o.Stop:
		return errStopped
	default:
		answer = p.takeCounters()
	}
	if unixmsg.CloseAll(descriptors); err != nil {
		return err
	}
	answer.Unfit = p.nextUnfit()
	return p.keeper.Send(answer)
}

func (p *forwarderProcess) configure(s *orders.Setup, descriptors []int) error {
	if s.Version != orders.Version || len(descriptors) != 1 {
		return fmt.Errorf("the keeper speaks version %d and this program %d; restart netd to upgrade, which keeps connections too", s.Version, orders.Version)
	}
	memory, err := mapMemory(descriptors[0], portmap.Size, unix.PROT_READ)
	if err != nil {
		return err
	}
	p.setup = s
	s.Link.Warm() // while this is the spare, or an upgrade's candidate
	if err := p.addLoop(forward.New(p.forwardConfig(), portmap.In(memory)), time.Now()); err != nil {
		return err
	}
	return p.loops[0].events.add(orders.SocketFd, unix.EPOLLIN, 0, keeperSource)
}

// forwardConfig passes requests for neighbours on from a goroutine, so that a keeper that hangs holds up no loop.
func (p *forwarderProcess) forwardConfig() forward.Config {
	if !p.setup.Borrowed {
		return forward.Config{DHCP: p.setup.DHCP, Relay: p.startRelay()}
	}
	wanted := make(chan netip.Addr, orders.MaxNeighbours)
	go func() {
		for addr := range wanted {
			_ = p.keeper.Send(orders.Report{Solicit: addr})
		}
	}()
	return forward.Config{Solicit: func(addr netip.Addr) {
		select {
		case wanted <- addr:
		default: // the stack asks again
		}
	}}
}

// relayPause keeps a flood of frames for the agent from taking up the keeper.
const relayPause = time.Millisecond

func (p *forwarderProcess) startRelay() func(nic.Frame) bool {
	frames := make(chan nic.Frame, orders.MaxRelayed)
	go func() {
		for frame := range frames {
			_ = p.keeper.Send(orders.Report{Frame: &frame})
			time.Sleep(relayPause)
		}
	}()
	return func(frame nic.Frame) bool {
		select {
		case frames <- frame:
			return true
		default:
			return false
		}
	}
}

// filterOwnLink is for a link that the keeper does not hold.
func (p *forwarderProcess) filterOwnLink() {
	if link, ok := p.link.(nic.Filterer); ok && !p.held && p.filter != nil {
		if err := link.SetFilter(p.setup.WithPool(*p.filter)); err != nil {
			slog.Error("the link refused a filter, so some traffic will not arrive", "cause", err)
		}
	}
}

func (p *forwarderProcess) addLoop(f *forward.Forwarder, began time.Time) error {
	events, err := newEventSet()
	if err == nil {
		p.loops = append(p.loops, &loop{events: events, forwarder: f, busyPoll: p.setup.BusyPoll, began: began})
	}
	return err
}

// spread goes from the one loop that a spare has ready to as many as the link is good for.
func (p *forwarderProcess) spread(count int) error {
	if count == 1 {
		return nil
	}
	// A loop keeps its processor while it naps, and the goroutines that wake it need one too.
	runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), count+1))
	for _, a := range p.attached {
		p.withdraw(a)
	}
	for first := p.loops[0]; len(p.loops) < count; {
		if err := p.addLoop(first.forwarder.Sibling(), first.began); err != nil {
			return err
		}
	}
	for _, a := range p.attached {
		p.deal(a)
	}
	return nil
}

func (p *forwarderProcess) start(o *orders.Run, descriptors []int) (_ *orders.Running, err error) {
	var link nic.Link
	if len(o.Held) > 0 {
		link, err = p.setup.Link.Resume(driver.Handover{Descriptors: descriptors, State: o.Held})
	} else {
		link, err = p.open(p.setup.Link, p.setup.LinkOptions(p.network))
	}
	if err != nil {
		return nil, linkError{err}
	}
	p.link, p.held = link, len(o.Held) > 0
	p.filterOwnLink()
	count := min(len(link.Queues()), cmp.Or(p.setup.Queues, runtime.GOMAXPROCS(0)), control.MaxQueues)
	if err := p.spread(count); err != nil {
		return nil, err
	}
	for index, l := range p.loops {
		queues := share(link.Queues(), index, count, 0)
		l.forwarder.Start(link.Info(), queues, time.Since(l.began))
		if err := l.events.addLink(queues); err != nil {
			return nil, err
		}
	}
	// A dead process's files are released from the highest descriptor down, and
	// a packet socket takes some 10 ms. This lets the keeper hear of it first.
	_, _ = unix.FcntlInt(orders.SocketFd, unix.F_DUPFD_CLOEXEC, 0)
	for _, l := range p.loops[1:] {
		p.others.Go(func() { p.end(p.drive(l)) })
	}
	running := &orders.Running{Info: link.Info(), Loops: count}
	if hasher, ok := link.(driver.Hasher); ok {
		running.Hash = control.HashOverLoops(hasher.Hash(), count)
	}
	return running, nil
}
