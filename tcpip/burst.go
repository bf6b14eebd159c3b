package tcpip

import (
	"encoding/binary"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/ip"
	"github.com/duet/duet/tcpip/internal/segment"
)

// A burst is full segments of new data for a link that cannot cut up a
// super-frame. Their headers differ only in the sequence number and the
// checksum, so they are built once, and the connection's state is updated once.

// sendBurst sends up to count segments, and returns the bytes that the link had room for.
func (c *Conn) sendBurst(count, mss int) int {
	s, flight := c.stack, c.snd.Flight()
	start, now := flight.Next(), s.clock.Now()
	flight.BeforeNewData(now, &s.boards)
	var h wire.TCPHeader
	c.fillHeader(&h, start, wire.ACK|c.rcv.Echo())
	h.Window = c.rcv.Window(&s.pool, mss)
	data := payload{from: c.snd.Queue(), offset: flight.Outstanding(), length: count * mss, mss: mss, ecnCapable: flight.ECN()}
	n := stageBurst(&s.ip, &c.path, &h, data)
	if n == 0 {
		return 0
	}
	c.rcv.OnAckSent(h.Window)
	c.rcv.OnDataSent(now)
	// The first segment is reported by itself, so that a round trip is timed to its ACK.
	flight.OnSent(segment.Range{Start: start, End: start.Add(mss)}, now)
	flight.OnSent(segment.Range{Start: start.Add(mss), End: start.Add(n)}, now)
	c.snd.Advance(n)
	return n
}

// stageBurst stages data as segments of data.mss bytes, until the link is full.
func stageBurst(l *ip.Layer, path *ip.Path, h *wire.TCPHeader, data payload) (staged int) {
	const seqOffset = 4
	var room [nic.HeaderLen + wire.IPv6Len + wire.TCPLen + wire.TimestampLen]byte
	tcpAt, length, offloaded := path.TransportStart(), h.Len()+data.mss, l.Link.Info().Checksum
	headers, first := room[:tcpAt+h.Len()], h.Seq
	tcp := l.StartBurst(headers, path, wire.ProtoTCP, length, data.ecnCapable)
	h.Seq = 0
	h.Put(tcp, wire.PseudoSum(path.Local, path.Remote, wire.ProtoTCP, length))
	common := wire.Sum(tcp, 0)
	var offload nic.Offload
	if offloaded {
		offload = nic.Offload{ChecksumStart: uint16(tcpAt), ChecksumOffset: wire.TCPChecksumOffset}
	}
	for ; staged < data.length; staged += data.mss {
		frame := l.Link.Stage(tcpAt+length, offload)
		if frame == nil {
			break
		}
		body, at := frame[copy(frame, headers):], first+uint32(staged)
		binary.BigEndian.PutUint32(frame[tcpAt+seqOffset:], at)
		if offloaded {
			data.from.Read(body, data.offset+staged)
			continue
		}
		sum := data.from.ReadSum(body, data.offset+staged, wire.Add(common, wire.Add(uint16(at>>16), uint16(at))))
		binary.BigEndian.PutUint16(frame[tcpAt+wire.TCPChecksumOffset:], ^sum)
	}
	return staged
}
