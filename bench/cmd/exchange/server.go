//go:build linux

package main

import (
	"io"
	"net"
	"net/netip"
	"sync"

	"github.com/panjf2000/gnet/v2"

	"github.com/duet/duet/libos/gnetrun"
)

// firstRead bounds the buffer on which an idle connection waits, so that 10,000 of them need not have a message's each.
const firstRead = 16 << 10

var messages = sync.Pool{New: func() any { return new(make([]byte, *size)) }}

func serve(calls sockets) error {
	if *network == "udp" {
		c, err := calls.listenPacket("udp", *listen)
		if err != nil {
			return err
		}
		return echoDatagrams(c.(datagramConn))
	}
	ln, err := calls.listen("tcp", *listen)
	for err == nil {
		var c net.Conn
		if c, err = ln.Accept(); err == nil {
			go echoMessages(c)
		}
	}
	return err
}

// A datagramConn is a UDP socket of package net or of libos.
type datagramConn interface {
	ReadFromUDPAddrPort([]byte) (int, netip.AddrPort, error)
	WriteToUDPAddrPort([]byte, netip.AddrPort) (int, error)
}

func echoDatagrams(c datagramConn) error {
	for buffer := make([]byte, *size); ; {
		n, from, err := c.ReadFromUDPAddrPort(buffer)
		if err == nil {
			_, err = c.WriteToUDPAddrPort(buffer[:n], from)
		}
		if err != nil {
			return err
		}
	}
}

// echoMessages answers each message once it has all of it. The client reports what goes wrong.
func echoMessages(c net.Conn) {
	defer c.Close()
	first := make([]byte, min(*size, firstRead))
	for {
		_, err := io.ReadFull(c, first)
		if err == nil && len(first) == *size {
			_, err = c.Write(first)
		} else if err == nil {
			err = echoRest(c, first)
		}
		if err != nil {
			return
		}
	}
}

func echoRest(c net.Conn, first []byte) error {
	message := messages.Get().(*[]byte)
	defer messages.Put(message)
	_, err := io.ReadFull(c, (*message)[copy(*message, first):])
	if err == nil {
		_, err = c.Write(*message)
	}
	return err
}

type echoHandler struct{ gnet.BuiltinEventEngine }

func (echoHandler) OnTraffic(c gnet.Conn) gnet.Action {
	for c.InboundBuffered() >= *size {
		message, err := c.Next(*size)
		if err == nil {
			_, err = c.Write(message)
		}
		if err != nil {
			return gnet.Close
		}
	}
	return gnet.None
}

func serveByHandler() error { return gnetrun.Run(new(echoHandler), *network+"://"+*listen) }
