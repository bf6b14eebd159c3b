package cow

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/duet/duet/internal/operations/devicelabel"
	"github.com/duet/duet/internal/system/kernelsocket"
	"github.com/duet/duet/internal/system/peercred"
)

const (
	maxSnapshots = 16
	// farewellTimeout is how long a client has to take the reason why its snapshot ended.
	farewellTimeout = time.Second
	// acceptRetry is the pause after running out of descriptors or memory.
	acceptRetry = 100 * time.Millisecond
)

var (
	errDenied  = errors.New("permission denied; run as the program's user or as root")
	errTooMany = fmt.Errorf("%d snapshots are in use already; try again when one has ended", maxSnapshots)
	errClosed  = errors.New("the program has closed the volume; try again")
)

// A Server offers snapshots to the processes of the same user, and to root. A nil Server does nothing.
type Server struct {
	tracker *Tracker
	label   devicelabel.Label
	sync    func() error
	uid     int

	listener *net.UnixListener
	room     *semaphore.Weighted
	life     context.Context
	end      context.CancelCauseFunc
	running  sync.WaitGroup
}

// Serve starts a Server, which calls sync before each snapshot. It returns nil
// if the device has no label, or the system has no abstract sockets.
func Serve(t *Tracker, label devicelabel.Label, sync func() error) (*Server, error) {
	if label.Name == "" || runtime.GOOS != "linux" {
		return nil, nil
	}
	listener, err := new(net.ListenConfig).Listen(kernelsocket.Background(), "unix", SocketPrefix(label.Name)+rand.Text())
	if err != nil {
		return nil, err
	}
	s := &Server{tracker: t, label: label, sync: sync, uid: os.Geteuid(), listener: listener.(*net.UnixListener), room: semaphore.NewWeighted(maxSnapshots)}
	s.life, s.end = context.WithCancelCause(context.Background())
	s.running.Go(s.accept)
	return s, nil
}

// Close ends all snapshots, and returns when none uses the device any more.
func (s *Server) Close() {
	if s != nil {
		s.end(errClosed)
		_ = s.listener.Close()
		s.running.Wait()
	}
}

func (s *Server) accept() {
	for s.life.Err() == nil {
		conn, err := s.listener.AcceptUnix()
		if err != nil {
			select {
			case <-s.life.Done():
			case <-time.After(acceptRetry):
			}
			continue
		}
		if err := s.admit(conn); err != nil {
			_ = send(conn, failure(err)) // a new socket has room for it
			_ = conn.Close()
			continue
		}
		s.running.Go(func() {
			defer s.room.Release(1)
			s.serve(conn)
		})
	}
}

func (s *Server) admit(conn *net.UnixConn) error {
	if p, err := peercred.Of(conn); err != nil || p.UID != 0 && p.UID != s.uid && p.UID != os.Geteuid() {
		return errDenied
	}
	if !s.room.TryAcquire(1) {
		return errTooMany
	}
	return nil
}

func (s *Server) serve(conn net.Conn) {
	defer conn.Close()
	snapshot := newSession(s.life, s.tracker)
	defer snapshot.end(nil)
	defer s.tracker.stop(snapshot)
	context.AfterFunc(snapshot.life, func() { _ = conn.SetReadDeadline(time.Now()) })
	// A client that was too slow still learns why, whenever it reads again. Only Close does not wait for that.
	defer context.AfterFunc(s.life, func() { _ = conn.SetWriteDeadline(time.Now().Add(farewellTimeout)) })()

	requests := bufio.NewReader(conn)
	greeting, err := s.begin(snapshot, requests)
	if err != nil {
		_ = send(conn, failure(err))
		return
	}
	var sender sync.WaitGroup
	defer sender.Wait()
	sender.Go(func() {
		err := send(conn, greeting)
		if err == nil {
			err = snapshot.sendQueued(conn)
		}
		snapshot.end(err)
	})
	snapshot.end(snapshot.serveRequests(requests))
	s.tracker.stop(snapshot)
	snapshot.dropQueued()
}

// begin takes the snapshot that a client asks for.
func (s *Server) begin(snapshot *session, requests *bufio.Reader) (greeting message, err error) {
	switch m, err := receive(requests, nil); {
	case err != nil:
		return greeting, err
	case m.Kind != kindTake || m.ID != version:
		return greeting, errors.New("the program was built with another version of Duet; use the duet command of that version")
	}
	described := snapshot.Greeting
	described.Device = s.label.Describe()
	greeting.payload, err = json.Marshal(described)
	if err != nil {
		return greeting, err
	}
	// A volume that has stopped writing is worth saving too, and no sync can add to it.
	if errors.Is(s.sync(), fs.ErrClosed) {
		return greeting, errClosed
	}
	s.tracker.start(snapshot)
	greeting.Kind = kindGreeting
	return greeting, nil
}
