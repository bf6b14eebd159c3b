package links

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/nic/driver"
)

// A Program is the process whose streams a finisher is waiting to take over.
type Program interface {
	// Ended is closed once it has ended.
	Ended() <-chan struct{}
	// Ending reports whether it has ended or is about to.
	Ending() bool
}

// A Listener is how successors find a finisher. It lasts as long as the process.
type Listener struct {
	// Successors delivers the processes that ask for the link and have the right to open it, once the program has ended.
	Successors chan *Successor

	link       Name
	options    driver.Options
	program    Program
	socket     *net.UnixListener
	otherUsers chan struct{}
	offering   atomic.Bool
}

// Listen serves the successors of a program that has opened the link with those options.
func (n Name) Listen(o driver.Options, program Program) (*Listener, error) {
	socket, err := net.ListenUnix(socketKind, &net.UnixAddr{Name: n.socketPrefix() + randomPart()})
	if err != nil {
		return nil, err
	}
	l := &Listener{Successors: make(chan *Successor), link: n, options: o, program: program, socket: socket, otherUsers: make(chan struct{}, maxOtherUsers)}
	go l.accept()
	return l, nil
}

func (l *Listener) accept() {
	for {
		conn, err := l.socket.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(signalGrace) // descriptors are short
			continue
		}
		peer, err := peerOf(conn)
		if err == nil && isSameUserOrRoot(peer) {
			go l.serve(conn, peer)
			continue
		}
		if err != nil || len(l.otherUsers) == cap(l.otherUsers) {
			_ = conn.Close()
			continue
		}
		l.otherUsers <- struct{}{}
		go func() {
			l.serve(conn, peer)
			<-l.otherUsers
		}()
	}
}

func (l *Listener) serve(conn *net.UnixConn, peer credentials) {
	s := &Successor{listener: l, conn: unixmsg.AcceptingDescriptors[answer, Request](conn), uid: peer.UID}
	switch {
	case !s.admit(peer) || l.coexistsWith(s.request):
		_ = s.conn.Send(answer{})
	case l.offering.Load():
		_ = s.conn.Send(answer{InUse: true, Passing: true})
	case !l.awaitEnd(s.request.Timeout):
		_ = s.conn.Send(answer{InUse: true})
	default:
		l.Successors <- s
		return
	}
	_ = conn.Close()
}

func (s *Successor) admit(peer credentials) bool {
	l, conn := s.listener, s.conn.UnixConn
	own := provePrivilege(conn.RemoteAddr().String())
	err := unixmsg.DiscardingDescriptors[greeting, Request](conn).Send(greeting{Ended: l.program.Ending()}, own...)
	unixmsg.CloseAll(own)
	if err != nil {
		return false
	}
	_ = conn.SetReadDeadline(time.Now().Add(unixmsg.Timeout))
	request, proofs, err := s.conn.Receive()
	defer unixmsg.CloseAll(proofs)
	s.request = request
	return err == nil && l.link.accessRights().admit(peer, proofs, l.socket.Addr().String())
}

// coexistsWith reports whether both can have the interface: a packet socket does not keep it from others.
func (l *Listener) coexistsWith(r Request) bool {
	isPacketSocket := func(n Name) bool { return n.Kind == "dpdk" && strings.HasPrefix(n.Device, "net_af_packet") }
	if !isPacketSocket(l.link) && !isPacketSocket(r.Link) {
		return false
	}
	own := l.options.Addrs
	if len(own) == 0 && len(r.Addrs) == 0 {
		return l.link != r.Link // equal names give the same hardware address
	}
	return !slices.ContainsFunc(own, func(addr netip.Addr) bool { return slices.Contains(r.Addrs, addr) })
}

func (l *Listener) awaitEnd(patience time.Duration) bool {
	endsWithin := func(limit time.Duration) bool {
		select {
		case <-l.program.Ended():
			return true
		case <-time.After(limit):
			return false
		}
	}
	patience = min(patience, teardownLimit)
	return endsWithin(patience) || l.program.Ending() && endsWithin(teardownLimit-patience)
}

// A Successor waits to open the link. The finisher offers it the streams, or else closes the link and exits.
type Successor struct {
	listener *Listener
	conn     *unixmsg.Conn[answer, Request]
	uid      int
	request  Request
}

// Inherits reports whether the successor may see the streams, and can finish them on its link.
func (s *Successor) Inherits() bool {
	r, l := s.request, s.listener
	return (s.uid == 0 || s.uid == os.Geteuid()) && r.Format == StreamFormat &&
		r.Link.Kind == l.link.Kind && r.VLAN == l.options.VLAN && r.PortsOnly == l.options.PortsOnly
}

// Offer passes on the streams and the claim, after the link has been closed. It reports whether the
// successor took them. If so, the finisher must close the claim and exit, and otherwise carry on.
func (s *Successor) Offer(streams Streams, claim driver.Handover) (taken bool) {
	s.listener.offering.Store(true)
	defer func() {
		if !taken {
			s.listener.offering.Store(false)
			_ = s.conn.Close()
		}
	}()
	if s.conn.Send(answer{Streams: streams, StreamsLen: len(streams.Descriptors), Claim: claim.State}, slices.Concat(streams.Descriptors, claim.Descriptors)...) != nil {
		return false
	}
	_ = s.conn.SetReadDeadline(time.Now().Add(teardownLimit))
	request, descriptors, err := s.conn.Receive()
	unixmsg.CloseAll(descriptors)
	// A successor that is only slow has the link by now, so the finisher must not open it again.
	return err == nil && request.Commit || errors.Is(err, os.ErrDeadlineExceeded)
}
