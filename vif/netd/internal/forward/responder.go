package forward

import (
	"crypto/rand"
	"net/netip"

	"github.com/duet/duet/internal/addressing"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip"
	"github.com/duet/duet/vif/netd/internal/portmap"
)

// maxAnswerBytes bounds the answers that wait for the link.
const maxAnswerBytes = 256 << 10

// A responder is one forwarder's access to netd's own TCP/IP stack, which all siblings share. That stack has no
// sockets. It answers ARP, neighbour solicitations and ping for the shared addresses, and refuses ports that nobody
// holds.
type responder struct {
	forwarder *Forwarder
	space     []byte
	answers   []wire.Ethernet // These lie in space, and have yet to be routed.
	outgoing  []wire.Ethernet // These lie in space, and wait for the link.
	taken     int             // It is how many of outgoing the link has taken.
	// sendsFirst says that programs have sent since the responder last did. The two take turns on a full link, so that
	// a program's flood cannot block ARP answers, and a flood of pings cannot block programs.
	sendsFirst bool
}

func (h *responder) start(link driver.State) {
	f := h.forwarder
	config := tcpip.Config{Addrs: f.network.Addrs, Routes: f.network.Routes, Role: tcpip.RoleServer, Observer: observer(f.config.Solicit)}
	if f.usesHostAddrs() {
		config.Role = tcpip.RoleKernelServer
	}
	_, _ = rand.Read(config.Seed[:]) // never fails
	f.state.stack = tcpip.New(config)
	if !f.usesHostAddrs() {
		f.state.groups = addressing.NewGroups(f.state.stack, portmap.MaxSlot)
	}
	f.state.caller = h
	f.state.stack.Attach(f.state, nic.Info{MAC: f.info.MAC, MTU: f.info.MTU})
	h.setLinkState(link)
	h.use((*tcpip.Stack).Announce)
}

// setLinkState leaves the offloads out, because the stack's frames are copied to the link as they are.
func (h *responder) setLinkState(link driver.State) {
	link.Info = nic.Info{MAC: link.MAC, MTU: link.MTU}
	h.use(func(s *tcpip.Stack) { s.SetLinkState(link) })
}

// use brings the stack's clock up to date and calls do. This responder gets the frames that the stack sends meanwhile.
func (h *responder) use(do func(*tcpip.Stack)) {
	c := h.forwarder.state
	c.mu.Lock()
	defer c.mu.Unlock()
	c.caller = h
	c.stack.Advance(tcpip.Instant(h.forwarder.now))
	do(c.stack)
}

func (h *responder) advance() { h.use(func(*tcpip.Stack) {}) }

func (h *responder) input(frame nic.Frame) {
	h.use(func(s *tcpip.Stack) { s.Input([]nic.Frame{frame}) })
}

func (h *responder) stage(size int) []byte {
	start := len(h.space)
	if start+size > cap(h.space) {
		return nil // The caller counts the drop.
	}
	h.space = h.space[:start+size]
	h.answers = append(h.answers, h.space[start:])
	return h.space[start:]
}

// queue sends a copy of a frame that netd has built.
func (h *responder) queue(frame []byte) {
	if copy(h.stage(len(frame)), frame) == 0 {
		h.forwarder.counts[dropLinkFull]++
	}
}

// An observer takes the stack's requests for neighbours.
type observer func(netip.Addr)

func (observer) NetworkChanged()           {}
func (o observer) Solicit(addr netip.Addr) { o(addr) }

// question returns the source and target addresses of an ARP request or neighbour solicitation that netd's own stack
// has sent. For another frame they are invalid.
func question(frame wire.Ethernet, p *packet) (from, target netip.Addr) {
	if m, ok := wire.ParseARP(frame.Payload()); ok && !m.Reply {
		return m.Sender, m.Target
	}
	if m, ok := wire.ParseND(p.transport); ok && p.isND() && m.Type == wire.NeighbourSolicitation && !p.src.IsUnspecified() {
		return p.src, m.Target
	}
	return from, target
}

// route delivers the answers that are for programs, and queues the rest for the link.
func (h *responder) route() {
	f := h.forwarder
	for i := 0; i < len(h.answers); i++ { // Routing one answer may add another.
		frame := h.answers[i]
		var p packet
		isIP := p.readFrame(frame)
		switch from, target := question(frame, &p); {
		case f.dedicated[target] != nil:
			h.input(f.answer(from, target, f.info.MAC, false))
		case isIP && f.isOurs(p.dst):
			frame.Put(f.info.MAC, f.info.MAC, p.etherType())
			f.route(nic.Frame{Data: frame}, &p)
		default:
			h.outgoing = append(h.outgoing, frame)
		}
	}
	h.answers = h.answers[:0]
}

// send routes the answers, and gives the link as many as it has room for.
func (h *responder) send() {
	f := h.forwarder
	for h.route(); h.taken < len(h.outgoing); h.taken++ {
		frame := h.outgoing[h.taken]
		f.sendAs(nil)
		if copy(f.nics[0].Stage(len(frame), nic.Offload{}), frame) == 0 {
			return
		}
		f.counts[sent]++
		h.sendsFirst = false
	}
	h.space, h.outgoing, h.taken = h.space[:0], h.outgoing[:0], 0
}
