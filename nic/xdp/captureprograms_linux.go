package xdp

import (
	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic/wire"
)

// The places of the sinks in their map.
const (
	tcpSink = iota
	udpSink
)

// assembleLookup returns the program that the kernel runs when a packet has passed the
// firewall and belongs to no connected socket (Documentation/bpf/prog_sk_lookup.rst).
func assembleLookup(t *tables, sinks *ebpf.Map, soleListener bool) asm.Instructions {
	// Offsets in struct bpf_sk_lookup. Only the local port is in the machine's byte order.
	const family, protocol, remote4, remote6, remotePort, local4, local6, localPort = 8, 12, 16, 20, 36, 40, 44, 60
	const pass, hash = 1, end
	var a assembler
	a.emit(asm.Mov.Reg(context, asm.R1), asm.Mov.Reg(cursor, asm.R1))
	a.emit(asm.LoadMem(asm.R2, context, family, asm.Word), asm.JEq.Imm(asm.R2, unix.AF_INET6, "ipv6"))
	a.keyAddrs4(remote4, local4)
	a.jump("ports")
	a.mark("ipv6")
	a.stash(flowKeyAt+keyRemote, remote6, 16)
	a.stash(flowKeyAt+keyLocal, local6, 16)
	a.mark("ports")
	a.find(t.addrs, flowKeyAt+keyLocal, toHost)
	a.emit(
		asm.LoadMem(asm.R1, context, remotePort, asm.Half), asm.StoreMem(asm.RFP, flowKeyAt+keyRemotePort, asm.R1, asm.Half),
		asm.LoadMem(kept, context, localPort, asm.Word), asm.Mov.Reg(asm.R1, kept), asm.HostTo(asm.BE, asm.R1, asm.Half),
		asm.StoreMem(asm.RFP, flowKeyAt+keyLocalPort, asm.R1, asm.Half),
		asm.LoadMem(asm.R1, context, protocol, asm.Word), asm.StoreMem(asm.RFP, flowKeyAt+keyProtocol, asm.R1, asm.Word),
		asm.JEq.Imm(asm.R1, unix.IPPROTO_TCP, "tcp"),
	)

	// The stack gets every datagram to its ports, translated or not, but for those from the host itself.
	a.ifFromElsewhereTo(t, udpPorts, "udp")
	a.jump(toHost)
	a.mark("udp")
	a.emit(asm.StoreImm(asm.RFP, indexAt, udpSink, asm.Word))
	a.jump("assign")

	// It gets a segment that the XDP program has just seen, or one of a flow that it sends through the kernel.
	a.mark("tcp")
	if soleListener {
		a.ifFromElsewhereTo(t, tcpPorts, "segment")
	}
	a.recentSighting(t.sightings, "routed")
	a.jump("segment")
	a.mark("routed")
	a.hashFlow(hash, &t.multipliers)
	a.emit(asm.Mov.Reg(kept, hash), asm.RSh.Imm(kept, 64-routedSetBits), asm.Mul.Imm(kept, routedWays), asm.Add.Imm(kept, firstRouted))
	for range routedWays {
		a.emit(asm.StoreMem(asm.RFP, indexAt, kept, asm.Word), asm.Add.Imm(kept, 1))
		a.lookUp(t.verdicts, indexAt, toHost)
		a.emit(asm.JEq.Reg(asm.R0, hash, "segment"))
	}
	a.jump(toHost)
	a.mark("segment")
	a.emit(asm.StoreImm(asm.RFP, indexAt, tcpSink, asm.Word))

	a.mark("assign")
	a.find(sinks, indexAt, toHost)
	a.emit(
		// The program of the link before this one may still be attached.
		asm.Mov.Reg(kept, asm.R0), asm.Mov.Reg(asm.R1, context), asm.Mov.Reg(asm.R2, kept), asm.Mov.Imm(asm.R3, unix.BPF_SK_LOOKUP_F_REPLACE),
		asm.FnSkAssign.Call(), asm.Mov.Reg(asm.R1, kept), asm.FnSkRelease.Call(),
	)
	a.mark(toHost)
	a.emit(asm.Mov.Imm(asm.R0, pass), asm.Return())
	return a.code
}

// ifFromElsewhereTo jumps if the port that is kept is in the set, unless the flow's remote address is the host's own.
func (a *assembler) ifFromElsewhereTo(t *tables, set portSet, then label) {
	const remoteAt = flowKeyAt + keyRemote
	foreign, notLoopback, otherwise := a.newLabel(), a.newLabel(), a.newLabel()
	a.find(t.addrs, remoteAt, foreign)
	a.jump(otherwise)
	a.mark(foreign)
	a.emit( // ::1 begins with 12 zeros, and a mapped address with 10
		asm.LoadMem(asm.R1, asm.RFP, remoteAt, asm.DWord), asm.JNE.Imm(asm.R1, 0, notLoopback),
		asm.LoadMem(asm.R1, asm.RFP, remoteAt+8, asm.Word), asm.JEq.Imm(asm.R1, 0, otherwise),
		asm.LoadMem(asm.R1, asm.RFP, remoteAt+12, asm.Byte), asm.JEq.Imm(asm.R1, 127, otherwise),
	)
	a.mark(notLoopback)
	a.ifPortIn(t.ports, set, then)
	a.mark(otherwise)
}

// recentSighting points kept at the sighting of the flow whose key is on the stack, or jumps.
func (a *assembler) recentSighting(sightings *ebpf.Map, none label) {
	a.find(sightings, flowKeyAt, none)
	a.emit(
		asm.Mov.Reg(kept, asm.R0), asm.FnKtimeGetNs.Call(), asm.LoadMem(asm.R1, kept, sightingTime, asm.DWord),
		asm.Sub.Reg(asm.R0, asm.R1), asm.JSGT.Imm(asm.R0, int32(sightingLife), none),
	)
}

// The layout of a captured packet's record.
const (
	capturedLength   = 0 // of the payload
	capturedProtocol = 4
	capturedPeriod   = 8  // in which the XDP program saw this very packet; zero if it did not
	capturedHeader   = 16 // the fixed part of the IP header
	capturedPayload  = capturedHeader + ipv6Len
)

// capturedSizes are the payloads for which a record has room. A program can reserve only a constant size.
var capturedSizes = [...]int32{128, 2048, 4096, 8192, 16384, 32768, 1<<16 - 1}

// A sinkFilter assembles the program of a sink socket. The kernel gives it a packet from
// the transport header on, or for ICMP over IPv4 from the IP header on.
type sinkFilter struct {
	assembler
	*tables
	protocol   wire.Protocol
	rings      []*ebpf.Map
	admissions *ebpf.Map // see [conntrackCleaner]
}

// Places on that program's stack, below those that all programs have.
const (
	recordAt    = sightingAt - capturedPayload // the head of the record
	transportAt = recordAt - 16
	queueAt     = transportAt - 8
)

func (s sinkFilter) assemble() asm.Instructions {
	s.emit(asm.Mov.Reg(context, asm.R1))
	s.fill(queueAt, make([]byte, sightingAt-queueAt))
	s.readAddrs()
	s.find(s.addrs, flowKeyAt+keyLocal, "drop")
	if s.protocol == wire.ProtoTCP || s.protocol == wire.ProtoUDP {
		s.compareWithSighting()
	}
	s.copyPacket()
	if s.protocol == wire.ProtoTCP {
		s.reportAdmission()
	}
	s.mark("drop")
	s.emit(asm.Mov.Imm(asm.R0, 0), asm.Return())
	return s.code
}

func (s *sinkFilter) readAddrs() {
	readHeader := func(size int32) {
		s.emit(
			asm.Mov.Reg(asm.R1, context), asm.Mov.Imm(asm.R2, 0), asm.Mov.Reg(asm.R3, cursor), asm.Mov.Imm(asm.R4, size),
			asm.Mov.Imm(asm.R5, unix.BPF_HDR_START_NET), asm.FnSkbLoadBytesRelative.Call(), asm.JNE.Imm(asm.R0, 0, "drop"),
		)
	}
	s.emit(asm.Mov.Reg(cursor, asm.RFP), asm.Add.Imm(cursor, recordAt+capturedHeader))
	readHeader(ipv4Len)
	s.keyAddrs4(ipv4Source, ipv4Destination)
	s.load(asm.R2, 0, asm.Byte)
	s.emit(asm.RSh.Imm(asm.R2, 4), asm.JEq.Imm(asm.R2, 4, "addressed"))
	readHeader(ipv6Len)
	s.stash(flowKeyAt, ipv6Source, 32)
	s.mark("addressed")
	s.emit(asm.StoreImm(asm.RFP, flowKeyAt+keyProtocol, int64(s.protocol), asm.Word), asm.StoreImm(asm.RFP, recordAt+capturedProtocol, int64(s.protocol), asm.Word))
}

// compareWithSighting finds the queue on which the flow arrives, and whether the packet is still as it arrived.
func (s *sinkFilter) compareWithSighting() {
	size := int32(wire.UDPLen)
	if s.protocol == wire.ProtoTCP {
		size = tcpFlags + 1
	}
	s.emit(
		asm.Mov.Reg(cursor, asm.RFP), asm.Add.Imm(cursor, transportAt),
		asm.Mov.Reg(asm.R1, context), asm.Mov.Imm(asm.R2, 0), asm.Mov.Reg(asm.R3, cursor), asm.Mov.Imm(asm.R4, size),
		asm.FnSkbLoadBytes.Call(), asm.JNE.Imm(asm.R0, 0, "drop"),
	)
	s.stash(flowKeyAt+keyRemotePort, sourcePort, portsLen)
	s.recentSighting(s.sightings, "compared")
	s.emit(
		asm.LoadMem(asm.R1, kept, sightingQueue, asm.Word), asm.StoreMem(asm.RFP, queueAt, asm.R1, asm.Word),
		asm.LoadMem(asm.R1, kept, sightingMark, asm.Word), asm.LoadMem(asm.R2, cursor, markField, asm.Word), asm.JNE.Reg(asm.R1, asm.R2, "compared"),
		asm.LoadMem(asm.R1, kept, sightingTime, asm.DWord), asm.RSh.Imm(asm.R1, periodShift), asm.StoreMem(asm.RFP, recordAt+capturedPeriod, asm.R1, asm.DWord),
	)
	s.mark("compared")
}

func (s *sinkFilter) copyPacket() {
	const size, ring, record = end, cursor, kept
	s.emit(asm.LoadMem(asm.R2, asm.RFP, queueAt, asm.Word))
	for queue := len(s.rings) - 1; queue > 0; queue-- {
		s.emit(asm.LoadMapPtr(ring, s.rings[queue].FD()), asm.JEq.Imm(asm.R2, int32(queue), "ringChosen"))
	}
	s.emit(asm.LoadMapPtr(ring, s.rings[0].FD()))
	s.mark("ringChosen")
	s.emit(asm.LoadMem(size, context, lengthField, asm.Word), asm.JLT.Imm(size, wire.UDPLen, "drop"), asm.StoreMem(asm.RFP, recordAt+capturedLength, size, asm.Word))
	for _, room := range capturedSizes {
		larger := s.newLabel()
		s.emit(
			asm.JGT.Imm(size, room, larger),
			asm.Mov.Reg(asm.R1, ring), asm.Mov.Imm(asm.R2, capturedPayload+room), asm.Mov.Imm(asm.R3, 0), asm.FnRingbufReserve.Call(),
			asm.JEq.Imm(asm.R0, 0, "full"), asm.Mov.Reg(record, asm.R0),
		)
		s.jump("reserved")
		s.mark(larger)
	}
	s.countLoss(s.lost, lostToSize, "drop")
	s.mark("full")
	s.countLoss(s.lost, lostToFullRing, "drop")

	s.mark("reserved")
	for i := int16(0); i < capturedPayload; i += 8 {
		s.emit(asm.LoadMem(asm.R1, asm.RFP, recordAt+i, asm.DWord), asm.StoreMem(record, i, asm.R1, asm.DWord))
	}
	s.emit(
		asm.Mov.Reg(asm.R1, context), asm.Mov.Imm(asm.R2, 0), asm.Mov.Reg(asm.R3, record), asm.Add.Imm(asm.R3, capturedPayload),
		asm.Mov.Reg(asm.R4, size), asm.FnSkbLoadBytes.Call(),
		asm.Mov.Reg(asm.R1, record), asm.Mov.Imm(asm.R2, 0), asm.FnRingbufSubmit.Call(),
	)
}

// reportAdmission names a flow whose SYN or SYN-ACK is the last segment that conntrack will see.
func (s *sinkFilter) reportAdmission() {
	s.emit(
		asm.LoadMem(asm.R1, asm.RFP, recordAt+capturedPeriod, asm.DWord), asm.JEq.Imm(asm.R1, 0, "drop"),
		asm.LoadMem(asm.R1, asm.RFP, transportAt+tcpFlags, asm.Byte), asm.And.Imm(asm.R1, int32(wire.SYN)), asm.JEq.Imm(asm.R1, 0, "drop"),
	)
	s.mapAndKey(s.admissions, flowKeyAt)
	s.emit(asm.Mov.Imm(asm.R3, flowKeyLen), asm.Mov.Imm(asm.R4, 0), asm.FnRingbufOutput.Call())
}
