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

// A Keeper is a finisher's session with one keeper. It serves one goroutine at a time.
type Keeper struct {
	link      *link
	follower  follower
	backlog   backlog
	counter   []byte // the mapping of the keeper's count
	dedicated bool
}

// AcceptKeeper takes over a connection that a keeper has made, and reads the welcome that comes unasked.
func AcceptKeeper(conn *net.UnixConn) (*Keeper, error) {
	k := new(Keeper)
	s := newSession(unixmsg.Trusting[control.Request, control.Reply](conn), nil, &k.follower)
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

func (k *Keeper) open(s *session, reply control.Reply, descriptors []int) (err error) {
	if len(descriptors) == 0 {
		return errors.New("the keeper's welcome has no descriptors")
	}
	defer unixmsg.CloseAll(descriptors[:1])
	k.link, _, err = welcomedLink(s, reply, descriptors[1:], 1)
	if err != nil {
		return err
	}
	k.counter, err = unix.Mmap(descriptors[0], 0, control.CounterSize, unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		k.link.release()
		return os.NewSyscallError("mmap", err)
	}
	k.backlog.assigned, k.dedicated = control.CounterIn(k.counter), reply.Welcome.Dedicated
	return nil
}

// Close ends the session. Nothing may be receiving on the link.
func (k *Keeper) Close() {
	_, _ = k.link.Close(), unix.Munmap(k.counter)
}

// Link returns the rings. They give no frame while an order to adopt is on its way.
func (k *Keeper) Link() nic.Link { return gatedLink{k.link, &k.backlog} }

// Adopted must follow each order to adopt, even one that has failed, and the receiver must then take a turn.
func (k *Keeper) Adopted() { k.backlog.adopted.Add(1) }

// Dedicated reports whether the addresses are the finisher's own.
func (k *Keeper) Dedicated() bool { return k.dedicated }

// Network returns what the keeper last said.
func (k *Keeper) Network() netconf.Network { return k.follower.current() }

// Settle waits until netd has taken every frame that was flushed. Nothing else may be using the link.
func (k *Keeper) Settle() { k.link.settle() }

// Report sends a report, and waits for the next order and its descriptors, which the caller must close.
func (k *Keeper) Report(report control.FinishReport, memory ...int) (control.FinishOrder, []int, error) {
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
