package tcpip

import (
	"bytes"
	"time"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

const (
	netdDelay = 20 * time.Microsecond
	// netdRing is how many frames outlive a forwarder in each ring: the link's, and each program's.
	netdRing = 32
)

// A simNetd is a forwarder between a machine's programs and the wire.
type simNetd struct {
	own     *simQueue // answers for the address, and refuses what tenants hand back
	held    []heldFrame
	waiting []nic.Frame // in the link's ring
	away    bool
}

type heldFrame struct {
	until   Instant
	frame   nic.Frame
	inbound bool
}

// crashNetd loses what the forwarder holds, and leaves the rings to fill until the next one starts.
func (w *simWire) crashNetd(h *simHost, d time.Duration) {
	n := h.netd
	w.tally[netdCrashed]++
	w.tally[frameDiedWithNetd] += len(n.held)
	n.held, n.away = nil, true
	w.after(d, func() {
		n.away = false
		for _, frame := range n.waiting {
			w.hold(n, frame, true)
		}
		n.waiting = nil
	})
}

func (w *simWire) hold(n *simNetd, frame nic.Frame, inbound bool) {
	switch {
	case !n.away:
		n.held = append(n.held, heldFrame{w.now.Add(netdDelay), frame, inbound})
	case len(n.waiting) < netdRing:
		n.waiting = append(n.waiting, frame)
	default:
		w.tally[frameDiedWithNetd]++
	}
}

func (w *simWire) forward(h *simHost) {
	n := h.netd
	for ; len(n.held) > 0 && n.held[0].until <= w.now; n.held = n.held[1:] {
		frame := n.held[0].frame
		switch dst := wire.Ethernet(frame.Data).Dst(); {
		case n.held[0].inbound || dst == h.link.MAC:
			w.shareOut(h, frame)
		case dst == wire.HandBack:
			copy(frame.Data, h.link.MAC[:])
			n.own.arrived = append(n.own.arrived, nic.Frame{Data: frame.Data, Checksum: nic.ChecksumMaybeUnfinished})
		default:
			w.carry(h, frame)
		}
	}
}

// shareOut gives the programs their segments and news of neighbours, but no question about the address.
func (w *simWire) shareOut(h *simHost, frame nic.Frame) {
	const arpOperation, advertisement = nic.HeaderLen + 7, 136
	p := viewSimPacket(frame.Data)
	if p.proto != wire.ProtoTCP {
		h.netd.own.arrived = append(h.netd.own.arrived, frame)
	}
	switch {
	case wire.Ethernet(frame.Data).Type() == wire.TypeARP:
		frame.Data = bytes.Clone(frame.Data)
		frame.Data[arpOperation] = 2
	case p.proto == wire.ProtoTCP, p.proto == wire.ProtoICMPv6 && p.payload[0] == advertisement:
	default:
		return
	}
	w.enqueue(h, frame)
}
