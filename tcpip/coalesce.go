package tcpip

import (
	"encoding/binary"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

// A leader is a segment that went the whole way and was taken in order. Frames
// behind it whose headers say just the same can tell the connection nothing new
// of acknowledgements, windows, timestamps or congestion, so only their data is taken.
type leader struct {
	conn   *Conn
	tcpAt  int // offsets in its frame
	dataAt int
}

// inputBatch processes frames from the link or from a sibling.
func (s *Stack) inputBatch(frames []nic.Frame, passed bool) {
	for len(frames) > 0 {
		s.inputFrame(arrival{Frame: frames[0], passed: passed, batched: true})
		joined := 0
		if l := &s.leader; l.conn != nil {
			joined = l.join(frames[0].Data, frames[1:])
			l.conn = nil
		}
		frames = frames[1+joined:]
	}
	if s.steering.waiting {
		s.passGathered()
	}
}

// minLeader is the least data that suggests a stream. Requests are spared the search.
const minLeader = 512

// inputLeading is input for a segment that others may follow.
func (c *Conn) inputLeading(g *segment, packet *ipPacket) {
	r := &c.rcv
	end, inOrder := g.end(), g.seq == r.nxt && r.early.empty()
	c.input(g)
	// After a loss or a probe, each segment counts for an ACK or as one.
	calm := r.eager == 0 && !r.squeezed && !c.recovery.probe.unjudged && len(g.options.SACK) == 0
	bare := len(packet.whole)-len(packet.payload) == c.path.ipLen()
	taken := r.nxt == end && c.snd.windowSeq == g.seq && c.state != Closed
	if inOrder && calm && bare && taken && g.flags&^wire.PSH == wire.ACK {
		c.stack.leader = leader{c, c.path.transportStart(), nic.HeaderLen + len(packet.whole) - len(g.data)}
	}
}

// join takes the data of as many frames as follow on from first, and returns their number.
func (l *leader) join(first []byte, frames []nic.Frame) (joined int) {
	c, r := l.conn, &l.conn.rcv
	addresses := wire.PseudoSum(c.path.local, c.path.remote, wire.ProtoTCP, 0)
	for _, frame := range frames {
		tcp := l.follower(first, frame.Data)
		if tcp == nil || seq(tcp.Seq()) != r.nxt {
			break
		}
		data := tcp[l.dataAt-l.tcpAt:]
		if len(data) > r.offered() || c.stack.pool.short() && c.affordableRoom(len(data)) < len(data) {
			break
		}
		if frame.Checksum != nic.ChecksumGood {
			pseudo := wire.Add(addresses, uint16(len(tcp)))
			if (frame.Checksum != nic.ChecksumMaybeUnfinished || tcp.Checksum() != pseudo) && wire.Sum(tcp, pseudo) != 0xffff {
				break
			}
		}
		c.snd.windowSeq = r.nxt
		c.store(data)
		r.data.length += len(data)
		r.nxt = r.nxt.add(len(data))
		if r.nxt.since(r.tunedTo) >= int(r.limit/4) {
			c.tuneWindow()
		}
		joined++
	}
	if joined > 0 {
		c.planAck(false)
	}
	return joined
}

// follower returns the segment in frame, if that has data, and the headers of
// first but for lengths, checksums, the IP identifier, the sequence number and PSH.
func (l *leader) follower(first, frame []byte) wire.TCP {
	if len(frame) <= l.dataAt || [16]byte(frame) != [16]byte(first) {
		return nil
	}
	ip, model := frame[nic.HeaderLen:], first[nic.HeaderLen:]
	end := nic.HeaderLen
	if l.tcpAt == nic.HeaderLen+wire.IPv4Len {
		if [4]byte(ip[6:]) != [4]byte(model[6:]) || [8]byte(ip[12:]) != [8]byte(model[12:]) || !wire.IPv4(ip).ChecksumOK() {
			return nil
		}
		end += wire.IPv4(ip).TotalLen()
	} else {
		if [2]byte(ip[2:]) != [2]byte(model[2:]) || [34]byte(ip[6:]) != [34]byte(model[6:]) {
			return nil
		}
		end += wire.IPv6(ip).TotalLen()
	}
	if end <= l.dataAt || end > len(frame) {
		return nil
	}
	tcp, model := frame[l.tcpAt:end], first[l.tcpAt:l.dataAt]
	const push = uint64(wire.PSH) << 16 // among the acknowledgement, flags and window
	if [4]byte(tcp) != [4]byte(model) || (binary.BigEndian.Uint64(tcp[8:])^binary.BigEndian.Uint64(model[8:]))&^push != 0 ||
		string(tcp[wire.TCPLen:len(model)]) != string(model[wire.TCPLen:]) {
		return nil
	}
	return tcp
}
