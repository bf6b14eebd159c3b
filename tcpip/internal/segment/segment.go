package segment

import "github.com/duet/duet/nic/wire"

const (
	// WindowScale is the scale of the windows that we offer (RFC 7323 section 2).
	WindowScale = 7
	// MaxWindow is the largest window that this scale can express. It also bounds queues and congestion windows.
	MaxWindow = 0xffff << WindowScale
)

// A Segment is a received TCP segment. Its Data is the link's memory.
type Segment struct {
	Seq, Ack  Seq
	Flags     wire.Flags
	Window    uint16
	Congested bool // a router has marked it (RFC 3168)
	Options   wire.TCPOptions
	Data      []byte
}

// End returns the number after the last one that the segment occupies.
func (g *Segment) End() Seq {
	end := g.Seq.Add(len(g.Data))
	if g.Flags.Has(wire.SYN) {
		end++
	}
	if g.Flags.Has(wire.FIN) {
		end++
	}
	return end
}

// Empty reports whether the segment has no data, SYN or FIN.
func (g *Segment) Empty() bool { return len(g.Data) == 0 && !g.Flags.Has(wire.SYN|wire.FIN) }

// Opens reports whether the segment is the first SYN of a connection.
func (g *Segment) Opens() bool { return g.Flags&(wire.SYN|wire.ACK|wire.RST|wire.FIN) == wire.SYN }

// AsksForECN reports whether a SYN asks for explicit congestion notification (RFC 3168 section 6.1.1).
func (g *Segment) AsksForECN() bool { return g.Flags&(wire.ECE|wire.CWR) == wire.ECE|wire.CWR }

// SACKBlock returns block i of the SACK option.
func (g *Segment) SACKBlock(i int) Range {
	start, end := g.Options.SACK.Block(i)
	return Range{Seq(start), Seq(end)}
}
