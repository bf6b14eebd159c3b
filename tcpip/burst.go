package tcpip

import (
	"encoding/binary"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

// A burst is full segments of new data for a link that cannot cut up a
// super-frame. Their headers differ only in the sequence number and the
// checksum, so they are built once, and the connection's books are done once.

// burstLen returns how many segments may go as a burst, given that the next is
// a full one. The last of the data is left out: it has flags of its own.
func (c *Conn) burstLen(mss, budget int) int {
	snd, s := &c.snd, c.stack
	rest := snd.data.length - snd.outstanding() - 1
	if rest < 2*mss || snd.nxt != snd.max || c.ecn.announce || s.sink == nil {
		return 0
	}
	if hop := s.nextHop(&c.path); hop == nil || !hop.resolved || s.link.Segmentation {
		return 0
	}
	// As with single segments, one may start while there is any room in the congestion window.
	room := min(c.congestion.cwnd-c.inFlight(), budget) + mss - 1
	return min(rest, snd.usable(), room) / mss
}

// sendBurst sends up to count segments, and returns the bytes that the link had room for.
func (c *Conn) sendBurst(count, mss int) int {
	snd := &c.snd
	c.recordFlight()
	var h wire.TCPHeader
	c.fillHeader(&h, snd.nxt, wire.ACK|c.ecn.echo)
	h.Window = c.window()
	data := payload{from: &snd.data, offset: snd.outstanding(), length: count * mss, mss: mss, markable: c.ecn.enabled}
	n := c.stack.stageBurst(&c.path, &h, data)
	if n == 0 {
		return 0
	}
	c.rcv.noteAckSent(h.Window)
	c.rcv.noteAnswer(c.stack.now)
	c.noteSent(snd.nxt, snd.nxt.add(mss)) // a round trip is timed to the first segment's ACK
	c.noteSent(snd.nxt.add(mss), snd.nxt.add(n))
	c.advance(n)
	return n
}

// stageBurst stages data as segments of data.mss bytes, until the link is full.
func (s *Stack) stageBurst(p *path, h *wire.TCPHeader, data payload) (staged int) {
	const seqOffset = 4
	hop := s.nextHop(p)
	hop.use()
	var room [nic.HeaderLen + wire.IPv6Len + wire.TCPLen + wire.TimestampLen]byte
	tcpAt, length := p.transportStart(), h.Len()+data.mss
	headers, first := room[:tcpAt+h.Len()], h.Seq
	tcp := s.putHeaders(headers, hop.mac, p, wire.ProtoTCP, length, data.markable)
	h.Seq = 0
	h.Put(tcp, wire.PseudoSum(p.local, p.remote, wire.ProtoTCP, length))
	common := wire.Sum(tcp, 0)
	var offload nic.Offload
	if s.link.Checksum {
		offload = nic.Offload{ChecksumStart: uint16(tcpAt), ChecksumOffset: wire.TCPChecksumOffset}
	}
	for ; staged < data.length; staged += data.mss {
		frame := s.stageFrame(tcpAt+length, offload)
		if frame == nil {
			break
		}
		body, at := frame[copy(frame, headers):], first+uint32(staged)
		binary.BigEndian.PutUint32(frame[tcpAt+seqOffset:], at)
		if s.link.Checksum {
			data.from.read(body, data.offset+staged)
			continue
		}
		sum := data.from.readSum(body, data.offset+staged, wire.Add(common, wire.Add(uint16(at>>16), uint16(at))))
		binary.BigEndian.PutUint16(frame[tcpAt+wire.TCPChecksumOffset:], ^sum)
	}
	return staged
}
