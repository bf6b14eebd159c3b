package tcp

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/duet/duet/internal/system/notify"
	"github.com/duet/duet/nvme/internal/block"
	"github.com/duet/duet/nvme/internal/spec"
)

const (
	readSize = 128 << 10
	// terminationLimit is how long a termination request, ours or the target's, may take on a broken connection.
	terminationLimit = 250 * time.Millisecond
)

// A connection runs a stream on a net.Conn. Its goroutines block on buffers of
// their own and touch commands' data only under mu. So whoever holds mu can
// take the commands back at once, however stuck the network is.
type connection struct {
	association *association
	conn        net.Conn
	// wake has the writer look for output.
	wake    chan struct{}
	writing sync.Mutex

	// mu is shared with the connection's queue, and guards what follows.
	mu *sync.Mutex
	// stream is nil once the connection has let go of its requests.
	stream *stream
	// heard is when the target last sent anything.
	heard time.Time
}

// dial opens a connection that lasts as long as the association.
func (a *association) dial(mu *sync.Mutex, slots, inCapsule int) (*connection, error) {
	watchdog := time.AfterFunc(a.silenceLimit, a.failSilent)
	defer watchdog.Stop()
	conn, err := a.dialer(a.life, "tcp", a.address)
	if err != nil {
		return nil, a.fail(err)
	}
	a.workers.Go(func() {
		<-a.life.Done()
		_ = conn.Close()
	})
	f, err := initialize(conn, a.digests)
	if err != nil {
		return nil, a.fail(err)
	}
	c := &connection{association: a, conn: conn, wake: make(chan struct{}, 1), mu: mu, stream: newStream(f, slots, inCapsule)}
	a.workers.Go(func() { _ = a.fail(c.read()) })
	a.workers.Go(c.write)
	return c, nil
}

// initialize exchanges ICReq and ICResp.
func initialize(conn io.ReadWriter, digests uint8) (format, error) {
	if _, err := conn.Write(initRequest(digests)); err != nil {
		return format{}, err
	}
	var b [initLen]byte
	const cure = "check that the port is an NVMe/TCP target's, without TLS"
	if _, err := io.ReadFull(conn, b[:headerLen]); err != nil {
		return format{}, fmt.Errorf("no greeting: %w; %s", err, cure)
	}
	if pduType(b[atType]) == pduTargetTerm {
		return format{}, terminated(b[:])
	}
	if pduType(b[atType]) != pduICResp || b[atHeaderLen] != initLen || le.Uint32(b[atLength:]) != initLen {
		return format{}, fmt.Errorf("the greeting starts with %q; %s", b[:commonLen], cure)
	}
	if _, err := io.ReadFull(conn, b[headerLen:]); err != nil {
		return format{}, fmt.Errorf("half a greeting: %w; %s", err, cure)
	}
	f, err := parseInitResponse(&b, digests)
	if v, ok := errors.AsType[*violation](err); ok {
		_, _ = conn.Write(v.termination(b[:]))
	}
	return f, err
}

// start queues r. The caller holds mu, and calls flush after the batch.
func (c *connection) start(r *request) {
	if c.stream != nil {
		c.stream.start(r)
	}
}

// flush wakes the writer if there is output. The caller holds mu.
func (c *connection) flush() {
	if c.stream != nil && c.stream.hasOutput() {
		notify.Send(c.wake)
	}
}

func (c *connection) write() {
	var out []byte // grows to writeSize and one transfer
	for {
		out = out[:0]
		c.mu.Lock()
		if c.stream != nil {
			out = c.stream.output(out)
			c.flush()
		}
		c.mu.Unlock()
		if len(out) > 0 && c.send(out) != nil {
			// The reader ends the association: the target may have said why it hung up.
			_ = c.conn.SetReadDeadline(time.Now().Add(terminationLimit))
			return
		}
		select {
		case <-c.wake:
		case <-c.association.life.Done():
			return
		}
	}
}

func (c *connection) send(b []byte) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	_, err := c.conn.Write(b)
	return err
}

func (c *connection) read() error {
	in := make([]byte, readSize)
	for {
		n, err := c.conn.Read(in)
		if termination, err := c.input(in[:n]); err != nil {
			if termination != nil {
				_ = c.conn.SetWriteDeadline(time.Now().Add(terminationLimit))
				_ = c.send(termination)
			}
			return err
		}
		if err != nil {
			// Not wrapped: a caller of ReadAt must never take this for the end of the device.
			return errors.New("the connection was lost: " + err.Error())
		}
	}
}

// input feeds the stream. With an error it may return a termination request to send.
func (c *connection) input(b []byte) (termination []byte, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.stream
	if s == nil {
		return nil, nil
	}
	c.heard = time.Now()
	if err = s.input(b); err == nil {
		c.flush()
		return nil, nil
	}
	c.stream = nil
	if v, ok := errors.AsType[*violation](err); ok {
		termination = v.termination(s.quote())
	}
	return termination, err
}

// run sends requests and waits for all their answers. If they take longer than
// limit, the association fails. It allocates, so it is not for I/O.
func (c *connection) run(limit time.Duration, requests ...*request) error {
	a := c.association
	watchdog := time.AfterFunc(limit, a.failSilent)
	defer watchdog.Stop()
	left, answered := len(requests), make(chan struct{})
	c.mu.Lock()
	for _, r := range requests {
		r.done = func() {
			if left--; left == 0 {
				close(answered)
			}
		}
		c.start(r)
	}
	c.flush()
	c.mu.Unlock()
	select {
	case <-answered:
	case <-a.life.Done():
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if left > 0 {
		c.stream = nil
		return context.Cause(a.life)
	}
	return nil
}

// call runs one command that sends no data. A failure's status is a [block.Status].
func (c *connection) call(entry spec.Command, receive []byte) (result uint64, err error) {
	r := &request{entry: entry, receive: receive}
	if err := c.run(c.association.silenceLimit, r); err != nil {
		return 0, err
	}
	return r.answer.Result, r.answer.Status.Err()
}

// fetch runs a command that returns size bytes.
func (c *connection) fetch(entry spec.Command, size int) ([]byte, error) {
	data := make([]byte, size)
	_, err := c.call(entry, data)
	return data, err
}

var errSilent = fmt.Errorf("the target did not answer: %w", block.StatusTimeout)
