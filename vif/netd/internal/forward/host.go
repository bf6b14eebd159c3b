package forward

import (
	"crypto/rand"
	"net/netip"

	"github.com/duet/duet/internal/wire"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/tcpip"
)

// maxAnswerBytes bounds what the host says in one turn.
const maxAnswerBytes = 256 << 10

// A host is a stack without sockets that speaks for the shared address: it
// answers ARP and ping, and refuses ports that nobody holds.
type host struct {
	forwarder *Forwarder
	stack     *tcpip.Stack
	space     []byte
	answers   []wire.Ethernet
}

func (h *host) start(f *Forwarder) {
	config := tcpip.Config{Addrs: []netip.Prefix{f.config.Addr}, Gateway: f.config.Gateway, Sharing: tcpip.Host}
	_, _ = rand.Read(config.Seed[:]) // never fails
	h.forwarder, h.stack, h.space = f, tcpip.New(config), make([]byte, 0, maxAnswerBytes)
	h.stack.Attach(h, nic.Info{MAC: f.info.MAC, MTU: f.info.MTU})
	h.stack.Announce()
}

func (h *host) advance()              { h.stack.Advance(tcpip.Instant(h.forwarder.now)) }
func (h *host) input(frame nic.Frame) { h.stack.Input([]nic.Frame{frame}) }

// Stage implements tcpip.Sink.
func (h *host) Stage(size int, _ nic.Offload) []byte {
	start := len(h.space)
	if start+size > cap(h.space) {
		return nil
	}
	h.space = h.space[:start+size]
	h.answers = append(h.answers, h.space[start:])
	return h.space[start:]
}

// route sends the answers, to the link or to the application that drew them.
func (h *host) route() {
	f := h.forwarder
	for i := 0; i < len(h.answers); i++ { // routing one may add another
		frame := h.answers[i]
		packet := wire.IPv4(frame.Payload())
		question, isARP := wire.ParseARP(frame.Payload())
		switch {
		case !isARP && f.isOurs(packet.Dst()):
			frame.Put(f.info.MAC, f.info.MAC, wire.TypeIPv4)
			f.route(nic.Frame{Data: frame}, packet)
		case isARP && !question.Reply && f.dedicated[question.Target] != nil:
			h.input(f.answerForOurs(question))
		case copy(f.nics[0].Stage(len(frame), nic.Offload{}), frame) == 0:
			f.counts[dropLinkFull]++
		default:
			f.counts[sent]++
		}
	}
	h.space, h.answers = h.space[:0], h.answers[:0]
}
