package links

import (
	"net"
	"os"
	"slices"
	"time"

	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/xdp"
)

const (
	// otherUsersTimeout bounds the total time that a successor waits on other users' sockets, unless they prove their right to the link.
	otherUsersTimeout = 500 * time.Millisecond
	// maxOtherUsers bounds the connections of other users that either side attends to at once.
	maxOtherUsers = 64
	// signalGrace lets a program that was signalled a moment ago begin to end.
	signalGrace = 100 * time.Millisecond
	// teardownLimit bounds the wait for a program that is ending, which may have much memory to free or a core to dump.
	teardownLimit = 30 * time.Second
	// passingPause is the time between questions to a finisher that is offering the link to another process.
	passingPause = 5 * time.Millisecond
	// maxRelistings bounds how often a successor turns to sockets that have appeared while it asked, since any user can make those.
	maxRelistings = 3
)

// A contact is a finisher that has greeted, or something that poses as one.
type contact struct {
	*net.UnixConn
	greeting
	name    string
	uid     int
	trusted bool // it could have had the link
}

// Finishing reports whether a finisher has the link, and will give it up to this process.
func (n Name) Finishing() (finishing bool) {
	for _, c := range n.contactFinishers(n.finisherSockets()) {
		finishing = finishing || c.trusted && c.Ended
		_ = c.Close()
	}
	return finishing
}

// contactFinishers returns those of the named sockets that greet in time.
func (n Name) contactFinishers(names []string) (contacts []*contact) {
	if len(names) == 0 {
		return nil
	}
	rights := n.accessRights()
	greeted, late := make(chan *contact), make(chan struct{})
	defer close(late)
	otherUsers := 0
	for _, name := range names {
		conn, err := net.DialUnix(socketKind, &net.UnixAddr{Name: "@duet/successor/" + randomPart()}, &net.UnixAddr{Name: name})
		if err != nil {
			continue
		}
		c := &contact{UnixConn: conn, name: name}
		switch peer, err := peerOf(conn); {
		case err == nil && isSameUserOrRoot(peer):
			if c.greet(rights, unixmsg.Timeout) != nil {
				contacts = append(contacts, c)
			}
		case err == nil && otherUsers < maxOtherUsers:
			otherUsers++
			go func() { // even closing another user's descriptor may block
				select {
				case greeted <- c.greet(rights, otherUsersTimeout):
				case <-late:
					_ = c.Close()
				}
			}()
		default:
			_ = c.Close()
		}
	}
	for timeout := time.After(otherUsersTimeout); otherUsers > 0; otherUsers-- {
		select {
		case c := <-greeted:
			if c != nil {
				contacts = append(contacts, c)
			}
		case <-timeout:
			return contacts
		}
	}
	return contacts
}

// greet returns c, or else closes it and returns nil.
func (c *contact) greet(rights accessRights, patience time.Duration) *contact {
	_ = c.SetReadDeadline(time.Now().Add(patience))
	g, proofs, err := unixmsg.AcceptingDescriptors[Request, greeting](c.UnixConn).Receive()
	defer unixmsg.CloseAll(proofs)
	peer, peerErr := peerOf(c.UnixConn)
	if err != nil || peerErr != nil {
		_ = c.Close()
		return nil
	}
	c.greeting, c.uid, c.trusted = g, peer.UID, rights.admit(peer, proofs, c.LocalAddr().String())
	return c
}

// succeed follows the link from one finisher to the next. A finisher may pass the link on and exit between being listed and
// being asked. The next one listens before that, so a new listing has it.
func (n Name) succeed(o driver.Options, format int) *Inheritance {
	names, deadline := n.finisherSockets(), time.Now().Add(teardownLimit)
	asked := map[string]bool{}
	for relistings := 0; ; {
		heir, passing := n.askFinishers(names, o, format)
		if heir.finisher == nil && passing && time.Now().Before(deadline) {
			time.Sleep(passingPause)
			clear(asked)
			names = n.finisherSockets()
			continue
		}
		if heir.finisher != nil || heir.inUse || relistings == maxRelistings {
			return heir
		}
		for _, name := range names {
			asked[name] = true
		}
		if names = slices.DeleteFunc(n.finisherSockets(), func(name string) bool { return asked[name] }); len(names) == 0 {
			return heir
		}
		relistings++
	}
}

func (n Name) askFinishers(names []string, o driver.Options, format int) (heir *Inheritance, passing bool) {
	request := Request{Link: n, Addrs: o.Addrs, VLAN: o.VLAN, PortsOnly: o.PortsOnly, Timeout: signalGrace}
	if n.Kind == "xdp" {
		request.Timeout = xdp.ReleaseGrace
	}
	heir = new(Inheritance)
	var otherUsersDeadline time.Time
	for _, c := range n.contactFinishers(names) {
		if !c.trusted {
			// On a device that anyone may open, this may still be a real finisher. It is asked to leave, but its answer is ignored.
			if otherUsersDeadline.IsZero() {
				otherUsersDeadline = time.Now().Add(otherUsersTimeout)
			}
			_, _, _ = c.ask(unixmsg.DiscardingDescriptors[Request, answer](c.UnixConn), request, otherUsersDeadline)
			_ = c.Close()
			continue
		}
		wanted := request
		if heir.finisher == nil && (c.uid == os.Geteuid() || os.Geteuid() == 0) {
			wanted.Format = format
		}
		conn := unixmsg.AcceptingDescriptors[Request, answer](c.UnixConn)
		a, descriptors, err := c.ask(conn, wanted, time.Now().Add(teardownLimit+unixmsg.Timeout))
		if err != nil || wanted.Format == 0 || a.StreamsLen <= 0 || a.StreamsLen > len(descriptors) {
			heir.inUse, passing = heir.inUse || a.InUse, passing || a.Passing
			unixmsg.CloseAll(descriptors)
			_ = c.Close()
			continue
		}
		heir.Streams, heir.UID, heir.finisher = a.Streams, c.uid, conn
		heir.Descriptors, heir.claim = descriptors[:a.StreamsLen:a.StreamsLen], driver.Handover{Descriptors: descriptors[a.StreamsLen:], State: a.Claim}
	}
	return heir, passing
}

func (c *contact) ask(conn *unixmsg.Conn[Request, answer], r Request, deadline time.Time) (answer, []int, error) {
	proofs := provePrivilege(c.name)
	defer unixmsg.CloseAll(proofs)
	if err := conn.Send(r, proofs...); err != nil {
		return answer{}, nil, err
	}
	_ = c.SetReadDeadline(deadline)
	return conn.Receive()
}
