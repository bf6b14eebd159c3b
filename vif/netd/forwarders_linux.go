package netd

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/orders"
	"github.com/duet/duet/vif/netd/internal/portmap"
)

const (
	// A running forwarder that misses maxMissedBeats heartbeats in a row is killed.
	heartbeat      = 125 * time.Millisecond
	maxMissedBeats = 4
	// maxMissedBeatsAtStart allows for loading a program, and for opening a slow device.
	maxMissedBeatsAtStart = int(15 * time.Second / heartbeat)
	// maxUnanswered keeps the orders in flight within the socket's buffer, so that sending never blocks.
	maxUnanswered = 16
)

// forwarders starts forwarder processes, and keeps each of them up to date with the network and the
// programs' rings, so that a spare can take over at once. The [supervisor] decides which of them runs.
type forwarders struct {
	*common
	sessions    sessionTable
	network     *network
	portmap     *portmap.Map
	portmapFd   int
	setup       *orders.Setup
	programPath string

	processes map[*forwarderProcess]struct{}
	activePID int           // It is zero while no forwarder runs the link.
	holder    driver.Holder // The link, if the keeper holds it. Only the supervisor changes it.
	counters  map[string]uint64
}

// A forwarderProcess is the keeper's record of one forwarder, and of what that has been told. The keeper's lock guards
// it.
type forwarderProcess struct {
	cmd  *exec.Cmd
	conn *unixmsg.Conn[orders.Order, orders.Report]

	attached      map[portmap.Slot]*session // These are the programs whose rings it has been sent.
	subscriptions map[portmap.Slot]*control.Subscription
	filter        *nic.Filter
	network       *netconf.Network
	neighbours    map[netip.Addr]nic.MAC // These have yet to be sent.
	next          *orders.Order          // It is sent once the forwarder has all the programs' rings.
	unanswered    int
	missedBeats   int
	link          *driver.State // It is the last change of the link that it has reported.
	slow          bool          // It is starting up or opening the link, and so has longer to answer.

	ready                    chan struct{} // It is closed when the forwarder has first answered every order.
	running                  chan orders.Running
	released                 chan struct{} // It is closed once another forwarder may run the link.
	exited                   chan struct{}
	failure                  error // It and the fields below may be read once exited is closed.
	linkFailed, reconfigured bool
}

// spawn starts a forwarder from an open program file, which may no longer be on disk.
func (fw *forwarders) spawn(program *os.File) (*forwarderProcess, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "forwarder"), os.NewFile(uintptr(pair[1]), "keeper")
	defer ours.Close()
	defer theirs.Close()
	conn, err := net.FileConn(ours)
	if err != nil {
		return nil, err
	}
	c := &forwarderProcess{
		cmd: &exec.Cmd{
			Path: fmt.Sprintf("/proc/self/fd/%d", orders.ProgramFd), Args: append([]string{fw.programPath}, fw.config.ForwarderArgs...),
			ExtraFiles: []*os.File{theirs, program}, Stderr: os.Stderr,
			// Otherwise a stopped forwarder could outlive the keeper, and keep the link from the next.
			SysProcAttr: &unix.SysProcAttr{Pdeathsig: unix.SIGKILL},
		},
		conn: unixmsg.DiscardingDescriptors[orders.Order, orders.Report](conn.(*net.UnixConn)), attached: map[portmap.Slot]*session{}, slow: true,
		subscriptions: map[portmap.Slot]*control.Subscription{},
		ready:         make(chan struct{}), running: make(chan orders.Running, 1), released: make(chan struct{}), exited: make(chan struct{}),
	}
	if err := c.cmd.Start(); err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("start %s: %w", fw.programPath, errors.Unwrap(err))
	}
	fw.mu.Lock()
	defer fw.mu.Unlock()
	fw.processes[c] = struct{}{}
	c.send(orders.Order{Setup: fw.setup}, fw.portmapFd)
	go fw.readReports(c)
	return c, nil
}

func (c *forwarderProcess) send(o orders.Order, descriptors ...int) {
	c.unanswered++
	if c.conn.Send(o, descriptors...) != nil {
		c.kill()
	}
}

func (c *forwarderProcess) kill() { _ = c.cmd.Process.Kill() }

// update tells a forwarder what has changed, as far as its socket has room for orders. It is called again for each
// answer, which sends the rest.
func (fw *forwarders) update(c *forwarderProcess) {
	if (c.network == nil || !c.network.Equal(fw.network.current)) && c.unanswered < maxUnanswered {
		c.network = new(fw.network.current)
		c.send(orders.Order{Network: c.network})
	}
	for slot, s := range c.attached {
		if fw.sessions[slot] != s && c.unanswered < maxUnanswered {
			delete(c.attached, slot)
			delete(c.subscriptions, slot)
			c.send(orders.Order{Detach: slot})
		}
	}
	for slot, s := range fw.sessions {
		if c.attached[slot] == nil && c.unanswered < maxUnanswered {
			c.attached[slot] = s
			attach := &orders.Attach{Slot: slot, Generation: fw.portmap.Generation(slot), Addrs: s.tenant.Addrs()}
			if fw.setup.HostAddrs && (s.UID != os.Geteuid() || s.GID != os.Getegid()) {
				attach.Owner = &driver.Owner{UID: s.UID, GID: s.GID}
			}
			c.send(orders.Order{Attach: attach}, s.rings.netd...)
		}
	}
	if fw.network.addressStack != nil {
		fw.updateAddressing(c)
	}
	if len(c.neighbours) > 0 && c.unanswered == 0 {
		c.send(orders.Order{Neighbours: c.neighbours})
		c.neighbours = nil
	}
	if c.next == nil || c.unanswered == maxUnanswered {
		return
	}
	var descriptors []int
	if c.next.Run != nil && fw.holder != nil {
		handover := fw.holder.Handover()
		c.next.Run.Held, descriptors = handover.State, handover.Descriptors
	}
	c.send(*c.next, descriptors...)
	c.next = nil
}

// updateAddressing sends the filter, the keeper's own frames and the subscriptions. These orders may be long, so each
// waits until all earlier ones have been answered.
func (fw *forwarders) updateAddressing(c *forwarderProcess) {
	a := fw.network.addressStack
	if c.filter != a.filter && c.unanswered == 0 {
		c.filter = a.filter
		order := orders.Order{Filter: new(*a.filter)}
		order.Filter.BroadcastPorts, order.MorePorts = control.SplitPorts(a.filter.BroadcastPorts)
		c.send(order)
	}
	if count := min(len(a.outbox), orders.MaxFrames); count > 0 && c.unanswered == 0 && c.cmd.Process.Pid == fw.activePID {
		c.send(orders.Order{Frames: a.outbox[:count]})
		a.outbox = a.outbox[count:]
	}
	for slot, s := range c.attached {
		if subscription := s.dedicatedSubscription(); subscription != c.subscriptions[slot] && c.unanswered == 0 {
			c.subscriptions[slot] = subscription
			c.send(orders.Order{Subscribe: &orders.Subscribe{Slot: slot, Subscription: *cmp.Or(subscription, &control.Subscription{})}})
		}
	}
}

func (fw *forwarders) updateAll() {
	for c := range fw.processes {
		fw.update(c)
	}
}

func (fw *forwarders) enqueue(c *forwarderProcess, o orders.Order) {
	fw.mu.Lock()
	defer fw.mu.Unlock()
	c.next, c.slow = &o, o.Run != nil && fw.holder == nil || c.slow
	fw.update(c)
}

// readReports handles a forwarder's reports until the process has exited.
func (fw *forwarders) readReports(c *forwarderProcess) {
	var err error
	for err == nil || errors.Is(err, unix.ECONNRESET) { // ECONNRESET means that it left orders unread, and its last report may still follow.
		var r orders.Report
		r, _, err = c.conn.Receive()
		switch {
		case err != nil:
		case r.Solicit.IsValid():
			fw.network.hostShare.Solicit(r.Solicit)
		case r.Frame != nil:
			fw.network.addressStack.input(*r.Frame)
		case r.State != nil:
			fw.setLinkState(c, r.State)
		default:
			fw.handleReport(c, r)
		}
	}
	released := sync.OnceFunc(func() { close(c.released) })
	defer released()
	fw.mu.Lock()
	delete(fw.processes, c)
	// The socket closes only after the process's last thread has stopped. So if the keeper holds the link, the spare
	// need not wait for the process's other files to be closed.
	if errors.Is(err, io.EOF) && fw.holder != nil {
		released()
	}
	fw.mu.Unlock()
	_ = c.conn.Close()
	c.kill()
	err = c.cmd.Wait()
	c.failure = cmp.Or(c.failure, err, errors.New("it exited"))
	close(c.exited)
}

func (fw *forwarders) handleReport(c *forwarderProcess, r orders.Report) {
	fw.mu.Lock()
	defer fw.mu.Unlock()
	c.unanswered, c.missedBeats = max(c.unanswered-1, 0), 0
	for name, count := range r.Counters {
		fw.counters[name] += count
	}
	for _, drops := range r.Drops {
		if s := fw.sessions[drops.Slot]; s != nil && fw.portmap.Generation(drops.Slot) == drops.Generation {
			for name, count := range drops.Counts {
				s.drops[name] += count
			}
		}
	}
	if r.Failure != "" {
		c.failure, c.linkFailed, c.reconfigured = errors.New(r.Failure), r.LinkFailed, r.Reconfigured
		return
	}
	if r.Unusable != nil {
		fw.renewRings(r.Unusable)
	}
	if r.Running != nil && len(c.running) == 0 {
		c.running <- *r.Running
	}
	fw.update(c)
	if c.unanswered > 0 {
		return
	}
	c.slow = false
	select {
	case <-c.ready:
	default:
		close(c.ready)
	}
}

// renewRings makes a program attach again, so that it gets new descriptors.
func (fw *forwarders) renewRings(unusable *orders.Unusable) {
	if s := fw.sessions[unusable.Slot]; s != nil && !s.mustReattach && fw.portmap.Generation(unusable.Slot) == unusable.Generation {
		fw.log.Warn("a forwarder cannot use a program's rings; it must attach again", "name", s.tenant.Name, "pid", s.PID, "cause", unusable.Cause)
		s.forceReattach()
	}
}

// checkHeartbeats sends each forwarder a heartbeat, and kills one that has missed too many. It counts ticks and not
// time, so that a keeper that was itself held up kills none.
func (fw *forwarders) checkHeartbeats() {
	for c := range fw.processes {
		limit := maxMissedBeats
		if c.slow {
			limit = maxMissedBeatsAtStart
		}
		if c.unanswered == 0 {
			c.send(orders.Order{})
			continue
		}
		c.missedBeats++
		if c.missedBeats >= limit {
			c.failure = cmp.Or(c.failure, errors.New("it stopped answering"))
			c.kill()
		}
	}
}

// wakeFor tells the forwarder to look at a program's rings, if it has room for an order.
func (fw *forwarders) wakeFor(s *session) (attached bool) {
	for c := range fw.processes {
		if c.cmd.Process.Pid == fw.activePID && c.unanswered < maxUnanswered {
			c.send(orders.Order{Wake: s.tenant.Slot})
			return true
		}
	}
	return false
}

func (fw *forwarders) setActive(c *forwarderProcess, info orders.Running) {
	fw.mu.Lock()
	defer fw.mu.Unlock()
	fw.activePID = c.cmd.Process.Pid
	if c.link != nil {
		info.State = *c.link
	}
	fw.network.setLink(info)
}

// setLinkState takes a change of the link, which may be reported before the supervisor has made its forwarder the active one.
func (fw *forwarders) setLinkState(c *forwarderProcess, state *driver.State) {
	fw.mu.Lock()
	defer fw.mu.Unlock()
	c.link = state
	if c.cmd.Process.Pid == fw.activePID {
		fw.network.setLinkState(*state)
	}
}

func (fw *forwarders) isRunning() bool { return fw.activePID != 0 }

// addNeighbour passes on a hardware address that the host's kernel has resolved.
func (fw *forwarders) addNeighbour(addr netip.Addr, mac nic.MAC) {
	for c := range fw.processes {
		if c.neighbours == nil {
			c.neighbours = map[netip.Addr]nic.MAC{}
		}
		if len(c.neighbours) < orders.MaxNeighbours { // A stack that gets no answer asks again.
			c.neighbours[addr] = mac
		}
		fw.update(c)
	}
}
