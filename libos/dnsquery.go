package libos

import (
	"bytes"
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"time"
)

// nextServerDelay is how long a name server may be silent before the next one is asked as well.
const nextServerDelay = time.Second

// A dnsQuery is the UDP socket through which Go's resolver asks one question of
// several servers. It asks the next server when one is silent, unreachable or
// unable to answer, and goes on listening to all that it has asked.
//
// One goroutine uses it, and its context bounds Read in place of a deadline.
type dnsQuery struct {
	UDPConn // to the first server that could be dialled

	servers      *nameServers
	addrs        []netip.AddrPort
	network      string
	first, tried int // addrs[first] was tried first

	ctx     context.Context
	cancel  context.CancelFunc
	sockets []net.Conn
	replies chan dnsReply

	question []byte
	waiting  int // the servers that were asked and have not failed
}

// A dnsReply is a datagram from addrs[server], or the error of that server's socket.
type dnsReply struct {
	server  int
	message []byte
	err     error
}

func (s *nameServers) startQuery(ctx context.Context, network string, addrs []netip.AddrPort, first int) (net.Conn, error) {
	q := &dnsQuery{servers: s, addrs: addrs, network: network, first: first, replies: make(chan dnsReply)}
	q.ctx, q.cancel = context.WithCancel(ctx)
	c, err := q.dialNext()
	if err != nil {
		q.cancel()
		return nil, err
	}
	q.UDPConn = c.(UDPConn)
	return q, nil
}

func (q *dnsQuery) untried() int { return len(q.addrs) - q.tried }

// dialNext skips the servers that cannot be dialled. There must be an untried one.
func (q *dnsQuery) dialNext() (net.Conn, error) {
	for {
		server := (q.first + q.tried) % len(q.addrs)
		q.tried++
		c, err := q.servers.dial(q.ctx, q.network, q.addrs[server].String())
		if err == nil {
			q.sockets = append(q.sockets, c)
			go q.listen(c, server)
		}
		if err == nil || q.untried() == 0 {
			return c, err
		}
	}
}

// listen passes on what one server sends, until its socket fails.
func (q *dnsQuery) listen(c net.Conn, server int) {
	const maxReply = 4096 // more than the 1,232 bytes that Go's resolver offers to take
	for {
		buffer := make([]byte, maxReply)
		n, err := c.Read(buffer)
		select {
		case q.replies <- dnsReply{server, buffer[:n], err}:
		case <-q.ctx.Done():
			return
		}
		if err != nil {
			return
		}
	}
}

// Write asks the first server.
func (q *dnsQuery) Write(p []byte) (int, error) {
	q.question = bytes.Clone(p)
	_, err := q.UDPConn.Write(p)
	if err == nil {
		q.waiting++
	} else if !q.askNext() {
		return 0, err
	}
	return len(p), nil
}

// askNext reports whether it could send the question to another server.
func (q *dnsQuery) askNext() bool {
	for q.untried() > 0 {
		if c, err := q.dialNext(); err == nil {
			if _, err = c.Write(q.question); err == nil {
				q.waiting++
				return true
			}
		}
	}
	return false
}

// Read returns the first real answer. If there is none, it returns the last failure.
func (q *dnsQuery) Read(p []byte) (int, error) {
	failure := dnsReply{err: &net.OpError{Op: "read", Net: q.network, Source: q.LocalAddr(), Addr: q.RemoteAddr(), Err: os.ErrDeadlineExceeded}}
	failed := make([]bool, len(q.addrs))
	for next := q.nextServerDue(); q.waiting > 0; {
		select {
		case <-q.ctx.Done():
			if errors.Is(q.ctx.Err(), context.Canceled) {
				return 0, q.ctx.Err()
			}
			return copy(p, failure.message), failure.err
		case <-next:
		case reply := <-q.replies:
			switch {
			case failed[reply.server], reply.err == nil && !isReplyTo(q.question, reply.message):
				continue
			case reply.err == nil && !isServerFailure(reply.message):
				q.servers.preferred.Store(int32(reply.server))
				return copy(p, reply.message), nil
			}
			failure, failed[reply.server] = reply, true
			q.waiting--
		}
		q.askNext()
		next = q.nextServerDue()
	}
	return copy(p, failure.message), failure.err
}

// nextServerDue leaves each untried server its share of the resolver's time. With none left it never fires.
func (q *dnsQuery) nextServerDue() <-chan time.Time {
	if q.untried() == 0 {
		return nil
	}
	delay := nextServerDelay
	if end, bounded := q.ctx.Deadline(); bounded {
		delay = min(delay, time.Until(end)/time.Duration(q.untried()+1))
	}
	return time.After(delay)
}

// Close closes the socket of every server that was asked.
func (q *dnsQuery) Close() error {
	q.cancel()
	for _, c := range q.sockets {
		_ = c.Close()
	}
	return nil
}

// dnsHeaderLen and the offsets below are those of RFC 1035 section 4.1.1.
const dnsHeaderLen = 12

// isReplyTo compares the identifiers. The resolver checks the rest.
func isReplyTo(question, reply []byte) bool {
	return len(reply) >= dnsHeaderLen && bytes.HasPrefix(question, reply[:2])
}

// isServerFailure reports whether a reply says nothing about the name, so that another
// server should be asked. That is an error code, or a referral from a server that does not recurse.
func isServerFailure(reply []byte) bool {
	const noError, noSuchName = 0, 3
	const authoritativeOrTruncated, recursionAvailable, codeMask = 0x06, 0x80, 0x0f
	code, answers, additionals := reply[3]&codeMask, reply[6]|reply[7], reply[10]|reply[11]
	referral := reply[2]&authoritativeOrTruncated == 0 && reply[3]&recursionAvailable == 0 && answers == 0 && additionals == 0
	return code != noSuchName && (code != noError || referral)
}
