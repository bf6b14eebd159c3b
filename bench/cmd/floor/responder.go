//go:build linux

package main

import (
	"fmt"
	"net/http"
	"net/netip"
	"time"

	"github.com/duet/duet/examples/hello/gnethello"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

const tcpStart = nic.HeaderLen + wire.IPv4Len

// A sink is the part of a queue that answers go to.
type sink interface {
	Stage(size int, offload nic.Offload) []byte
}

// A responder takes any segment with data for one whole request, and checks nothing.
type responder struct {
	addr     netip.Addr
	link     nic.Info
	offload  nic.Offload
	response []byte
}

func newResponder(addr netip.Addr, link nic.Info) *responder {
	r := &responder{addr: addr, link: link}
	r.response = fmt.Appendf(nil, "HTTP/1.1 200 OK\r\nDate: %s\r\nContent-Type: %s\r\nContent-Length: %d\r\n\r\n%s",
		time.Now().UTC().Format(http.TimeFormat), gnethello.ContentType, len(gnethello.Body), gnethello.Body)
	if link.Checksum {
		r.offload = nic.Offload{ChecksumStart: tcpStart, ChecksumOffset: wire.TCPChecksumOffset}
	}
	return r
}

func (r *responder) answer(out sink, data []byte) {
	frame, ok := wire.ViewEthernet(data)
	if !ok {
		return
	}
	if frame.Type() == wire.TypeARP {
		r.answerARP(out, frame)
		return
	}
	packet, ok := wire.ViewIPv4(frame.Payload())
	if !ok || frame.Type() != wire.TypeIPv4 || packet.Protocol() != wire.ProtoTCP || packet.TotalLen() > len(packet) {
		return
	}
	if segment, ok := wire.ViewTCP(packet.Payload()); ok {
		r.answerTCP(out, frame.Src(), packet.Src(), segment)
	}
}

func (r *responder) answerARP(out sink, frame wire.Ethernet) {
	request, ok := wire.ParseARP(frame.Payload())
	if !ok || request.Reply || request.Target != r.addr {
		return
	}
	if reply := wire.Ethernet(out.Stage(nic.HeaderLen+wire.ARPLen, nic.Offload{})); reply != nil {
		reply.Put(request.SenderMAC, r.link.MAC, wire.TypeARP)
		wire.ARP{Reply: true, SenderMAC: r.link.MAC, Sender: r.addr, TargetMAC: request.SenderMAC, Target: request.Sender}.Put(reply.Payload())
	}
}

// answerTCP takes its sequence number from the peer's acknowledgement.
func (r *responder) answerTCP(out sink, mac nic.MAC, peer netip.Addr, in wire.TCP) {
	h := wire.TCPHeader{
		SrcPort: in.DstPort(), DstPort: in.SrcPort(), Window: 0xffff,
		Seq: in.Ack(), Ack: in.Seq() + uint32(len(in.Payload())),
	}
	var body []byte
	switch flags := in.Flags(); {
	case flags.Has(wire.RST):
		return
	case flags.Has(wire.SYN):
		h.Flags, h.Ack, h.MSS = wire.SYN|wire.ACK, h.Ack+1, uint16(r.link.MTU-wire.IPv4Len-wire.TCPLen)
	case flags.Has(wire.FIN):
		h.Flags = wire.RST // so that the peer's port is free at once
	case len(in.Payload()) > 0:
		h.Flags, body = wire.ACK|wire.PSH, r.response
	default:
		return
	}
	length := h.Len() + len(body)
	frame := wire.Ethernet(out.Stage(tcpStart+length, r.offload))
	if frame == nil {
		return
	}
	frame.Put(mac, r.link.MAC, wire.TypeIPv4)
	wire.IPv4(frame.Payload()).Put(r.addr, peer, wire.ProtoTCP, wire.IPv4Len+length)
	h.Put(frame[tcpStart:], wire.PseudoSum(r.addr, peer, wire.ProtoTCP, length))
	copy(frame[tcpStart+h.Len():], body)
	if !r.link.Checksum {
		wire.Finish(frame[tcpStart:], wire.TCPChecksumOffset)
	}
}
