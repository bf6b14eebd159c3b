package inspect

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"net"
	"os"
	"sync"
	"time"

	"github.com/duet/duet/internal/operations/capture"
	"github.com/duet/duet/internal/system/peercred"
	"github.com/duet/duet/internal/system/rundir"
)

const (
	// maxCallers are served at once, of which maxCaptures may capture. Others wait in the backlog.
	maxCallers, maxCaptures = 16, 4
	// requestTimeout is how long a caller has to say what it wants.
	requestTimeout = 5 * time.Second
	// replyTimeout is how long it has to take each message, and closeTimeout how long once the stack has shut down.
	replyTimeout, closeTimeout = time.Minute, time.Second
	// acceptRetry is the pause after running out of descriptors or memory.
	acceptRetry = 100 * time.Millisecond
	// checkInterval is how often the server checks that its socket's file is still there.
	checkInterval = 2 * time.Second
	// restoreDelay lets netd put a shared folder back first, with its own owner and mode.
	restoreDelay = 500 * time.Millisecond
	// capturePause lets a few frames collect in the recorder, so that the loops seldom have to wake its reader.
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

// A Server is a stack's control socket. If the socket's file is removed, the server makes it again.
type Server struct {
	dir, name string
	subject   Subject
	uid       int
	callers   chan struct{}
	captures  chan struct{}
	closing   context.Context
	close     context.CancelFunc
	running   sync.WaitGroup

	mu       sync.Mutex // Once Serve has returned, only watch changes the fields below.
	listener *net.UnixListener
	path     string
}

// Serve opens a socket in dir, or in the usual folders if dir is empty, and removes the stale ones beside it.
func Serve(dir, name string, subject Subject) (*Server, error) {
	s := &Server{dir: dir, name: name, subject: subject, uid: os.Geteuid(), callers: make(chan struct{}, maxCallers), captures: make(chan struct{}, maxCaptures)}
	s.closing, s.close = context.WithCancel(context.Background())
	if err := rundir.Place(dir, s.listenIn); err != nil {
		s.close()
		return nil, err
	}
	s.running.Go(s.watch)
	return s, nil
}

// listenIn makes a socket in a folder, and serves that in place of the last.
func (s *Server) listenIn(folder string) error {
	removeStale(folder)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closing.Err() != nil {
		return nil
	}
	listener, path, err := listen(folder, s.name)
	if err != nil {
		return err
	}
	if s.listener != nil {
		_ = s.listener.Close()
	}
	s.listener, s.path = listener, path
	s.running.Go(func() { s.accept(listener) })
	return nil
}

// watch makes the socket again after its file has been removed. It polls, because a user has only
// 128 inotify instances by default, and may run more programs than that.
func (s *Server) watch() {
	for s.sleep(checkInterval) {
		// A program that has given up root may be unable to see its file, which is no reason to make another.
		if _, err := os.Lstat(s.path); errors.Is(err, fs.ErrNotExist) && s.sleep(restoreDelay) {
			_ = rundir.Place(s.dir, s.listenIn) // If that fails, it is tried again after the next check.
		}
	}
}

// sleep reports false if the server closes first.
func (s *Server) sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-s.closing.Done():
		return false
	}
}

// Close removes the socket, and gives captures a moment to deliver their last frames. It may be called again.
func (s *Server) Close() {
	s.close()
	s.mu.Lock()
	_ = os.Remove(s.path)
	_ = s.listener.Close()
	s.mu.Unlock()
	s.running.Wait()
}

func (s *Server) accept(listener *net.UnixListener) {
	for {
		s.callers <- struct{}{}
		c, err := listener.AcceptUnix()
		if err != nil {
			<-s.callers
			if errors.Is(err, net.ErrClosed) {
				return
			}
			time.Sleep(acceptRetry)
			continue
		}
		s.running.Go(func() {
			defer func() { <-s.callers }()
			defer c.Close()
			defer context.AfterFunc(s.closing, func() {
				_ = c.CloseRead()
				time.AfterFunc(closeTimeout, func() { _ = c.Close() })
			})()
			l := &messageConn{UnixConn: c, writeTimeout: replyTimeout}
			if err := s.answer(l); err != nil {
				l.writeTimeout = closeTimeout
				_ = l.send(refusal, []byte(err.Error()))
			}
		})
	}
}

// admits accepts root, the user that made the socket, and the user that the program may have become since.
func (s *Server) admits(uid int) bool { return uid == 0 || uid == s.uid || uid == os.Geteuid() }

func (s *Server) answer(l *messageConn) error {
	if p, err := peercred.Of(l.UnixConn); err != nil || !s.admits(p.UID) {
		return errors.New("permission denied; run as the program's user or as root")
	}
	_ = l.SetReadDeadline(time.Now().Add(requestTimeout))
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

func (s *Server) sendSockets(l *messageConn) error {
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

func (s *Server) sendFrames(l *messageConn, request []byte) error {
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
	<-s.captures
	if err != nil {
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
func (s *Server) record(l *messageConn, recorder *capture.Recorder) error {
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
