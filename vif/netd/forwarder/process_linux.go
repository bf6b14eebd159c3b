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

// A process is the state of a forwarder. It handles the keeper's orders between the turns of its first loop, so an
// answer to a heartbeat also shows that frames are moving.
type process struct {
	keeper   *unixmsg.Conn[orders.Report, orders.Order]
	open     func(links.Name, driver.Options) (nic.Link, error)
	setup    *orders.Setup
	network  netconf.Network
	filter   *nic.Filter
	link     nic.Link
	held     bool // The keeper holds the link, and has passed on its descriptors.
	attached map[portmap.Slot]*attachment

	linkDrops   map[driver.DropReason]uint64
	linkDropsAt time.Time

	loops   []*loop
	others  sync.WaitGroup        // It has every loop except the first.
	outcome atomic.Pointer[error] // Setting it ends all the loops.

	mu       sync.Mutex
	unusable []*orders.Unusable // These wait for the next reports. There is at most one for each queue.
}

// Run is the main function of a forwarder process, which only netd's keeper starts. It returns when the keeper tells
// it to stop, or dies. It reports a failure to the keeper, which logs it. Run may raise GOMAXPROCS; see the package
// comment.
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
	// The process was started from a descriptor, so ps and top would show that number as its name.
	_ = os.WriteFile("/proc/self/comm", []byte("duet-forwarder"), 0)
	// A terminal or a service manager signals the whole process group, but it is for the keeper to stop a forwarder.
	signal.Ignore(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	p := &process{open: open, keeper: unixmsg.AcceptingDescriptors[orders.Report, orders.Order](unixConn), attached: map[portmap.Slot]*attachment{}}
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
	cause, ofLink := errors.AsType[linkError](err)
	return p.keeper.Send(orders.Report{Failure: err.Error(), LinkFailed: ofLink, Reconfigured: errors.Is(cause.error, driver.ErrReconfigured)})
}

// leaveLink gives up the link. It does not close a held link, because the next forwarder would have to wait for that,
// up to 10 ms. It only releases the last batch of frames, which would otherwise be received again.
func (p *process) leaveLink() {
	switch {
	case p.held:
		for _, q := range p.link.Queues() {
			_, _ = q.Receive(nil)
		}
	case p.link != nil:
		_ = p.link.Close()
	}
}

func (p *process) run() error {
	for p.link == nil {
		if err := p.handleOrder(); err != nil {
			return err
		}
	}
	return p.drive(p.loops[0])
}

// drive runs a loop until any of the loops has ended. Only the first loop gets the keeper's orders.
func (p *process) drive(l *loop) error {
	for p.outcome.Load() == nil {
		ordered, err := l.step()
		if ordered {
			err = p.handleOrder()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// end stops every loop after its turn. Only the first cause is kept.
func (p *process) end(cause error) {
	p.outcome.CompareAndSwap(nil, &cause)
	for _, l := range p.loops {
		l.wake()
	}
}

func (p *process) handleOrder() error {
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
			l.betweenTurns(func() { l.forwarder.SetNetwork(p.network) })
		}
	case o.Neighbours != nil:
		p.loops[0].betweenTurns(func() {
			for addr, mac := range o.Neighbours {
				p.loops[0].forwarder.SetNeighbour(addr, mac)
			}
		})
	case o.Filter != nil:
		p.filter = o.Filter
		p.filter.BroadcastPorts = append(p.filter.BroadcastPorts, o.MorePorts.List()...)
		p.filterOwnLink()
	case o.Frames != nil:
		p.loops[0].betweenTurns(func() {
			for _, frame := range o.Frames {
				p.loops[0].forwarder.Send(frame)
			}
		})
	case o.Subscribe != nil:
		p.subscribe(o.Subscribe)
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
	unixmsg.CloseAll(descriptors)
	if err != nil {
		return err
	}
	answer.Unusable = p.nextUnusable()
	return p.keeper.Send(answer)
}

func (p *process) configure(s *orders.Setup, descriptors []int) error {
	if s.Version < orders.OldestVersion || s.Version > orders.Version || len(descriptors) != 1 {
		return fmt.Errorf("the keeper speaks version %d and this program %d; restart netd to upgrade, which keeps connections too", s.Version, orders.Version)
	}
	memory, err := mapMemory(descriptors[0], portmap.Size, unix.PROT_READ)
	if err != nil {
		return err
	}
	p.setup = s
	s.Link.Warm() // This is done while the process is still a spare, so that it costs no time at a handover.
	if err := p.addLoop(forward.New(p.forwardConfig(), portmap.In(memory)), time.Now()); err != nil {
		return err
	}
	return p.loops[0].events.add(orders.SocketFd, unix.EPOLLIN, 0, keeperSource)
}

// forwardConfig passes requests for neighbours on from a goroutine, so that a keeper that hangs holds up no loop.
func (p *process) forwardConfig() forward.Config {
	if !p.setup.HostAddrs {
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
		default: // A stack that gets no answer asks again.
		}
	}}
}

// relayPause limits the rate of frames for the keeper, so that a flood of them cannot keep it busy.
const relayPause = time.Millisecond

func (p *process) startRelay() func(nic.Frame) bool {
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

// filterOwnLink sets the filter of a link that this process has opened. The keeper does that for a link that it holds.
func (p *process) filterOwnLink() {
	if link, ok := p.link.(nic.Filterer); ok && !p.held && p.filter != nil {
		if err := link.SetFilter(p.setup.WithPool(*p.filter)); err != nil {
			slog.Error("the link refused a filter, so some traffic will not arrive", "cause", err)
		}
	}
}

func (p *process) addLoop(f *forward.Forwarder, began time.Time) error {
	events, err := newEventSet()
	if err == nil {
		p.loops = append(p.loops, &loop{events: events, forwarder: f, busyPoll: p.setup.BusyPoll, sharesCore: runtime.NumCPU() == 1, began: began})
	}
	return err
}

// addLoops adds loops to the one that a spare has ready, until there are count of them.
func (p *process) addLoops(count int) error {
	if count == 1 {
		return nil
	}
	// A loop keeps its processor during short sleeps, and the goroutines that wake it need one too.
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
		p.distribute(a)
	}
	return nil
}

func (p *process) start(o *orders.Run, descriptors []int) (_ *orders.Running, err error) {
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
	if err := p.addLoops(count); err != nil {
		return nil, err
	}
	state, outdated := driver.StateOf(link)
	for index, l := range p.loops {
		queues := share(link.Queues(), index, count, 0)
		if setter, ok := link.(driver.OwnerSetter); ok {
			l.forwarder.OnOwnerChange(func(owner *driver.Owner) { setter.SetOwner(index, owner) }) // A loop sends on the first queue of its share.
		}
		l.forwarder.Start(state, queues, time.Since(l.began))
		if err := l.events.addLink(queues); err != nil {
			return nil, err
		}
	}
	// The kernel closes a dead process's files from the highest descriptor down, and closing a packet socket takes
	// about 10 ms. With this copy at a high number, the keeper learns of the death before that.
	_, _ = unix.FcntlInt(orders.SocketFd, unix.F_DUPFD_CLOEXEC, 0)
	for _, l := range p.loops[1:] {
		p.others.Go(func() { p.end(p.drive(l)) })
	}
	go p.followLink(outdated)
	running := &orders.Running{State: state, Loops: count}
	if hasher, ok := link.(driver.Hasher); ok {
		running.Hash = control.HashOverLoops(hasher.Hash(), count)
	}
	return running, nil
}
