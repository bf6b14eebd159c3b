// Natsload sends requests through NATS, and answers them on other connections.
// It speaks the protocol itself, so that it costs less than the server.
package main

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"time"

	"github.com/duet/duet/test/programs/internal/load"
)

const resendAfter = 250 * time.Millisecond

var (
	server    = flag.String("server", "", "the `address` to send requests to")
	responder = flag.String("responder", "", "the `address` to answer them at, if that is another server of the cluster")
)

func main() { load.Main(func() error { return load.Run(connect) }) }

// A subscriber is a connection with one subscription.
type subscriber struct {
	net.Conn
	in        *bufio.Reader
	body, out []byte
}

// subscribe returns once the server has the subscription.
func subscribe(address, subject string) (*subscriber, error) {
	conn, err := net.DialTimeout("tcp", address, load.Patience)
	if err != nil {
		return nil, err
	}
	s := &subscriber{Conn: conn, in: bufio.NewReader(conn)}
	_, err = fmt.Fprintf(conn, "CONNECT {\"verbose\":false}\r\nSUB %s 1\r\nPING\r\n", subject)
	for line := ""; err == nil && line != "PONG\r\n"; {
		line, err = s.in.ReadString('\n')
	}
	return s, err
}

// next returns a message's body, which is valid until the next call.
func (s *subscriber) next() ([]byte, error) {
	for {
		line, err := s.in.ReadSlice('\n')
		switch {
		case err != nil:
		case bytes.HasPrefix(line, []byte("MSG ")):
			return s.readBody(line)
		case bytes.HasPrefix(line, []byte("PING")):
			_, err = io.WriteString(s, "PONG\r\n")
		case bytes.HasPrefix(line, []byte("-ERR")):
			err = errors.New(string(line))
		}
		if err != nil {
			return nil, err
		}
	}
}

func (s *subscriber) readBody(header []byte) ([]byte, error) {
	size, err := strconv.ParseUint(string(bytes.TrimSpace(header[bytes.LastIndexByte(header, ' '):])), 10, 24)
	if err != nil {
		return nil, err
	}
	s.body = append(s.body[:0], make([]byte, size+2)...)
	_, err = io.ReadFull(s.in, s.body)
	return s.body[:size], err
}

// publish takes a subject, which may be followed by a space and the subject for replies.
func (s *subscriber) publish(subjects string, body []byte) error {
	s.out = fmt.Appendf(s.out[:0], "PUB %s %d\r\n%s\r\n", subjects, len(body), body)
	_, err := s.Write(s.out)
	return err
}

type client struct {
	asking, answering *subscriber
	subjects          string
	payload           load.Payload
}

func connect() (load.Client, error) {
	subject, inbox := rand.Text(), rand.Text()
	asking, err := subscribe(*server, inbox)
	if err != nil {
		return nil, err
	}
	answering, err := subscribe(cmp.Or(*responder, *server), subject)
	if err != nil {
		return nil, err
	}
	go func() {
		for body, err := answering.next(); err == nil; body, err = answering.next() {
			_ = answering.publish(inbox, body) // The asking end notices a failure.
		}
	}()
	c := &client{asking, answering, subject + " " + inbox, load.NewPayload()}
	return c, c.awaitRoute()
}

// awaitRoute repeats an empty request, because a cluster drops messages until it has spread the subscriptions.
func (c *client) awaitRoute() (err error) {
	for range load.Patience / resendAfter {
		if err = errors.Join(c.asking.SetReadDeadline(time.Now().Add(resendAfter)), c.asking.publish(c.subjects, nil)); err == nil {
			_, err = c.asking.next()
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
	}
	return err
}

func (c *client) Exchange() error {
	err := errors.Join(c.asking.SetReadDeadline(time.Now().Add(load.Patience)), c.asking.publish(c.subjects, c.payload))
	var answer []byte
	for err == nil && len(answer) == 0 { // An empty one is left from awaitRoute.
		answer, err = c.asking.next()
	}
	if err != nil {
		return err
	}
	return c.payload.Check(answer)
}

func (c *client) Close() error { return errors.Join(c.asking.Close(), c.answering.Close()) }
