package xdp

import (
	"encoding/binary"

	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic/wire"
)

const (
	icmpLen = 8
	// The fragment header (RFC 8200 section 4.5).
	fragmentNext, fragmentOffset, fragmentLen, fragmentOffsetMask = 0, 2, 8, 0xfff8

	// markField is a word that tells a packet from others of its flow: TCP's sequence number, or UDP's length and checksum.
	markField, tcpFlags = 4, 13
)

// A sighting records that the XDP program has passed a flow's packet to the kernel. If the
// same packet comes out of the firewall with the same addresses and ports, no rule has translated it.
const (
	sightingTime, sightingMark, sightingQueue, sightingLen = 0, 8, 12, 16
	// maxSightings bounds the packets that can be inside the kernel at once. The oldest sightings go first.
	maxSightings = 16384
)

// Labels that other parts of the program define or use.
const (
	toFirewall label = "firewall" // to the host, with a sighting
	toKernel   label = "kernel"   // to the host, even if the flow was kept for a finisher
)

// byPort assembles the part of the program that divides the packets to an
// address of the host's. All through it, kept holds the transport protocol.
func (c *classifier) byPort() {
	c.ports4()
	c.ports6()

	// The kernel reassembles every fragmented packet, so that its rules see the whole.
	c.mark("firstFragment")
	c.ifTaken(destinationPort, "takenFragment")
	c.mark("takenFragment")
	c.finishKey()
	c.jump(toFirewall)

	// An error about a datagram passes the firewall, which knows the flow. One about a segment
	// also goes straight to the stack, because the kernel has forgotten the flows that it admitted.
	c.mark("quoted")
	c.emit(asm.JNE.Imm(kept, unix.IPPROTO_TCP, toHost))
	c.ifTaken(sourcePort, toBoth)

	c.mark("whole")
	c.ifTaken(destinationPort, "taken")
	c.mark("taken")
	c.finishKey()
	c.byVerdict()
	c.sight()
}

// ifTaken jumps if a port of the transport header at the cursor is the stack's, and otherwise goes to the host.
func (c *classifier) ifTaken(port int16, then label) {
	udp := c.newLabel()
	c.need(wire.UDPLen, toHost)
	c.emit(asm.StoreMem(asm.RFP, flowKeyAt+keyProtocol, kept, asm.Word), asm.Mov.Reg(asm.R2, kept))
	c.load(kept, port, asm.Half)
	c.emit(asm.JEq.Imm(asm.R2, unix.IPPROTO_UDP, udp), asm.JNE.Imm(asm.R2, unix.IPPROTO_TCP, toHost))
	c.ifPortIn(c.ports, tcpPorts, then)
	c.jump(toHost)
	c.mark(udp)
	c.ifPortIn(c.ports, udpPorts, then)
	c.jump(toHost)
}

// finishKey adds the ports to the flow's key, and the mark to its sighting.
func (c *classifier) finishKey() {
	c.stash(flowKeyAt+keyRemotePort, sourcePort, portsLen)
	c.stash(sightingAt+sightingMark, markField, 4)
}

// byVerdict sends a packet to a port of the stack's where the flow table says.
func (c *classifier) byVerdict() {
	const hash, verdict = end, cursor // which have done their work
	const flags = kept
	c.emit(asm.LoadMem(asm.R2, asm.RFP, flowKeyAt+keyProtocol, asm.Word), asm.Mov.Imm(flags, -1), asm.JEq.Imm(asm.R2, unix.IPPROTO_UDP, "findVerdict"))
	c.need(tcpFlags+1, toHost)
	c.load(flags, tcpFlags, asm.Byte)
	c.mark("findVerdict")
	c.hashFlow(hash, &c.multipliers)
	c.emit(asm.Mov.Reg(asm.R1, hash), asm.RSh.Imm(asm.R1, 64-verdictBits), asm.StoreMem(asm.RFP, indexAt, asm.R1, asm.Word))
	c.find(c.verdicts, indexAt, toKernel)
	c.emit(asm.LoadMem(verdict, asm.R0, 0, asm.DWord), asm.Sub.Reg(verdict, hash), asm.JNE.Imm(flags, -1, "segment"))
	c.emit(asm.FnKtimeGetNs.Call(), asm.RSh.Imm(asm.R0, periodShift), asm.JEq.Reg(asm.R0, verdict, toStack))
	c.jump(toFirewall)

	c.mark("segment")
	c.emit(
		asm.And.Imm(flags, int32(wire.SYN|wire.ACK|wire.RST)),
		asm.JEq.Imm(flags, int32(wire.SYN), "syn"),
		asm.JEq.Imm(flags, int32(wire.SYN|wire.ACK), "synAck"),
		asm.JEq.Imm(verdict, admitted, toStack),
		asm.JEq.Imm(verdict, kernels, toFirewall),
		asm.JSet.Imm(flags, int32(wire.RST), toBoth), // nobody answers a reset, so nobody would find its owner
		asm.JEq.Imm(flags, 0, toFirewall),            // no connection takes a segment without an ACK
	)
	// The stack may have this connection. If not, its reset tells the link that the flow is the kernel's.
	// A socket filter changes only its copy, so on the tc hook [firewall.markUnadmitted] does this.
	c.mark("unadmitted")
	c.rewind()
	c.need(etherType, toKernel)
	for i := 0; i < len(wire.Unadmitted); i += 2 {
		c.emit(asm.StoreImm(cursor, int16(6+i), int64(binary.NativeEndian.Uint16(wire.Unadmitted[i:])), asm.Half))
	}
	c.jump(toStack)

	// On an admitted flow, a SYN-ACK is a repeated one, or else it answers a dial that the kernel has masqueraded to these ports.
	c.mark("synAck")
	c.emit(asm.JGT.Imm(verdict, admitted, "kernels"), asm.StoreMem(asm.R0, 0, hash, asm.DWord)) // which is now doubted
	c.jump("unadmitted")

	// A SYN ends an earlier admission, but leaves an open connection with the stack.
	c.mark("syn")
	c.emit(asm.JNE.Imm(verdict, admitted, "kernels"), asm.StoreMem(asm.R0, 0, hash, asm.DWord)) // which is now doubted
	c.jump(toFirewall)
	c.mark("kernels")
	c.emit(asm.Add.Imm(hash, kernels), asm.StoreMem(asm.R0, 0, hash, asm.DWord))
}

func (c *classifier) sight() {
	c.mark(toFirewall)
	c.emit(asm.FnKtimeGetNs.Call(), asm.StoreMem(asm.RFP, sightingAt+sightingTime, asm.R0, asm.DWord))
	c.loadQueue()
	c.emit(asm.StoreMem(asm.RFP, sightingAt+sightingQueue, asm.R1, asm.Word))
	c.mapAndKey(c.sightings, flowKeyAt)
	c.emit(asm.Mov.Reg(asm.R3, asm.RFP), asm.Add.Imm(asm.R3, sightingAt), asm.Mov.Imm(asm.R4, unix.BPF_ANY), asm.FnMapUpdateElem.Call())
	c.jump(toKernel)
}

func (c *classifier) ports4() {
	const unreachable, timeExceeded, parameterProblem = 3, 11, 12 // RFC 792
	c.mark("ports4")
	c.keyAddrs4(ipv4Source, ipv4Destination)
	c.load(kept, ipv4Protocol, asm.Byte)
	c.load(asm.R3, ipv4Fragment, asm.Half)
	c.emit(asm.JSet.Imm(asm.R3, ipv4OffsetMask, toHost))
	c.skipIPv4Header()
	c.emit(asm.JSet.Imm(asm.R3, ipv4MoreFragments, "firstFragment"), asm.JNE.Imm(kept, unix.IPPROTO_ICMP, "whole"))

	c.need(icmpLen+ipv4Len, toHost)
	c.load(asm.R2, 0, asm.Byte)
	c.emit(asm.JEq.Imm(asm.R2, unreachable, "error4"), asm.JEq.Imm(asm.R2, timeExceeded, "error4"), asm.JNE.Imm(asm.R2, parameterProblem, toHost))
	c.mark("error4")
	c.advance(icmpLen)
	c.load(kept, ipv4Protocol, asm.Byte)
	c.load(asm.R2, ipv4Fragment, asm.Half)
	c.emit(asm.JSet.Imm(asm.R2, ipv4OffsetMask, toHost))
	c.skipIPv4Header()
	c.jump("quoted")
}

func (c *classifier) ports6() {
	const lastError = 4 // RFC 4443 section 2.1
	c.mark("ports6")
	c.stash(flowKeyAt, ipv6Source, 32)
	c.load(kept, ipv6Next, asm.Byte)
	c.advance(ipv6Len)
	c.emit(asm.JEq.Imm(kept, unix.IPPROTO_FRAGMENT, "fragment6"), asm.JNE.Imm(kept, unix.IPPROTO_ICMPV6, "whole"))

	c.need(icmpLen+ipv6Len, toHost)
	c.load(asm.R2, 0, asm.Byte)
	c.emit(asm.JGT.Imm(asm.R2, lastError, toHost))
	c.load(kept, icmpLen+ipv6Next, asm.Byte)
	c.advance(icmpLen + ipv6Len)
	c.jump("quoted")

	c.mark("fragment6")
	c.need(fragmentLen, toHost)
	c.load(kept, fragmentNext, asm.Byte)
	c.load(asm.R2, fragmentOffset, asm.Half)
	c.emit(asm.JSet.Imm(asm.R2, fragmentOffsetMask, toHost))
	c.advance(fragmentLen)
	c.jump("firstFragment")
}
