package doctor

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip"
)

const (
	// A request is sent up to attempts times, and each answer is awaited for answerTime.
	attempts   = 3
	answerTime = time.Second
	smallSize  = 68
)

// lesserSizes are the MTUs that tunnels, tags and drivers' buffers commonly leave. They show how much a link does carry.
var lesserSizes = []int{576, 1010, 1280, 1400, 1450, 1460, 1496, 1500, 1774, 2034, 3050, 3498, 4082, 8000}

// An exchange is what came of the echo requests to one host.
type exchange struct {
	to   netip.Addr
	size int // of a full packet
	// largest is the size of the largest packet that came back whole, or zero if none did.
	largest int
	// silent has the queues whose full packets did not come back.
	silent []int

	unrouted, unresolved, damaged bool
}

func (x *exchange) succeeded() bool { return x.largest > 0 && len(x.silent) == 0 }

// exchange sends a small packet, which finds the next hop, and then a full one from each queue.
func (p *pinger) exchange(ctx context.Context, to netip.Addr) *exchange {
	x := &exchange{to: to}
	var unresolved uint64
	p.locked(func() {
		var err error
		x.size, err = p.stack.PathMTU(to)
		x.unrouted, unresolved = err != nil, p.stack.Stats().Drops[tcpip.DropUnresolved]
	})
	if x.unrouted {
		return x
	}
	sized := func(size int) *echo { return p.send(to, size, 0) }
	if len(p.unanswered(ctx, x, []int{smallSize}, sized)) > 0 {
		p.locked(func() { x.unresolved = p.stack.Resolving() || p.stack.Stats().Drops[tcpip.DropUnresolved] > unresolved })
		return x
	}
	queues := make([]int, len(p.link.Queues()))
	for i := range queues {
		queues[i] = i
	}
	x.largest, x.silent = x.size, p.unanswered(ctx, x, queues, func(queue int) *echo { return p.send(to, x.size, queue) })
	if len(x.silent) == len(queues) {
		sizes := slices.DeleteFunc(slices.Clone(lesserSizes), func(size int) bool { return size >= x.size })
		lost := p.unanswered(ctx, x, sizes, sized)
		x.largest = slices.Max(append(slices.DeleteFunc(sizes, func(size int) bool { return slices.Contains(lost, size) }), smallSize))
	}
	return x
}

// unanswered sends a request for each case until it is answered, and returns the cases that never were.
func (p *pinger) unanswered(ctx context.Context, x *exchange, cases []int, send func(int) *echo) []int {
	left, sent := slices.Clone(cases), map[int][]*echo{}
	answered := func(c int) bool {
		x.damaged = x.damaged || slices.ContainsFunc(sent[c], func(e *echo) bool { return e.damaged })
		return slices.ContainsFunc(sent[c], func(e *echo) bool { return e.answered })
	}
	for attempt := 0; attempt < attempts && len(left) > 0 && ctx.Err() == nil; attempt++ {
		for _, c := range left {
			sent[c] = append(sent[c], send(c))
		}
		p.await(ctx, answerTime, func() bool {
			left = slices.DeleteFunc(left, answered)
			return len(left) == 0
		})
	}
	return left
}

// kernelGetsAnswer sends an echo request of size bytes from the host's kernel, which shows whether a loss is the link's fault.
func kernelGetsAnswer(ctx context.Context, to netip.Addr, size int, token uint32) bool {
	network, request, reply := "ip4:icmp", wire.ICMPEcho, wire.ICMPEchoReply
	if to.Is6() { // There the kernel replaces the checksum (RFC 3542 section 3.1).
		network, request, reply = "ip6:ipv6-icmp", wire.ICMPv6Echo, wire.ICMPv6EchoReply
	}
	c, err := net.ListenIP(network, nil)
	if err != nil {
		return false
	}
	defer c.Close()
	m, room := make(wire.ICMP, wire.ICMPLen+payloadLen(to, size)), make([]byte, wire.IPv6Len+nic.MaxMTU)
	m.Put(request, 0, token, nil)
	for attempt := 0; attempt < attempts && ctx.Err() == nil; attempt++ {
		_ = c.SetDeadline(time.Now().Add(answerTime))
		_, err = c.WriteToIP(m, &net.IPAddr{IP: to.AsSlice(), Zone: to.Zone()})
		for n := 0; err == nil; {
			n, _, err = c.ReadFromIP(room)
			if got, ok := wire.ViewICMP(room[:n]); ok && n == len(m) && got.Type() == reply && got.Rest() == token {
				return true
			}
		}
	}
	return false
}

// describeLoss says what the link lost, in an exchange that failed.
func (x *exchange) describeLoss() string {
	switch {
	case x.largest == 0:
		return "no packet came back"
	case x.largest == x.size:
		return fmt.Sprintf("no packet came back that was sent on queue %s", strings.Trim(fmt.Sprint(x.silent), "[]"))
	case x.damaged:
		return fmt.Sprintf("packets of %d bytes came back whole, but longer ones were cut short or changed", x.largest)
	}
	return fmt.Sprintf("packets of %d bytes came back, but none of the full %d", x.largest, x.size)
}
