package vif

import (
	"fmt"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/vif/internal/control"
)

var errKeeperGone = fmt.Errorf("netd has ended the session (%w); if it has stopped, start `duet netd` again", syscall.ENETDOWN)

// A session is one connection to one keeper.
type session struct {
	conn         *control.Client
	answers      chan answer             // It is closed when the connection ends.
	joins        chan control.JoinResult // It holds the latest.
	orders       chan<- order
	networkState *networkState
	steering     atomic.Pointer[control.Steering]
	link         driver.StateVar // It is the state of the session's link. Only read sets it.
	ended        atomic.Bool
	done         chan struct{}
	finishes     bool // The keeper finishes the streams of a program that dies.
}

// An order tells the program to switch. Its outcome must go to the keeper that sent it, because a later keeper would
// mistake it for the outcome of an order of its own.
type order struct {
	mode control.Mode
	from *session
}

type answer struct {
	control.Reply
	descriptors []int
}

func newSession(conn *control.Client, orders chan<- order, f *networkState) *session {
	s := &session{conn: conn, orders: orders, networkState: f, answers: make(chan answer, 1), joins: make(chan control.JoinResult, 1), done: make(chan struct{})}
	go s.read()
	return s
}

// read receives every message from the keeper. Because it is always waiting, it sees the keeper's death at once.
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
			s.setLinkState(reply)
			s.networkState.set(*reply.Network)
			if reply.Welcome == nil {
				continue
			}
		}
		if reply.Joined != nil {
			select {
			case <-s.joins: // Its request has timed out.
			default:
			}
			s.joins <- *reply.Joined
			continue
		}
		if reply.Order != "" {
			select {
			case s.orders <- order{reply.Order, s}:
			default: // netd sends only one order at a time.
			}
			continue
		}
		select {
		case s.answers <- answer{reply, descriptors}:
		default: // Nothing asked for this answer, so the keeper has broken the protocol.
			unixmsg.CloseAll(descriptors)
			return
		}
	}
}

func (s *session) setLinkState(reply control.Reply) {
	state, _ := s.link.State()
	if reply.Welcome != nil {
		state.Info = nic.Info{MAC: reply.Welcome.MAC, MTU: reply.Welcome.MTU, Checksum: true, Segmentation: true}
	}
	state.Reconnects = reply.Reconnects
	s.link.SetState(state)
}

// call sends a request and returns the answer. Only one goroutine at a time may call it. Except for OpAttach it waits
// for as long as the keeper lives, because hanging up on a keeper that is only slow would free the program's ports.
func (s *session) call(request control.Request, descriptors ...int) (control.Reply, []int, error) {
	if s == nil {
		return control.Reply{}, nil, errKeeperGone
	}
	request.Version = control.Version
	_ = s.conn.Send(request, descriptors...) // If the keeper has hung up, its reason can still be read.
	var timeout <-chan time.Time
	if request.Op == control.OpAttach {
		timeout = time.After(control.Timeout)
	}
	return s.await(timeout)
}

func (s *session) await(timeout <-chan time.Time) (control.Reply, []int, error) {
	select {
	case a, ok := <-s.answers:
		if !ok {
			return a.Reply, nil, errKeeperGone
		}
		if a.Error != nil {
			return a.Reply, a.descriptors, a.Error
		}
		return a.Reply, a.descriptors, nil
	case <-timeout:
		return control.Reply{}, nil, fmt.Errorf("it does not answer (%w); see whether it is stopped or still starting", syscall.ETIMEDOUT)
	}
}

// close first tells the keeper that the program is still alive. The keeper would otherwise start a finisher for its
// streams.
func (s *session) close() {
	if s.finishes {
		s.send(control.Request{Op: control.OpLeave})
	}
	_ = s.conn.Close()
}
