package xdp

import (
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver/vlan"
	"github.com/duet/duet/nic/wire"
)

// Where a frame can go.
const (
	toHost  label = "host"
	toStack label = "stack"
	toBoth  label = "both"
)

// Offsets in headers, and their lengths (RFC 791 section 3.1, RFC 8200 section 3).
const (
	etherType = 12

	ipv4ID, ipv4Fragment, ipv4Protocol, ipv4Source, ipv4Destination, ipv4Len = 4, 6, 9, 12, 16, 20
	ipv4MoreFragments, ipv4OffsetMask                                        = 0x2000, 0x1fff

	ipv6Next, ipv6Source, ipv6Destination, ipv6Len = 6, 8, 24, 40

	sourcePort, destinationPort, portsLen = 0, 2, 4
)

// A classifier assembles the XDP program, or the socket filter of the tc hook, which decides from the tables where each frame goes.
type classifier struct {
	assembler
	*tables
	vlan      uint16
	portsOnly bool
	echoToken uint32
	bytewise  bool // copy without the helpers of Linux 5.18
	queues    int  // of the tc hook
}

func (c classifier) assemble() asm.Instructions {
	c.emit(asm.Mov.Reg(context, asm.R1))
	if c.notes != nil {
		c.copyHeaders()
	}
	c.ethernet()
	c.ipv4()
	c.ipv6()
	if c.portsOnly {
		c.byPort()
	} else {
		c.arp()
	}
	c.redirect()
	c.copyFrame()
	c.mark(toHost)
	if c.portsOnly {
		c.byFlow()
	}
	c.mark(toKernel)
	pass := int32(2) // of enum xdp_action
	if c.notes != nil {
		pass = 0 // bytes for the socket
	}
	c.emit(asm.Mov.Imm(asm.R0, pass), asm.Return())
	return c.code
}

func (c *classifier) hasTagsInFrames() bool { return c.vlan != 0 && c.notes == nil }

func (c *classifier) ethernet() {
	c.rewind()
	if c.hasTagsInFrames() {
		c.need(nic.HeaderLen+vlan.TagLen, toHost)
		c.load(asm.R2, etherType, asm.Word)
		c.emit(asm.And.Imm32(asm.R2, ^0xf000), asm.Xor.Imm32(asm.R2, int32(unix.ETH_P_8021Q<<16|uint32(c.vlan))), asm.JNE.Imm(asm.R2, 0, toHost))
		c.advance(vlan.TagLen)
	}
	c.need(nic.HeaderLen, toHost)
	c.load(asm.R2, etherType, asm.Half)
	c.advance(nic.HeaderLen)
	c.emit(asm.JEq.Imm(asm.R2, unix.ETH_P_IPV6, "ipv6"))
	if !c.portsOnly {
		c.emit(asm.JEq.Imm(asm.R2, unix.ETH_P_ARP, "arp"))
	}
	c.emit(asm.JNE.Imm(asm.R2, unix.ETH_P_IP, toHost))
}

// roleOf4 leaves in R0 the role of the IPv4 address at offset, or jumps if it has none.
func (c *classifier) roleOf4(offset int16, none label) {
	c.fill(addrAt, mappedPrefix)
	c.stash(addrAt+12, offset, 4)
	c.lookUp(c.addrs, addrAt, none)
}

func (c *classifier) roleOf6(offset int16, none label) {
	c.stash(addrAt, offset, 16)
	c.lookUp(c.addrs, addrAt, none)
}

func (c *classifier) ipv4() {
	c.need(ipv4Len, toHost)
	c.takeEchoReply(ipv4Protocol, ipv4Len, wire.ProtoICMP, wire.ICMPEchoReply)
	if c.portsOnly { // broadcast and multicast stay the host's
		c.roleOf4(ipv4Destination, toHost)
		c.emit(asm.JEq.Imm(asm.R0, int32(ownAddr), "ports4"))
		c.jump(toHost)
		return
	}
	c.roleOf4(ipv4Destination, "foreign4")
	c.emit(asm.JEq.Imm(asm.R0, int32(ownAddr), toStack))
	c.jump(toBoth)

	c.mark("foreign4")
	c.load(asm.R2, ipv4Protocol, asm.Byte)
	c.emit(asm.JNE.Imm(asm.R2, unix.IPPROTO_UDP, toHost), asm.Mov.Imm(kept, portOfLaterFragments))
	c.load(asm.R2, ipv4Fragment, asm.Half)
	c.emit(asm.JSet.Imm(asm.R2, ipv4OffsetMask, "broadcast"))
	c.skipIPv4Header()
	c.need(portsLen, toHost)
	c.load(kept, destinationPort, asm.Half)
	c.ifPortIn(c.ports, anyAddrPorts, toBoth)

	c.mark("broadcast")
	c.rewind()
	c.need(nic.HeaderLen, toHost)
	for offset := int16(0); offset < 6; offset += 2 {
		c.load(asm.R2, offset, asm.Half)
		c.emit(asm.JNE.Imm(asm.R2, 0xffff, toHost))
	}
	c.ifPortIn(c.ports, broadcastPorts, toBoth)
	c.jump(toHost)
}

// skipIPv4Header steps over options a word at a time: without CAP_PERFMON a
// program may add only constants to a packet pointer.
func (c *classifier) skipIPv4Header() {
	done := c.newLabel()
	c.load(asm.R2, 0, asm.Byte)
	c.emit(asm.And.Imm(asm.R2, 0xf))
	c.advance(ipv4Len)
	for words := int32(ipv4Len / 4); words < 0xf; words++ {
		c.emit(asm.JLE.Imm(asm.R2, words, done))
		c.advance(4)
	}
	c.mark(done)
}

func (c *classifier) ipv6() {
	const solicitation, target = 135, ipv6Len + 8 // RFC 4861 section 4.3
	c.mark("ipv6")
	c.need(ipv6Len, toHost)
	c.takeEchoReply(ipv6Next, ipv6Len, wire.ProtoICMPv6, wire.ICMPv6EchoReply)
	c.roleOf6(ipv6Destination, toHost)
	if c.portsOnly {
		c.emit(asm.JEq.Imm(asm.R0, int32(ownAddr), "ports6"))
		c.jump(toHost)
		return
	}
	c.emit(asm.JEq.Imm(asm.R0, int32(ownAddr), toStack))
	// A solicited-node group may be the host's too, so the target decides.
	c.need(target+16, toBoth)
	c.load(asm.R2, ipv6Next, asm.Byte)
	c.load(asm.R3, ipv6Len, asm.Byte)
	c.emit(asm.JNE.Imm(asm.R2, unix.IPPROTO_ICMPV6, toBoth), asm.JNE.Imm(asm.R3, solicitation, toBoth))
	c.roleOf6(target, toHost)
	c.jump(toStack)
}

// arp takes what is aimed at the stack (RFC 826), and shares announcements and
// the answers to probes (RFC 5227).
func (c *classifier) arp() {
	const protocolAndLengths, sender, target = 2, 14, 24
	c.mark("arp")
	c.need(target+4, toHost)
	c.load(asm.R2, protocolAndLengths, asm.Word)
	c.emit(asm.JNE.Imm(asm.R2, unix.ETH_P_IP<<16|6<<8|4, toHost))
	c.roleOf4(target, "foreignARP")
	c.emit(asm.JEq.Imm(asm.R0, int32(ownAddr), toStack))
	c.mark("foreignARP")
	c.load(asm.R2, sender, asm.Word)
	c.load(asm.R3, target, asm.Word)
	c.emit(asm.JEq.Reg(asm.R2, asm.R3, toBoth), asm.JEq.Imm(asm.R3, 0, toBoth))
	c.jump(toHost)
}

func (c *classifier) redirect() {
	c.mark(toStack)
	if c.hasTagsInFrames() {
		// The tag is stripped here and not in Receive, which may be given the same frame again after a crash.
		c.rewind()
		c.need(nic.HeaderLen+vlan.TagLen, toHost)
		for offset := int16(etherType - 4); offset >= 0; offset -= 4 {
			c.emit(asm.LoadMem(asm.R1, cursor, offset, asm.Word), asm.StoreMem(cursor, offset+vlan.TagLen, asm.R1, asm.Word))
		}
		c.emit(asm.Mov.Reg(asm.R1, context), asm.Mov.Imm(asm.R2, vlan.TagLen), asm.FnXdpAdjustHead.Call())
	}
	c.toSocket()
}

func (c *classifier) toSocket() {
	if c.notes != nil {
		c.takeFrame()
		return
	}
	const drop = 1 // of enum xdp_action
	reported, done := c.newLabel(), c.newLabel()
	c.emit(
		asm.LoadMem(asm.R2, context, queueField, asm.Word),
		asm.LoadMapPtr(asm.R1, c.sockets.FD()),
		asm.Mov.Imm(asm.R3, drop), // if the queue has no socket
		asm.FnRedirectMap.Call(),
		asm.JNE.Imm(asm.R0, drop, done),
	)
	// A record without a frame tells the [copyReader] of the queue.
	c.reserveCopy(reported)
	c.emit(
		asm.StoreImm(kept, 0, 0, asm.Word), asm.LoadMem(asm.R1, context, queueField, asm.Word), asm.StoreMem(kept, copyLengthLen, asm.R1, asm.Word),
		asm.Mov.Reg(asm.R1, kept), asm.Mov.Imm(asm.R2, 0), asm.FnRingbufSubmit.Call(),
	)
	c.mark(reported)
	c.emit(asm.Mov.Imm(asm.R0, drop))
	c.countLoss(c.lost, lostToNoSocket, done)
	c.mark(done)
	c.emit(asm.Return())
}

// reserveCopy points R0 and kept at a new record for a [copyReader], or jumps.
func (c *classifier) reserveCopy(full label) {
	c.emit(
		asm.LoadMapPtr(asm.R1, c.copies.FD()), asm.Mov.Imm(asm.R2, copyLengthLen+int32(c.copySize)), asm.Mov.Imm(asm.R3, 0),
		asm.FnRingbufReserve.Call(), asm.JEq.Imm(asm.R0, 0, full), asm.Mov.Reg(kept, asm.R0),
	)
}

// copyFrame writes a record for a [copyReader], and goes on to the host.
func (c *classifier) copyFrame() {
	const size = cursor // which has done its work
	maxLen := int32(c.copySize)
	c.mark(toBoth)
	if c.notes != nil {
		c.shareFrame()
		return
	}
	if c.bytewise {
		c.rewind()
		c.emit(asm.Mov.Reg(asm.R1, cursor), asm.Add.Imm(asm.R1, maxLen), asm.JLT.Reg(asm.R1, end, "oversize"))
		c.reserveCopy("full")
		c.rewind()
		c.emit(asm.Mov.Imm(asm.R3, 0))
		c.mark("nextByte")
		c.need(1, "copied")
		c.emit(
			asm.LoadMem(asm.R1, cursor, 0, asm.Byte), asm.StoreMem(asm.R0, copyLengthLen, asm.R1, asm.Byte),
			asm.Add.Imm(cursor, 1), asm.Add.Imm(asm.R0, 1), asm.Add.Imm(asm.R3, 1), asm.JLT.Imm(asm.R3, maxLen, "nextByte"),
		)
		c.mark("copied")
		c.emit(asm.StoreMem(kept, 0, asm.R3, asm.Word))
	} else {
		c.emit(
			asm.Mov.Reg(asm.R1, context), asm.FnXdpGetBuffLen.Call(), asm.Mov.Reg(size, asm.R0),
			asm.JGT.Imm(size, maxLen, "oversize"), asm.JLT.Imm(size, nic.HeaderLen, toHost),
		)
		c.reserveCopy("full")
		c.emit(
			asm.StoreMem(kept, 0, size, asm.Word),
			asm.Mov.Reg(asm.R1, context), asm.Mov.Imm(asm.R2, 0), asm.Mov.Reg(asm.R3, kept), asm.Add.Imm(asm.R3, copyLengthLen),
			asm.Mov.Reg(asm.R4, size), asm.FnXdpLoadBytes.Call(),
		)
	}
	c.emit(asm.Mov.Reg(asm.R1, kept), asm.Mov.Imm(asm.R2, 0), asm.FnRingbufSubmit.Call())
	c.jump(toHost)
	for counter, reason := range []label{lostToFullRing: "full", lostToSize: "oversize"} {
		c.mark(reason)
		c.countLoss(c.lost, counter, toHost)
	}
}
