package nfs

import (
	"fmt"
	"strings"
)

const protocolTCP = 6

// The portmapper of RFC 1833 knows only this server. Nothing can register with it or call through it.
var (
	portmapProcedures = []procedure{0: {run: null}, 1: {run: refuse}, 2: {run: refuse}, 3: {run: (*call).getPort}, 4: {run: (*call).dumpPorts}}
	rpcbindProcedures = []procedure{0: {run: null}, 1: {run: refuse}, 2: {run: refuse}, 3: {run: (*call).getAddress}}
)

func refuse(c *call) { c.reply.bool(false) }

// served ignores the version, as RFC 1833 asks: the program itself then says which it has.
func served(program uint32) bool {
	return program == nfsProgram || program == mountProgram || program == portmapProgram
}

func (c *call) getPort() {
	program, _, protocol, _ := c.args.uint32(), c.args.uint32(), c.args.uint32(), c.args.uint32()
	var port uint16
	if served(program) && protocol == protocolTCP {
		port = c.server.port
	}
	c.reply.uint32(uint32(port))
}

func (c *call) dumpPorts() {
	for _, program := range []uint32{nfsProgram, mountProgram} {
		c.reply.bool(true)
		c.reply.uint32(program, version, protocolTCP, uint32(c.server.port))
	}
	c.reply.bool(false)
}

func (c *call) getAddress() {
	program, _, network, _, _ := c.args.uint32(), c.args.uint32(), c.args.string(), c.args.string(), c.args.string()
	var address string
	if port := c.server.port; served(program) && (network == "" || strings.HasPrefix(network, "tcp")) {
		address = fmt.Sprintf("%v.%d.%d", addrPort(c.connection.conn.LocalAddr()).Addr(), port>>8, port&0xff)
	}
	c.reply.string(address)
}
