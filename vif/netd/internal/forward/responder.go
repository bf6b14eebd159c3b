package forward

import (
	"crypto/rand"
	"net/netip"

	"github.com/duet/duet/internal/addressing"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip"
	"github.com/duet/duet/vif/netd/internal/portmap"
)

// maxAnswerBytes bounds the answers that wait for the link.
const maxAnswerBytes = 256 << 10

// A host is one forwarder's use of a stack without sockets that speaks for the
// shared address: it answers ARP, solicitations and ping, and refuses ports that nobody holds.
type host struct {
	forwarder *Forwarder
	space     []byte
	answers   []wire.Ethernet // in space, and not yet routed
	outgoing  []wire.Ethernet // in space, for the link
	taken     int             // how many of those it has
	// owed says that applications have sent since the host last did. Taking
	// turns keeps a flooder from silencing ARP, and a ping flood from silencing them.
	owed bool
}

func (h *host) start() {
	f := h.forwarder
	config := tcpip.Config{Addrs: f.network.Addrs, Routes: f.network.Routes, Role: tcpip.RoleServer, Observer: observer(f.config.Solicit)}
	if f.isBorrowed() {
		config.Role = tcpip.RoleKernelServer
	}
	_, _ = rand.Read(config.Seed[:]) // never fails
	f.commons.stack = tcpip.New(config)
	if !f.isBorrowed() {
		f.commons.groups = addressing.NewGroups(f.commons.stack, portmap.MaxSlot)
	}
	f.commons.caller = h
	f.commons.stack.Attach(f.commons, nic.Info{MAC: f.info.MAC, MTU: f.info.MTU})
	h.use((*tcpip.Stack).Announce)
}

// use brings the stack up to date and calls do. What it sends meanwhile is this host's to route.
func (h *host) use(do func(*tcpip.Stack)) {
	c := h.forwarder.commons
	c.mu.Lock()
	defer c.mu.Unlock()
	c.caller = h
	c.stack.Advance(tcpip.Instant(h.forwarder.now))
	do(c.stack)
}

func (h *host) advance() { h.use(func(*tcpip.Stack) {}) }

func (h *host) input(frame nic.Frame) {
	h.use(func(s *tcpip.Stack) { s.Input([]nic.Frame{frame}) })
}

func (h *host) stage(size int) []byte {
	start := len(h.space)
	if start+size > cap(h.space) {
		return nil // the caller counts it
	}
	h.space = h.space[:start+size]
	h.answers = append(h.answers, h.space[start:])
	return h.space[start:]
}

// queue sends a copy of a frame that netd has built.
func (h *host) queue(frame []byte) {
	if copy(h.stage(len(frame)), frame) == 0 {
		h.forwarder.counts[dropLinkFull]++
	}
}

// An observer takes the stack's requests for neighbours.
type observer func(netip.Addr)

func (observer) NetworkChanged()           {}
func (o observer) Solicit(addr netip.Addr) { o(addr) }

// question returns who is asked for in a frame of netd's own, and from which address.
func question(frame wire.Ethernet, p *packet) (from, target netip.Addr) {
	if m, ok := wire.ParseARP(frame.Payload()); ok && !m.Reply {
		return m.Sender, m.Target
	}
	if m, ok := wire.ParseND(p.transport); ok && p.isND() && m.Type == wire.NeighbourSolicitation && !p.src.IsUnspecified() {
		return p.src, m.Target
	}
	return from, target
}

// route passes answers to the applications that drew them, and queues the rest for the link.
func (h *host) route() {
	f := h.forwarder
	for i := 0; i < len(h.answers); i++ { // routing one may add another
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
func (h *host) send() {
	f := h.forwarder
	for h.route(); h.taken < len(h.outgoing); h.taken++ {
		frame := h.outgoing[h.taken]
		if copy(f.nics[0].Stage(len(frame), nic.Offload{}), frame) == 0 {
			return
		}
		f.counts[sent]++
		h.owed = false
	}
	h.space, h.outgoing, h.taken = h.space[:0], h.outgoing[:0], 0
}
