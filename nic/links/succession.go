package links

import (
	"net"
	"net/netip"
	"time"

	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/internal/finisher/connmem"
	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
)

// The finisher of a link listens for the next process that wants to open it. They exchange
// a greeting, a request, an answer and, if streams were offered, a second request that commits.
// Later releases may add fields, but must keep these.

// A greeting comes with the finisher's proof of privilege, if it has one.
type greeting struct {
	// Ended says that the finisher's program has ended, or is ending.
	Ended bool
}

// A Request is what a successor asks of a finisher. It comes with a proof of privilege, if there is one.
type Request struct {
	// Format is that of the streams that the successor can finish, or zero if it wants none.
	Format int
	// The rest describes the link that the successor will open.
	Link      Name
	Addrs     []netip.Addr
	VLAN      uint16
	PortsOnly bool
	// Timeout is how long the successor will wait for a program that is alive to end.
	Timeout time.Duration
	Commit  bool
}

// An answer comes with the descriptors of the streams, and then those of the claim. A finisher
// that gives the link up without streams does not answer, but closes the link and then the connection.
type answer struct {
	// InUse says that a living program has the link, so the finisher cannot give it up.
	InUse bool
	// Passing says that it is being offered to another successor, so the caller should try again and ask that one's finisher.
	Passing    bool
	Streams    Streams
	StreamsLen int
	Claim      []byte
}

// StreamFormat is the version of what package connmem keeps.
const StreamFormat = connmem.Version

// Streams are the unfinished connections of a program that has ended.
type Streams struct {
	// Descriptors are those of package connmem.
	Descriptors []int `json:"-"`
	// Addrs and Routes are the network that the program had.
	Addrs  []netip.Prefix
	Routes []netconf.Route
}

// An Inheritance is what the finisher of a link offers to the next user of that link.
// Until Commit, the finisher is ready to take it all back.
type Inheritance struct {
	// Streams has no descriptors if there is nothing to inherit.
	Streams
	// UID is the user whose streams they are.
	UID int

	link     Name
	claim    driver.Handover
	inUse    bool
	finisher *unixmsg.Conn[Request, answer]
}

// Inherit has the finisher of a dead program give the link up, if there is one, and asks for its
// streams. Only those of the same user come, or anyone's to root, and only if the options let them
// go on. The finisher resets any others. The caller opens the link through the result, and must call its Close.
func (n Name) Inherit(o driver.Options) *Inheritance {
	i := n.succeed(o, StreamFormat)
	i.link = n
	return i
}

// Open is [Name.Open] for the heir. It evicts no finisher, since one that Inherit has missed may have streams to pass on.
func (i *Inheritance) Open(o driver.Options) (nic.Link, error) { return i.link.open(o, i.apply) }

// Hold is to [Name.Hold] what Open is to [Name.Open].
func (i *Inheritance) Hold(o driver.Options) (driver.Holder, error) { return i.link.hold(o, i.apply) }

func (i *Inheritance) apply(o driver.Options) driver.Options {
	o.Claim, o.NoWait = i.claim, o.NoWait || i.inUse
	return o
}

// Commit says that the streams are now the caller's to finish, and waits for the finisher to leave.
func (i *Inheritance) Commit() {
	if i.finisher != nil && i.finisher.Send(Request{Commit: true}) == nil {
		_ = i.finisher.SetReadDeadline(time.Now().Add(unixmsg.Timeout))
		_, descriptors, _ := i.finisher.Receive()
		unixmsg.CloseAll(descriptors)
	}
}

// Socket returns the descriptor, if there is one, through which the caller's own finisher must [Commit]
// before it stands by. Were the caller to die before its own Commit, both finishers would keep the streams.
// The descriptor is valid until Close.
func (i *Inheritance) Socket() (descriptors []int) {
	if i.finisher == nil {
		return nil
	}
	if raw, err := i.finisher.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { descriptors = []int{int(fd)} })
	}
	return descriptors
}

// Commit is [Inheritance.Commit] for a process that was sent the socket. It closes conn.
func Commit(conn *net.UnixConn) {
	i := Inheritance{finisher: unixmsg.AcceptingDescriptors[Request, answer](conn)}
	defer i.Close()
	i.Commit()
}

// Close closes the descriptors. If the link is not open by now, the finisher takes it back.
func (i *Inheritance) Close() {
	unixmsg.CloseAll(i.Descriptors)
	unixmsg.CloseAll(i.claim.Descriptors)
	if i.finisher != nil {
		_ = i.finisher.Close()
	}
	*i = Inheritance{}
}

// evictFinisher has any finisher reset its streams and close the link.
func (n Name) evictFinisher(o driver.Options) driver.Options {
	if o.NoWait || len(o.Claim.Descriptors) > 0 {
		return o // the holder is known to be alive, or has given the caller its claim
	}
	i := n.succeed(o, 0)
	defer i.Close()
	o.NoWait = i.inUse
	return o
}
