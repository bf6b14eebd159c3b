package xdp

import (
	"time"

	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"
)

const (
	// fragmentKeyLen covers two addresses, the identification and IPv4's protocol.
	fragmentKeyLen = 16 + 16 + 4 + 4
	// fragmentMemory is how long a first fragment decides for the rest. It is
	// short because identifications come round again.
	fragmentMemory = time.Second

	icmpLen = 8
	// The fragment header (RFC 8200 section 4.5).
	fragmentNext, fragmentOffset, fragmentID, fragmentLen, fragmentOffsetMask = 0, 2, 4, 8, 0xfff8
)

// byPort assembles the part of the program that divides the packets to an
// address of the host's. All through it, kept holds the transport protocol.
func (c *classifier) byPort() {
	c.ports4()
	c.ports6()
	c.mark("whole")
	c.ifTaken(destinationPort, toStack, toHost)
	c.mark("quoted")
	c.ifTaken(sourcePort, toStack, toHost)
	c.fragments()
}

// ifTaken decides by a port of the transport header at the cursor.
func (c *classifier) ifTaken(port int16, then, otherwise label) {
	udp := c.newLabel()
	c.need(portsLen, otherwise)
	c.emit(asm.Mov.Reg(asm.R2, kept))
	c.load(kept, port, asm.Half)
	c.emit(asm.JEq.Imm(asm.R2, unix.IPPROTO_UDP, udp), asm.JNE.Imm(asm.R2, unix.IPPROTO_TCP, otherwise))
	c.ifPortIn(tcpPorts, then)
	c.jump(otherwise)
	c.mark(udp)
	c.ifPortIn(udpPorts, then)
	c.jump(otherwise)
}

func (c *classifier) ports4() {
	const unreachable, timeExceeded, parameterProblem = 3, 11, 12 // RFC 792
	c.mark("ports4")
	c.load(kept, ipv4Protocol, asm.Byte)
	c.load(asm.R3, ipv4Fragment, asm.Half)
	c.emit(asm.JSet.Imm(asm.R3, ipv4MoreFragments|ipv4OffsetMask, "fragment4"))
	c.skipIPv4Header()
	c.emit(asm.JNE.Imm(kept, unix.IPPROTO_ICMP, "whole"))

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

	c.mark("fragment4")
	c.fill(fragmentKey, make([]byte, fragmentKeyLen))
	c.stash(fragmentKey, ipv4Source, 8)
	c.load(asm.R2, ipv4ID, asm.Half)
	c.emit(
		asm.StoreMem(asm.RFP, fragmentKey+32, asm.R2, asm.Word), asm.StoreMem(asm.RFP, fragmentKey+36, kept, asm.Word),
		asm.JSet.Imm(asm.R3, ipv4OffsetMask, "laterFragment"),
	)
	c.skipIPv4Header()
	c.jump("firstFragment")
}

func (c *classifier) ports6() {
	const lastError = 4 // RFC 4443 section 2.1
	c.mark("ports6")
	c.load(kept, ipv6Next, asm.Byte)
	c.emit(asm.JEq.Imm(kept, unix.IPPROTO_FRAGMENT, "fragment6"))
	c.advance(ipv6Len)
	c.emit(asm.JNE.Imm(kept, unix.IPPROTO_ICMPV6, "whole"))

	c.need(icmpLen+ipv6Len, toHost)
	c.load(asm.R2, 0, asm.Byte)
	c.emit(asm.JGT.Imm(asm.R2, lastError, toHost))
	c.load(kept, icmpLen+ipv6Next, asm.Byte)
	c.advance(icmpLen + ipv6Len)
	c.emit(asm.JNE.Imm(kept, unix.IPPROTO_FRAGMENT, "quoted"))
	c.skipFragmentHeader(toHost)
	c.jump("quoted")

	c.mark("fragment6")
	c.need(ipv6Len+fragmentLen, toHost)
	c.stash(fragmentKey, ipv6Source, 32)
	c.stash(fragmentKey+32, ipv6Len+fragmentID, 4)
	c.fill(fragmentKey+36, make([]byte, 4))
	c.advance(ipv6Len)
	c.skipFragmentHeader("laterFragment")
	c.jump("firstFragment")
}

func (c *classifier) skipFragmentHeader(ifLater label) {
	c.need(fragmentLen, toHost)
	c.load(kept, fragmentNext, asm.Byte)
	c.load(asm.R2, fragmentOffset, asm.Half)
	c.emit(asm.JSet.Imm(asm.R2, fragmentOffsetMask, ifLater))
	c.advance(fragmentLen)
}

// fragments sends a datagram's fragments where its first went, which alone has
// the ports. One that overtakes the first goes to both sides, and the side that
// never gets the rest lets it expire. The table holds the time of the first,
// with the low bit set if it was the stack's.
func (c *classifier) fragments() {
	c.mark("firstFragment")
	c.ifTaken(destinationPort, "firstIsOurs", "firstIsHosts")
	c.mark("firstIsOurs")
	c.emit(asm.Mov.Imm(kept, 1))
	c.jump("remember")
	c.mark("firstIsHosts")
	c.emit(asm.Mov.Imm(kept, 0))
	c.mark("remember")
	c.emit(asm.FnKtimeGetNs.Call(), asm.And.Imm(asm.R0, ^1), asm.Or.Reg(asm.R0, kept), asm.StoreMem(asm.RFP, fragmentValue, asm.R0, asm.DWord))
	c.mapAndKey(c.datagrams, fragmentKey)
	c.emit(asm.Mov.Reg(asm.R3, asm.RFP), asm.Add.Imm(asm.R3, fragmentValue), asm.Mov.Imm(asm.R4, unix.BPF_ANY), asm.FnMapUpdateElem.Call())
	c.jump("asFirst")

	c.mark("laterFragment")
	c.emit(asm.JEq.Imm(kept, unix.IPPROTO_UDP, "recall"), asm.JNE.Imm(kept, unix.IPPROTO_TCP, toHost))
	c.mark("recall")
	c.lookUp(c.datagrams, fragmentKey, toBoth)
	c.emit(asm.Mov.Reg(kept, asm.R0), asm.FnKtimeGetNs.Call(), asm.Sub.Reg(asm.R0, kept), asm.JSGT.Imm(asm.R0, int32(fragmentMemory), toBoth))
	c.mark("asFirst")
	c.emit(asm.JSet.Imm(kept, 1, toStack))
	c.jump(toHost)
}
