// Dns is a name server made with miekg/dns, or with --server a client of one.
// The server gives every name the same address, over UDP and TCP.
package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"github.com/miekg/dns"

	"github.com/duet/duet/test/programs/internal/load"
)

const resendAfter = time.Second

var (
	listen  = flag.String("listen", ":53", "the `address` to serve on")
	server  = flag.String("server", "", "the `address` to query")
	network = flag.String("network", "udp", "how to query: udp or tcp")
)

func main() {
	load.Main(func() error {
		if *server != "" {
			return load.Run(connect)
		}
		return serve()
	})
}

func answerTo(query *dns.Msg) *dns.Msg {
	answer := new(dns.Msg).SetReply(query)
	header := dns.RR_Header{Name: query.Question[0].Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: 60}
	answer.Answer = []dns.RR{&dns.A{Hdr: header, A: net.IP{198, 18, 0, 99}}}
	return answer
}

func serve() error {
	handler := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) { _ = w.WriteMsg(answerTo(query)) })
	var starting sync.WaitGroup
	starting.Add(2)
	udp := &dns.Server{Addr: *listen, Net: "udp", Handler: handler, NotifyStartedFunc: starting.Done}
	tcp := &dns.Server{Addr: *listen, Net: "tcp", Handler: handler, NotifyStartedFunc: starting.Done, MaxTCPQueries: -1}
	ended := make(chan error)
	go func() { ended <- udp.ListenAndServe() }()
	go func() { ended <- tcp.ListenAndServe() }()
	go func() {
		starting.Wait()
		load.Ready(udp.PacketConn.LocalAddr())
	}()
	return <-ended
}

// A client packs its query once, so that it costs less than the server. Its
// socket is connected, so it hears only answers from the address that it asked.
type client struct {
	*dns.Conn
	id                    uint16
	query, wanted, buffer []byte
}

func connect() (load.Client, error) {
	message := new(dns.Msg).SetQuestion("site.test.", dns.TypeA)
	query, err := message.Pack()
	if err != nil {
		return nil, err
	}
	wanted, err := answerTo(message).Pack()
	if err != nil {
		return nil, err
	}
	conn, err := dns.DialTimeout(*network, *server, load.Patience)
	return &client{Conn: conn, query: query, wanted: wanted, buffer: make([]byte, dns.MinMsgSize)}, err
}

func (c *client) Exchange() (err error) {
	c.id++
	binary.BigEndian.PutUint16(c.query, c.id)
	binary.BigEndian.PutUint16(c.wanted, c.id)
	for range load.Patience / resendAfter {
		if err = c.ask(); !errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
	}
	return err
}

func (c *client) ask() error {
	if err := c.SetReadDeadline(time.Now().Add(resendAfter)); err != nil {
		return err
	}
	if _, err := c.Write(c.query); err != nil {
		return err
	}
	for {
		n, err := c.Read(c.buffer)
		switch {
		case err != nil || bytes.Equal(c.buffer[:n], c.wanted):
			return err
		case binary.BigEndian.Uint16(c.buffer) == c.id: // Any other answers a query that was sent twice.
			return fmt.Errorf("a wrong answer: %x", c.buffer[:n])
		}
	}
}
