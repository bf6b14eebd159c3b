package vif

import (
	"fmt"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/vif/internal/control"
)

var errKeeperGone = fmt.Errorf("netd has stopped (%w); start `duet netd` again", syscall.ENETDOWN)

// A session is one connection to one keeper.
type session struct {
	conn     *control.Client
	answers  chan answer // closed when the connection ends
	orders   chan<- order
	follower *follower
	steering atomic.Pointer[control.Steering]
	ended    atomic.Bool
	done     chan struct{}
	finishes bool // the keeper finishes the streams of an application that dies
}

// An order is answered to the keeper that gave it: a later one would take the outcome for that of its own.
type order struct {
	mode control.Mode
	from *session
}

type answer struct {
	control.Reply
	descriptors []int
}

func newSession(conn *control.Client, orders chan<- order, f *follower) *session {
	s := &session{conn: conn, orders: orders, follower: f, answers: make(chan answer, 1), done: make(chan struct{})}
	go s.read()
	return s
}

// read is always waiting, so that the keeper's death is seen at once.
func (s *session) read() {
	defer close(s.done)
	defer close(s.answers)
	defer s.ended.Store(true)
	for {
		reply, descriptors, err := s.conn.Receive()
		if err != nil {
			return
		}
		if reply.Network != nil {
			s.steering.Store(reply.Steering)
			if s.follower.learn(*reply.Network); reply.Welcome == nil {
				continue
			}
		}
		if reply.Order != "" {
			select {
			case s.orders <- order{reply.Order, s}:
			default: // netd gives one at a time
			}
			continue
		}
		select {
		case s.answers <- answer{reply, descriptors}:
		default: // to a question that nobody asked
			unixmsg.CloseAll(descriptors)
			return
		}
	}
}

// call serves one goroutine at a time. It waits for as long as the keeper
// lives: to hang up on one that is only slow would free the application's ports.
func (s *session) call(request control.Request, descriptors ...int) (control.Reply, []int, error) {
	if s == nil {
		return control.Reply{}, nil, errKeeperGone
	}
	request.Version = control.Version
	_ = s.conn.Send(request, descriptors...) // a keeper that has hung up may have said why
	var patience <-chan time.Time
	if request.Op == control.OpAttach {
		patience = time.After(control.Timeout)
	}
	return s.await(patience)
}

func (s *session) await(patience <-chan time.Time) (control.Reply, []int, error) {
	select {
	case a, ok := <-s.answers:
		if !ok {
			return a.Reply, nil, errKeeperGone
		}
		if a.Error != nil {
			return a.Reply, a.descriptors, a.Error
		}
		return a.Reply, a.descriptors, nil
	case <-patience:
		return control.Reply{}, nil, fmt.Errorf("it does not answer (%w); see whether it is stopped or still starting", syscall.ETIMEDOUT)
	}
}

// close tells the keeper that the application lives on, or it would finish the streams.
func (s *session) close() {
	if s.finishes {
		s.tell(control.Request{Op: control.OpLeave})
	}
	_ = s.conn.Close()
}
