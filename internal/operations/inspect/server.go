package inspect

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"net"
	"os"
	"sync"
	"time"

	"github.com/duet/duet/internal/operations/capture"
	"github.com/duet/duet/internal/system/rundir"
)

const (
	// maxCallers are served at once, of which maxCaptures may capture. Others wait in the backlog.
	maxCallers, maxCaptures = 16, 4
	// requestLimit is how long a caller has to say what it wants.
	requestLimit = 5 * time.Second
	// replyLimit is how long it has to take each message, and closeLimit how long once the stack has shut down.
	replyLimit, closeLimit = time.Minute, time.Second
	// acceptRetry is the pause after running out of descriptors or memory.
	acceptRetry = 100 * time.Millisecond
	// capturePause lets a trickle of frames gather, so that loops seldom have a reader to wake.
	capturePause = 2 * time.Millisecond
)

// A Subject is a stack. Any goroutine may call it.
type Subject interface {
	Report() Report
	// Sockets yields a few hundred at a time, each list valid until the next.
	Sockets() (iter.Seq[[]Socket], error)
	// Tap gives the stack's frames to r until stop is called.
	Tap(r *capture.Recorder) (stop func(), err error)
}

// A Server is a stack's control socket. While nobody calls, it is one parked goroutine.
type Server struct {
	subject  Subject
	listener *net.UnixListener
	path     string
	uid      int
	callers  chan struct{}
	captures chan struct{}
	closing  context.Context
	close    context.CancelFunc
	running  sync.WaitGroup
}

// Serve opens a socket in dir, or in the usual folders if dir is empty, and removes the stale ones beside it.
func Serve(dir, name string, subject Subject) (*Server, error) {
	s := &Server{subject: subject, uid: os.Geteuid(), callers: make(chan struct{}, maxCallers), captures: make(chan struct{}, maxCaptures)}
	err := rundir.Place(dir, func(folder string) (err error) {
		sweep(folder)
		s.listener, s.path, err = listen(folder, name)
		return err
	})
	if err != nil {
		return nil, err
	}
	s.closing, s.close = context.WithCancel(context.Background())
	s.running.Go(s.accept)
	return s, nil
}

// Close removes the socket, and gives captures a moment to deliver their last frames. It may be called again.
func (s *Server) Close() {
	s.close()
	_ = os.Remove(s.path)
	_ = s.listener.Close()
	s.running.Wait()
}

func (s *Server) accept() {
	for s.closing.Err() == nil {
		s.callers <- struct{}{}
		c, err := s.listener.AcceptUnix()
		if err != nil {
			if <-s.callers; !errors.Is(err, net.ErrClosed) {
				time.Sleep(acceptRetry)
			}
			continue
		}
		s.running.Go(func() {
			defer func() { <-s.callers }()
			defer c.Close()
			defer context.AfterFunc(s.closing, func() {
				_ = c.CloseRead()
				time.AfterFunc(closeLimit, func() { _ = c.Close() })
			})()
			l := &link{UnixConn: c, writeLimit: replyLimit}
			if err := s.answer(l); err != nil {
				l.writeLimit = closeLimit
				_ = l.send(refusal, []byte(err.Error()))
			}
		})
	}
}

// admits takes the user that made the socket, and the one that the program may since have become.
func (s *Server) admits(uid int) bool { return uid == 0 || uid == s.uid || uid == os.Geteuid() }

func (s *Server) answer(l *link) error {
	if p, err := peerOf(l.UnixConn); err != nil || !s.admits(p.uid) {
		return errors.New("permission denied; run as the program's user or as root")
	}
	_ = l.SetReadDeadline(time.Now().Add(requestLimit))
	request, body, err := l.receive(maxRequest)
	if err != nil {
		return err
	}
	switch request {
	case askReport:
		return sendJSON(l, end, s.subject.Report())
	case askSockets:
		return s.sendSockets(l)
	case askCapture:
		return s.sendFrames(l, body)
	}
	return errors.New("it does not know this request; build it with the same release as the duet command")
}

func (s *Server) sendSockets(l *link) error {
	lists, err := s.subject.Sockets()
	if err != nil {
		return err
	}
	for list := range lists {
		if err := sendJSON(l, part, list); err != nil {
			return err
		}
	}
	return l.send(end, nil)
}

func (s *Server) sendFrames(l *link, request []byte) error {
	var options capture.Options
	if err := json.Unmarshal(request, &options); err != nil {
		return fmt.Errorf("the request is malformed: %w", err)
	}
	select {
	case s.captures <- struct{}{}:
	default:
		return fmt.Errorf("it has %d captures running; end one", maxCaptures)
	}
	recorder := capture.NewRecorder(options)
	defer recorder.Close()
	err := s.record(l, recorder)
	if <-s.captures; err != nil {
		return err
	}
	if last, _ := recorder.Take(); len(last) > 0 {
		if err := l.send(part, last); err != nil {
			return err
		}
	}
	return sendJSON(l, end, recorder.Dropped())
}

// record sends frames until there are enough, the caller stops writing or the server closes.
func (s *Server) record(l *link, recorder *capture.Recorder) error {
	stop, err := s.subject.Tap(recorder)
	if err != nil {
		return err
	}
	defer stop()
	stopped := make(chan struct{})
	_ = l.SetReadDeadline(time.Time{})
	go func() {
		defer close(stopped)
		_, _ = l.Read(make([]byte, 1))
	}()
	for batch, complete := []byte(nil), false; ; batch, complete = recorder.Take() {
		if err := l.send(part, batch); err != nil || complete {
			return err
		}
		if len(batch) < capture.MaxBatch/8 {
			time.Sleep(capturePause)
		}
		select {
		case <-recorder.Ready():
		case <-stopped:
			return nil
		}
	}
}
