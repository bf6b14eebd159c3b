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
	// answerLimit is how long a program has for each message that is due.
	answerLimit = 10 * time.Second
	maxRefusal  = 256
)

var errSilent = errors.New("it does not answer; see whether it is stopped")

// A Target is a stack's control socket.
type Target struct {
	// ID tells stacks apart that have the same name and process.
	ID string
	// Hint is as much of the stack's name as its socket's has.
	Hint string
	// PID is zero if the process is hidden in another namespace. The kernel vouches for it and for UID.
	PID, UID int
	path     string
}

func (t Target) dial() (*link, error) {
	c, _, err := t.connect()
	return &link{UnixConn: c, writeLimit: answerLimit}, err
}

// reply returns the next message, or the program's refusal as an error.
func (l *link) reply(limit int) (body []byte, last bool, err error) {
	k, body, err := l.receive(limit)
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, syscall.ECONNRESET):
		return nil, false, ErrGone
	case errors.Is(err, os.ErrDeadlineExceeded), errors.Is(err, net.ErrClosed):
		return nil, false, errSilent
	case err != nil:
		return nil, false, err
	case k == refusal:
		return nil, false, errors.New(printable(string(body), maxRefusal))
	}
	return body, k == end, nil
}

// promptReply is reply within answerLimit.
func (l *link) promptReply(limit int) (body []byte, last bool, err error) {
	_ = l.SetReadDeadline(time.Now().Add(answerLimit))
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
	_ = l.send(askReport, nil) // a program that has hung up may have said why
	body, _, err := l.promptReply(maxReport)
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
		body, last, err := l.promptReply(maxSockets)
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
		time.AfterFunc(answerLimit, func() { _ = l.Close() })
	})()
	for next := l.promptReply; ; next = l.reply {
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
