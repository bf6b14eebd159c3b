package xdp

import (
	"math"

	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
)

// These are the parts of the classifier that differ when it is the filter of the tc hook's packet sockets.

// Offsets in struct __sk_buff.
const (
	lengthField, packetTypeField, queueMappingField, hashField = 0, 4, 12, 68
	hasTagField, tagField, tagProtocolField                    = 20, 24, 28
)

// The layout of a processor's note. A socket filter cannot read a frame in place, so the note also has a copy of its headers.
const (
	noteTaken   = 0 // not zero if the dropper must keep the frame from the host
	noteHeaders = 6 // which aligns the IP header
	// headersLen covers an ICMP error and what it quotes, both with the most IPv4 options.
	headersLen = 162
	noteLen    = noteHeaders + headersLen
)

// copyHeaders begins the filter. It leaves the frames of other VLANs to the host. The kernel has already taken their tags out.
func (c *classifier) copyHeaders() {
	const idMask = 0xfff
	c.emit(
		asm.LoadMem(asm.R1, context, packetTypeField, asm.Word), asm.JEq.Imm(asm.R1, unix.PACKET_OUTGOING, toKernel),
		asm.StoreImm(asm.RFP, indexAt, 0, asm.Word),
	)
	c.find(c.notes, indexAt, toKernel)
	c.emit(asm.StoreMem(asm.RFP, noteAt, asm.R0, asm.DWord), asm.StoreImm(asm.R0, noteTaken, 0, asm.Word))

	untagged := toKernel
	if c.vlan == 0 {
		untagged = "onNetwork"
	}
	// A tag with number zero carries only a priority (IEEE 802.1Q section 9.6).
	c.emit(
		asm.LoadMem(asm.R1, context, hasTagField, asm.Word), asm.JEq.Imm(asm.R1, 0, untagged),
		asm.LoadMem(asm.R1, context, tagProtocolField, asm.Word), asm.JNE.Imm(asm.R1, int32(nl.Swap16(unix.ETH_P_8021Q)), toKernel),
		asm.LoadMem(asm.R1, context, tagField, asm.Word), asm.And.Imm(asm.R1, idMask), asm.JNE.Imm(asm.R1, int32(c.vlan), toKernel),
	)
	c.mark("onNetwork")
	c.emit(
		asm.LoadMem(asm.R4, context, lengthField, asm.Word), asm.JLT.Imm(asm.R4, nic.HeaderLen, toKernel),
		asm.JLE.Imm(asm.R4, headersLen, "measured"), asm.Mov.Imm(asm.R4, headersLen),
	)
	c.mark("measured")
	c.emit(
		asm.Mov.Reg(asm.R1, context), asm.Mov.Imm(asm.R2, 0), asm.Mov.Reg(asm.R3, asm.R0), asm.Add.Imm(asm.R3, noteHeaders),
		asm.FnSkbLoadBytes.Call(), asm.JNE.Imm(asm.R0, 0, toKernel),
	)
}

// takeFrame gives the frame to the socket, and has the dropper keep it from the host.
func (c *classifier) takeFrame() {
	c.emit(asm.LoadMem(asm.R1, asm.RFP, noteAt, asm.DWord), asm.StoreImm(asm.R1, noteTaken, 1, asm.Word))
	c.shareFrame()
}

// shareFrame gives all of the frame to the socket.
func (c *classifier) shareFrame() { c.emit(asm.Mov.Imm(asm.R0, math.MaxInt32), asm.Return()) }

// loadQueue leaves in R1 the number of the link's queue that gets the frame. On the tc hook
// that follows the device's receive queue where the driver has recorded one, and otherwise the flow's hash.
func (c *classifier) loadQueue() {
	if c.notes == nil {
		c.emit(asm.LoadMem(asm.R1, context, queueField, asm.Word))
		return
	}
	chosen := c.newLabel()
	c.emit(
		asm.LoadMem(asm.R1, context, queueMappingField, asm.Word), asm.Sub.Imm(asm.R1, 1), asm.JSGE.Imm(asm.R1, 0, chosen),
		asm.LoadMem(asm.R1, context, hashField, asm.Word),
	)
	c.mark(chosen)
	c.emit(asm.Mod.Imm32(asm.R1, int32(c.queues)))
}
