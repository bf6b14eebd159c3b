package xdp

import (
	"github.com/cilium/ebpf/asm"

	"github.com/duet/duet/nic/wire"
)

// takeEchoReply gives the stack an echo reply that has the token of [driver.Options], and goes on for any other packet.
// The cursor is at an IP header of headerLen bytes, which has its protocol at protocolAt.
func (c *classifier) takeEchoReply(protocolAt, headerLen int16, protocol wire.Protocol, reply wire.ICMPType) {
	if c.echoToken == 0 {
		return
	}
	const tokenAt = 4 // RFC 792; RFC 4443 section 4.2
	other := c.newLabel()
	c.need(int32(headerLen)+wire.ICMPLen, other)
	c.load(asm.R2, protocolAt, asm.Byte)
	c.load(asm.R3, headerLen, asm.Byte)
	c.emit(asm.JNE.Imm(asm.R2, int32(protocol), other), asm.JNE.Imm(asm.R3, int32(reply), other))
	c.load(asm.R2, headerLen+tokenAt, asm.Word)
	c.emit(asm.Xor.Imm32(asm.R2, int32(c.echoToken)), asm.JEq.Imm(asm.R2, 0, toStack))
	c.mark(other)
}
