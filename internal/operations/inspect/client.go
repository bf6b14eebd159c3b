package inspect

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/duet/duet/internal/operations/capture"
)

const (
	// answerTimeout is how long a program has for each message that is due.
	answerTimeout = 10 * time.Second
	maxRefusal    = 256
)

var errNoAnswer = errors.New("it does not answer; see whether it is stopped")

// A Target is a stack's control socket.
type Target struct {
	// ID tells stacks apart that have the same name and process.
	ID string
	// Hint is the short form of the stack's name that is in its socket's file name.
	Hint string
	// PID is zero if the process is in another pid namespace. PID and UID come from the kernel, so a program cannot
	// forge them.
	PID, UID int
	path     string
}

func (t Target) dial() (*messageConn, error) {
	c, _, err := t.connect()
	return &messageConn{UnixConn: c, writeTimeout: answerTimeout}, err
}

// reply returns the next message, or the program's refusal as an error.
func (l *messageConn) reply(limit int) (body []byte, last bool, err error) {
	k, body, err := l.receive(limit)
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, syscall.ECONNRESET):
		return nil, false, ErrGone
	case errors.Is(err, os.ErrDeadlineExceeded), errors.Is(err, net.ErrClosed):
		return nil, false, errNoAnswer
	case err != nil:
		return nil, false, err
	case k == refusal:
		return nil, false, errors.New(printable(string(body), maxRefusal))
	}
	return body, k == end, nil
}

// timedReply is reply within answerTimeout.
func (l *messageConn) timedReply(limit int) (body []byte, last bool, err error) {
	_ = l.SetReadDeadline(time.Now().Add(answerTimeout))
	defer func() { _ = l.SetReadDeadline(time.Time{}) }()
	return l.reply(limit)
}

func decode[T Report | []Socket | uint64](body []byte) (value T, err error) {
	if json.Unmarshal(body, &value) != nil {
		return value, errors.New("its answer is malformed; build it with the same release as the duet command")
	}
	return value, nil
}

// Report asks the stack to describe itself.
func (t Target) Report(ctx context.Context) (Report, error) {
	l, err := t.dial()
	if err != nil {
		return Report{}, err
	}
	defer l.Close()
	defer context.AfterFunc(ctx, func() { _ = l.Close() })()
	_ = l.send(askReport, nil) // If the program has hung up, its reason can still be read.
	body, _, err := l.timedReply(maxReport)
	if err != nil {
		return Report{}, err
	}
	report, err := decode[Report](body)
	report.sanitize()
	return report, err
}

// Sockets gives take the stack's sockets, a list at a time.
func (t Target) Sockets(take func([]Socket) error) error {
	l, err := t.dial()
	if err != nil {
		return err
	}
	defer l.Close()
	_ = l.send(askSockets, nil)
	for {
		body, last, err := l.timedReply(maxSockets)
		if err != nil || last {
			return err
		}
		list, err := decode[[]Socket](body)
		if err != nil {
			return err
		}
		for i := range list {
			list[i].sanitize()
		}
		if err := take(list); err != nil {
			return err
		}
	}
}

// Capture gives take the stack's frames, in batches for [capture.Packets]. The
// first is empty, and says that recording has begun. When ctx ends it takes
// what is still on its way, and returns the count of frames that were dropped.
func (t Target) Capture(ctx context.Context, options capture.Options, take func(batch []byte) error) (dropped uint64, err error) {
	l, err := t.dial()
	if err != nil {
		return 0, err
	}
	defer l.Close()
	_ = sendJSON(l, askCapture, options)
	defer context.AfterFunc(ctx, func() {
		_ = l.CloseWrite()
		time.AfterFunc(answerTimeout, func() { _ = l.Close() })
	})()
	for next := l.timedReply; ; next = l.reply {
		body, last, err := next(capture.MaxBatch)
		switch {
		case err != nil:
			return 0, err
		case last:
			return decode[uint64](body)
		}
		if err := take(body); err != nil {
			return 0, err
		}
	}
}
