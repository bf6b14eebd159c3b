package tcpip

import (
	"encoding/binary"
	"flag"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

// A simPacket is a frame of either family, as devices and routers see it. It is zero if that is not IP.
type simPacket struct {
	header, payload []byte
	src, dst        netip.Addr
	proto           wire.Protocol
}

func viewSimPacket(frame wire.Ethernet) simPacket {
	switch b := frame.Payload(); {
	case frame.Type() == wire.TypeIPv4:
		p := wire.IPv4(b)
		return simPacket{b[:wire.IPv4Len], b[wire.IPv4Len:], p.Src(), p.Dst(), p.Protocol()}
	case frame.Type() == wire.TypeIPv6 && len(b) > wire.IPv6Len:
		p := wire.IPv6(b)
		return simPacket{b[:wire.IPv6Len], b[wire.IPv6Len:], p.Src(), p.Dst(), p.NextHeader()}
	}
	return simPacket{}
}

// ecnBits returns the mask of the ECN field, which is in the second byte of both headers.
func (p *simPacket) ecnBits() byte {
	if p.src.Is4() {
		return 0x03
	}
	return 0x30
}

// sealHeader makes the IP header right for the payload.
func (p *simPacket) sealHeader() {
	if !p.src.Is4() {
		binary.BigEndian.PutUint16(p.header[4:], uint16(len(p.payload)))
		return
	}
	binary.BigEndian.PutUint16(p.header[2:], uint16(len(p.header)+len(p.payload)))
	p.header[10], p.header[11] = 0, 0
	binary.BigEndian.PutUint16(p.header[10:], ^wire.Sum(p.header, 0))
}

func (p *simPacket) sealTCP() {
	binary.BigEndian.PutUint16(p.payload[wire.TCPChecksumOffset:], wire.PseudoSum(p.src, p.dst, wire.ProtoTCP, len(p.payload)))
	wire.Finish(p.payload, wire.TCPChecksumOffset)
}

func cutSuperFrame(f stagedFrame) (frames [][]byte) {
	headers, rest := f.data[:f.offload.PayloadStart], f.data[f.offload.PayloadStart:]
	start := wire.TCP(headers[f.offload.ChecksumStart:]).Seq()
	for piece := range slices.Chunk(rest, int(f.offload.SegmentSize)) {
		frame := slices.Concat(headers, piece)
		p := viewSimPacket(frame)
		binary.BigEndian.PutUint32(p.payload[4:], start)
		if rest = rest[len(piece):]; len(rest) > 0 {
			p.payload[13] &^= byte(wire.FIN | wire.PSH)
		}
		p.sealHeader()
		p.sealTCP()
		frames, start = append(frames, frame), start+uint32(len(piece))
	}
	return frames
}

// meddle does the work of routers and middleboxes.
func (w *simWire) meddle(frame nic.Frame) {
	if w.marks == 0 && !w.hidesSACK {
		return
	}
	p := viewSimPacket(frame.Data)
	if p.proto != wire.ProtoTCP {
		return
	}
	if p.header[1]&p.ecnBits() != 0 && w.happens(frameMarked, w.marks) {
		p.header[1] |= p.ecnBits()
		p.sealHeader()
	}
	if wire.TCP(p.payload).Flags() != wire.SYN {
		return
	}
	if w.marks > 0 {
		p.payload[13] |= byte(wire.ECE | wire.CWR)
	}
	if w.hidesSACK {
		copy(p.payload[len(p.payload)-2:], "\x01\x01") // it is the last option
	}
	p.sealTCP()
}

var logFrames = flag.Bool("frames", false, "log the simulation's frames as they are sent and as they arrive")

func (w *simWire) log(event string, frame wire.Ethernet) {
	if !*logFrames {
		return
	}
	what := fmt.Sprintf("%v > %v type %#x, %d bytes", frame.Src(), frame.Dst(), frame.Type(), len(frame))
	if p := viewSimPacket(frame); p.proto == wire.ProtoTCP {
		if g, ok := wire.ViewTCP(p.payload); ok {
			what = fmt.Sprintf("%v:%d > %v:%d flags %#x seq %d+%d ack %d window %d",
				p.src, g.SrcPort(), p.dst, g.DstPort(), g.Flags(), g.Seq(), len(g.Payload()), g.Ack(), g.Window())
		}
	}
	w.t.Log(time.Duration(w.now), event, what)
}
