package tcpip

import (
	"encoding/binary"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/ip"
	"github.com/duet/duet/tcpip/internal/segment"
)

// minCoalesced is the least data that suggests a stream. A shorter segment, such as a request, is spared the search for followers.
const minCoalesced = 512

// A coalescer joins the segments of a batch, as Linux's GRO does. The first segment of a run goes the whole way through
// TCP. Frames behind it whose headers say just the same can tell the connection nothing new of
// acknowledgements, windows, timestamps or congestion, so only their data is taken.
type coalescer struct {
	conn   *Conn // set from input until join, if the segment can start a run
	tcpAt  int   // offsets in its frame
	dataAt int
}

// input gives a connection a segment, and notes whether others may be joined to it.
func (k *coalescer) input(c *Conn, g *segment.Segment, p *ip.Packet) {
	r := &c.rcv
	end, inOrder := g.End(), g.Seq == r.Next() && !r.HasHoles()
	c.input(g)
	// After a loss or a probe, each segment counts for an ACK or as one.
	steady := r.MayCoalesce() && !c.snd.Flight().AwaitsProbeResult() && len(g.Options.SACK) == 0
	noIPOptions := len(p.Whole)-len(p.Payload) == c.path.HeaderLen()
	taken := r.Next() == end && c.snd.WindowSeq() == g.Seq && c.state != Closed
	if inOrder && steady && noIPOptions && taken && g.Flags&^wire.PSH == wire.ACK {
		*k = coalescer{c, c.path.TransportStart(), nic.HeaderLen + len(p.Whole) - len(g.Data)}
	}
}

// join takes the data of as many frames as follow on from first, and returns their number.
func (k *coalescer) join(first []byte, frames []nic.Frame) (joined int) {
	c := k.conn
	k.conn = nil
	r, pool := &c.rcv, &c.stack.pool
	addresses := wire.PseudoSum(c.path.Local, c.path.Remote, wire.ProtoTCP, 0)
	for _, frame := range frames {
		tcp := k.follower(first, frame.Data)
		if tcp == nil || segment.Seq(tcp.Seq()) != r.Next() {
			break
		}
		data := tcp[k.dataAt-k.tcpAt:]
		if len(data) > r.Offered() || pool.Short() && r.Affordable(len(data), pool) < len(data) {
			break
		}
		if frame.Checksum != nic.ChecksumGood {
			pseudo := wire.Add(addresses, uint16(len(tcp)))
			if (frame.Checksum != nic.ChecksumMaybeUnfinished || tcp.Checksum() != pseudo) && wire.Sum(tcp, pseudo) != 0xffff {
				break
			}
		}
		c.snd.RepeatWindow(r.Next())
		if r.Append(pool, data); r.TuneDue() {
			r.Tune(pool, c.snd.Flight().RTT(), c.stack.clock.Now())
		}
		joined++
	}
	if joined > 0 {
		c.acknowledge(false, c.mss())
	}
	return joined
}

// follower returns the segment in frame, if that has data, and the headers of
// first but for lengths, checksums, the IP identifier, the sequence number and PSH.
func (k *coalescer) follower(first, frame []byte) wire.TCP {
	if len(frame) <= k.dataAt || [16]byte(frame) != [16]byte(first) {
		return nil
	}
	packet, model := frame[nic.HeaderLen:], first[nic.HeaderLen:]
	end := nic.HeaderLen
	if k.tcpAt == nic.HeaderLen+wire.IPv4Len {
		if [4]byte(packet[6:]) != [4]byte(model[6:]) || [8]byte(packet[12:]) != [8]byte(model[12:]) || !wire.IPv4(packet).ChecksumOK() {
			return nil
		}
		end += wire.IPv4(packet).TotalLen()
	} else {
		if [2]byte(packet[2:]) != [2]byte(model[2:]) || [34]byte(packet[6:]) != [34]byte(model[6:]) {
			return nil
		}
		end += wire.IPv6(packet).TotalLen()
	}
	if end <= k.dataAt || end > len(frame) {
		return nil
	}
	tcp, model := frame[k.tcpAt:end], first[k.tcpAt:k.dataAt]
	const push = uint64(wire.PSH) << 16 // among the acknowledgement, flags and window
	if [4]byte(tcp) != [4]byte(model) || (binary.BigEndian.Uint64(tcp[8:])^binary.BigEndian.Uint64(model[8:]))&^push != 0 ||
		string(tcp[wire.TCPLen:len(model)]) != string(model[wire.TCPLen:]) {
		return nil
	}
	return tcp
}
