package vif

import (
	"errors"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/vif/internal/control"
)

// A FinisherSession is a finisher's connection to one keeper. Only one goroutine at a time may call it.
type FinisherSession struct {
	link         *link
	networkState networkState
	adoptions    adoptions
	counter      []byte // This is the mapping in which the keeper counts its orders to adopt.
	dedicated    bool
}

// AcceptFinisherSession takes over a connection that a keeper has made, and reads the keeper's first message.
func AcceptFinisherSession(conn *net.UnixConn) (*FinisherSession, error) {
	k := new(FinisherSession)
	s := newSession(unixmsg.AcceptingDescriptors[control.Request, control.Reply](conn), nil, &k.networkState)
	reply, descriptors, err := s.await(nil)
	if err == nil {
		err = k.open(s, reply, descriptors)
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return k, nil
}

func (k *FinisherSession) open(s *session, reply control.Reply, descriptors []int) (err error) {
	if len(descriptors) == 0 {
		return errors.New("the keeper's welcome has no descriptors")
	}
	defer unixmsg.CloseAll(descriptors[:1])
	k.link, _, err = linkFromWelcome(s, reply, descriptors[1:], 1)
	if err != nil {
		return err
	}
	k.counter, err = unix.Mmap(descriptors[0], 0, control.CounterSize, unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		k.link.release()
		return os.NewSyscallError("mmap", err)
	}
	k.adoptions.assigned, k.dedicated = control.CounterIn(k.counter), reply.Welcome.Dedicated
	return nil
}

// Close ends the session. Nothing may be receiving on the link.
func (k *FinisherSession) Close() {
	_, _ = k.link.Close(), unix.Munmap(k.counter)
}

// Link returns the finisher's rings. They deliver no frame while an order to adopt is pending.
func (k *FinisherSession) Link() nic.Link { return pausableLink{k.link, &k.adoptions} }

// Adopted must be called after each order to adopt, even one that has failed. The link's reader must then read it
// again.
func (k *FinisherSession) Adopted() { k.adoptions.adopted.Add(1) }

// Dedicated reports whether the addresses are the finisher's own.
func (k *FinisherSession) Dedicated() bool { return k.dedicated }

// Network returns the addresses and routes that the keeper last sent.
func (k *FinisherSession) Network() netconf.Network { return k.networkState.current() }

// Drain waits until netd has taken every frame that was flushed. Nothing else may be using the link.
func (k *FinisherSession) Drain() { k.link.drain() }

// Report sends a report, and waits for the next order and its descriptors, which the caller must close.
func (k *FinisherSession) Report(report control.FinishReport, memory ...int) (control.FinishOrder, []int, error) {
	reply, descriptors, err := k.link.session.call(control.Request{Op: control.OpReport, Report: &report}, memory...)
	if err == nil && reply.Finish == nil {
		err = errors.New("the keeper's answer is no order")
	}
	if err != nil {
		unixmsg.CloseAll(descriptors)
		return control.FinishOrder{}, nil, err
	}
	return *reply.Finish, descriptors, nil
}
