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
	// A running forwarder that is silent for maxSilence heartbeats is killed.
	heartbeat  = 125 * time.Millisecond
	maxSilence = 4
	// startSilence allows for loading a program, and for opening a slow device.
	startSilence = int(15 * time.Second / heartbeat)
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

	processes map[*child]struct{}
	activePID int           // It is zero while no forwarder runs the link.
	holder    driver.Holder // The link, if the keeper holds it. Only the supervisor changes it.
	counters  map[string]uint64
}

// A child is the keeper's view of a forwarder process. The keeper's lock guards it.
type child struct {
	cmd  *exec.Cmd
	conn *unixmsg.Conn[orders.Order, orders.Report]

	told       map[portmap.Slot]*session // the applications that it knows of
	interests  map[portmap.Slot]*control.Interest
	filter     *nic.Filter
	network    *netconf.Network
	neighbours map[netip.Addr]nic.MAC // that it has yet to be told
	next       *orders.Order          // to send once it knows them all
	unanswered int
	silence    int
	slow       bool // it is starting up, or opening the link

	ready      chan struct{} // closed once it has answered every order, for the first time
	running    chan orders.Running
	letGo      chan struct{} // closed once another may run the link
	exited     chan struct{}
	failure    error // after exited
	linkFailed bool
}

// spawn starts a forwarder from an open program file, which may no longer be on disk.
func (fw *forwarders) spawn(program *os.File) (*child, error) {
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
	c := &child{
		cmd: &exec.Cmd{
			Path: fmt.Sprintf("/proc/self/fd/%d", orders.ProgramFd), Args: append([]string{fw.programPath}, fw.config.ForwarderArgs...),
			ExtraFiles: []*os.File{theirs, program}, Stderr: os.Stderr,
			// So that not even a stopped one keeps the link from the next keeper.
			SysProcAttr: &unix.SysProcAttr{Pdeathsig: unix.SIGKILL},
		},
		conn: unixmsg.Wary[orders.Order, orders.Report](conn.(*net.UnixConn)), told: map[portmap.Slot]*session{}, slow: true,
		interests: map[portmap.Slot]*control.Interest{},
		ready:     make(chan struct{}), running: make(chan orders.Running, 1), letGo: make(chan struct{}), exited: make(chan struct{}),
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

func (c *child) send(o orders.Order, descriptors ...int) {
	c.unanswered++
	if c.conn.Send(o, descriptors...) != nil {
		c.kill()
	}
}

func (c *child) kill() { _ = c.cmd.Process.Kill() }

// update tells a child what has changed, as far as it has room for orders. Its answers draw the rest.
func (fw *forwarders) update(c *child) {
	if (c.network == nil || !c.network.Equal(fw.network.current)) && c.unanswered < maxUnanswered {
		c.network = new(fw.network.current)
		c.send(orders.Order{Network: c.network})
	}
	for slot, s := range c.told {
		if fw.sessions[slot] != s && c.unanswered < maxUnanswered {
			delete(c.told, slot)
			delete(c.interests, slot)
			c.send(orders.Order{Detach: slot})
		}
	}
	for slot, s := range fw.sessions {
		if c.told[slot] == nil && c.unanswered < maxUnanswered {
			c.told[slot] = s
			c.send(orders.Order{Attach: &orders.Attach{Slot: slot, Generation: fw.portmap.Generation(slot), Addrs: s.tenant.Addrs()}}, s.rings.netd...)
		}
	}
	if fw.network.agent != nil {
		fw.updateForAgent(c)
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

// updateForAgent sends orders that may be long, so each waits until the socket is empty.
func (fw *forwarders) updateForAgent(c *child) {
	a := fw.network.agent
	if c.filter != a.filter && c.unanswered == 0 {
		c.filter = a.filter
		c.send(orders.Order{Filter: c.filter})
	}
	if count := min(len(a.outbox), orders.MaxFrames); count > 0 && c.unanswered == 0 && c.cmd.Process.Pid == fw.activePID {
		c.send(orders.Order{Frames: a.outbox[:count]})
		a.outbox = a.outbox[count:]
	}
	for slot, s := range c.told {
		if interest := s.ownInterest(); interest != c.interests[slot] && c.unanswered == 0 {
			c.interests[slot] = interest
			c.send(orders.Order{Hear: &orders.Subscribe{Slot: slot, Interest: *cmp.Or(interest, &control.Interest{})}})
		}
	}
}

func (fw *forwarders) updateAll() {
	for c := range fw.processes {
		fw.update(c)
	}
}

func (fw *forwarders) enqueue(c *child, o orders.Order) {
	fw.mu.Lock()
	defer fw.mu.Unlock()
	c.next, c.slow = &o, o.Run != nil && fw.holder == nil || c.slow
	fw.update(c)
}

// readReports takes a child's reports until it is dead, all its threads included.
func (fw *forwarders) readReports(c *child) {
	var err error
	for err == nil || errors.Is(err, unix.ECONNRESET) { // it left orders unread; its last words may follow
		var r orders.Report
		if r, _, err = c.conn.Receive(); err == nil && r.Solicit.IsValid() {
			fw.network.host.Solicit(r.Solicit)
		} else if err == nil && r.Frame != nil {
			fw.network.agent.input(*r.Frame)
		} else if err == nil {
			fw.handleReport(c, r)
		}
	}
	letGo := sync.OnceFunc(func() { close(c.letGo) })
	defer letGo()
	fw.mu.Lock()
	delete(fw.processes, c)
	// Its socket closes after its last thread has stopped. A held link need not wait for its other files.
	if errors.Is(err, io.EOF) && fw.holder != nil {
		letGo()
	}
	fw.mu.Unlock()
	_ = c.conn.Close()
	c.kill()
	err = c.cmd.Wait()
	c.failure = cmp.Or(c.failure, err, errors.New("it exited"))
	close(c.exited)
}

func (fw *forwarders) handleReport(c *child, r orders.Report) {
	fw.mu.Lock()
	defer fw.mu.Unlock()
	c.unanswered, c.silence = max(c.unanswered-1, 0), 0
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
		c.failure, c.linkFailed = errors.New(r.Failure), r.LinkFailed
		return
	}
	if r.Unfit != nil {
		fw.renewRings(r.Unfit)
	}
	if r.Running != nil && len(c.running) == 0 {
		c.running <- *r.Running
	}
	if fw.update(c); c.unanswered > 0 {
		return
	}
	c.slow = false
	select {
	case <-c.ready:
	default:
		close(c.ready)
	}
}

// renewRings recalls an application, which then attaches with new descriptors.
func (fw *forwarders) renewRings(unfit *orders.Unusable) {
	if s := fw.sessions[unfit.Slot]; s != nil && !s.recalled && fw.portmap.Generation(unfit.Slot) == unfit.Generation {
		fw.log.Warn("a forwarder cannot use a program's rings; it must attach again", "name", s.tenant.Name, "pid", s.PID, "cause", unfit.Cause)
		s.recall()
	}
}

// checkHeartbeats counts ticks and not time, so that a keeper that was itself held up blames nobody.
func (fw *forwarders) checkHeartbeats() {
	for c := range fw.processes {
		limit := maxSilence
		if c.slow {
			limit = startSilence
		}
		if c.unanswered == 0 {
			c.send(orders.Order{})
			continue
		}
		c.silence++
		if c.silence >= limit {
			c.failure = cmp.Or(c.failure, errors.New("it stopped answering"))
			c.kill()
		}
	}
}

// wakeFor tells the forwarder to look at an application's rings, if it has room for an order.
func (fw *forwarders) wakeFor(s *session) (told bool) {
	for c := range fw.processes {
		if c.cmd.Process.Pid == fw.activePID && c.unanswered < maxUnanswered {
			c.send(orders.Order{Wake: s.tenant.Slot})
			return true
		}
	}
	return false
}

func (fw *forwarders) setActive(c *child, info orders.Running) {
	fw.mu.Lock()
	defer fw.mu.Unlock()
	fw.activePID = c.cmd.Process.Pid
	fw.network.setLink(info)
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
