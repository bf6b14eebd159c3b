package main

import (
	"context"
	"log"
	"net"
	"sync"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/qlog"
	"github.com/quic-go/quic-go/qlogwriter"
	"golang.org/x/net/ipv4"
)

const ethernetMTU = 1500

var (
	noteBatch    = sync.OnceFunc(func() { log.Print("read a batch") })
	noteSegments = sync.OnceFunc(func() { log.Print("sent segments") })
)

// A tracedSocket makes the calls that quic-go would make on the bare socket.
type tracedSocket struct {
	*net.UDPConn
	batches *ipv4.PacketConn
}

func newTracedSocket(socket *net.UDPConn) tracedSocket {
	return tracedSocket{socket, ipv4.NewPacketConn(socket)}
}

func (s tracedSocket) ReadBatch(messages []ipv4.Message, flags int) (int, error) {
	n, err := s.batches.ReadBatch(messages, flags)
	if n > 1 {
		noteBatch()
	}
	return n, err
}

func (s tracedSocket) WriteMsgUDP(b, oob []byte, to *net.UDPAddr) (n, oobn int, err error) {
	n, oobn, err = s.UDPConn.WriteMsgUDP(b, oob, to)
	if n > ethernetMTU {
		noteSegments()
	}
	return n, oobn, err
}

// An ecnTrace logs the states of ECN validation (RFC 9000 section 13.4.2). A path
// is "capable" once this end has marked packets, and the other has read the marks.
type ecnTrace struct{}

func traceECN(context.Context, bool, quic.ConnectionID) qlogwriter.Trace { return ecnTrace{} }

func (t ecnTrace) AddProducer() qlogwriter.Recorder { return t }
func (ecnTrace) SupportsSchemas(string) bool        { return true }
func (ecnTrace) Close() error                       { return nil }

func (ecnTrace) RecordEvent(event qlogwriter.Event) {
	if update, ok := event.(qlog.ECNStateUpdated); ok {
		log.Println("ECN is", update.State, update.Trigger)
	}
}
