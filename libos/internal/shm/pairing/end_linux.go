package pairing

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/peercred"
	"github.com/duet/duet/internal/system/unixmsg"
)

// version is part of the meeting place's name, so that programs with different layouts of the memory never meet.
const version = 1

// meetingRetry is the pause when the other end has bound the name but does not listen yet, or has just left.
const meetingRetry = 2 * time.Millisecond

var (
	errNotLocal = errors.New("the far end is not another socket on this machine")
	errBadProof = errors.New("the process at the meeting place does not hold the far end")
)

// An End is one end of a connection, ready to meet the other.
type End struct {
	Local, Remote netip.AddrPort

	socket     identity
	memorySize int
	// What is sent to mailbox arrives at inbox. The proof names the mailbox.
	inbox, mailbox, proof int
}

// Prepare makes the proof for a connected socket, and keeps no reference to that. The caller must call [End.Meet].
func Prepare(socket, memorySize int) (_ *End, err error) {
	local, _ := unix.Getsockname(socket)
	remote, _ := unix.Getpeername(socket)
	e := &End{Local: endpointOf(local), Remote: endpointOf(remote), memorySize: memorySize}
	if !e.Remote.IsValid() || e.Local == e.Remote {
		return nil, errNotLocal
	}
	e.socket, err = identityOf(socket)
	if err != nil {
		return nil, err
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	e.inbox, e.mailbox = pair[0], pair[1]
	e.proof, err = newProof(socket, e.mailbox)
	if err != nil {
		unixmsg.CloseAll(pair[:])
		return nil, err
	}
	return e, nil
}

func endpointOf(addr unix.Sockaddr) netip.AddrPort {
	switch a := addr.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(a.Addr), uint16(a.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(a.Addr).Unmap(), uint16(a.Port))
	}
	return netip.AddrPort{}
}

func (e *End) meetingPlace() *net.UnixAddr {
	low, high := e.Local, e.Remote
	if low.Compare(high) > 0 {
		low, high = high, low
	}
	return &net.UnixAddr{Net: "unixpacket", Name: fmt.Sprintf("@duet/shm/%d/%s-%s", version, low, high)}
}

// Meet waits for the other end until ctx ends, and returns a descriptor of the memory. The caller must check what that is.
func (e *End) Meet(ctx context.Context) (memory int, err error) {
	defer unixmsg.CloseAll([]int{e.inbox, e.mailbox, e.proof})
	ctx, closeAll := context.WithCancel(ctx)
	defer closeAll()
	for place := e.meetingPlace(); ctx.Err() == nil; time.Sleep(meetingRetry) {
		if ln, err := net.ListenUnix(place.Net, place); err == nil {
			return e.host(ctx, ln)
		}
		c, err := net.DialUnix(place.Net, nil, place)
		if err == nil {
			return e.visit(ctx, newChannel(ctx, c))
		}
		if !errors.Is(err, syscall.ECONNREFUSED) {
			return -1, err
		}
	}
	return -1, ctx.Err()
}

func (e *End) host(ctx context.Context, ln *net.UnixListener) (int, error) {
	stop := context.AfterFunc(ctx, func() { _ = ln.Close() })
	c, err := ln.AcceptUnix()
	stop()
	_ = ln.Close()
	if err != nil {
		return -1, err
	}
	meeting := newChannel(ctx, c)
	far, err := e.findFarEnd(meeting)
	if err != nil {
		return -1, err
	}
	inbox, err := openChannel(ctx, e.inbox)
	if err != nil {
		return -1, err
	}
	if err := meeting.Send(struct{}{}, e.proof, e.mailbox); err != nil {
		return -1, err
	}
	theirs, err := receiveMailbox(ctx, inbox, far)
	if err != nil {
		return -1, err
	}
	memory, err := newMemory(e.memorySize)
	if err != nil {
		return -1, err
	}
	if err := theirs.Send(struct{}{}, memory); err != nil {
		_ = unix.Close(memory)
		return -1, err
	}
	return memory, nil
}

func (e *End) visit(ctx context.Context, meeting *channel) (int, error) {
	far, err := e.findFarEnd(meeting)
	if err != nil {
		return -1, err
	}
	theirs, err := receiveMailbox(ctx, meeting, far)
	if err != nil {
		return -1, err
	}
	inbox, err := openChannel(ctx, e.inbox)
	if err != nil {
		return -1, err
	}
	if err := theirs.Send(struct{}{}, e.proof, e.mailbox); err != nil {
		return -1, err
	}
	memory, err := receive(inbox, 1)
	if err != nil {
		return -1, err
	}
	return memory[0], nil
}

// newMemory seals the size, so that neither end can make the other's reads fault.
func newMemory(size int) (int, error) {
	fd, err := unix.MemfdCreate("duet-shm", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return -1, err
	}
	if err = unix.Ftruncate(fd, int64(size)); err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL)
	}
	if err != nil {
		_ = unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

// findFarEnd identifies the socket at the far end, and checks that its owner is the user at the meeting place.
func (e *End) findFarEnd(meeting *channel) (identity, error) {
	// This socket is not found if the program opened it in another network namespace, where the far end's addresses mean something else.
	near, nearErr := lookUp(e.Local, e.Remote)
	far, farErr := lookUp(e.Remote, e.Local)
	peer, peerErr := peercred.Of(meeting)
	if err := errors.Join(nearErr, farErr, peerErr); err != nil {
		return identity{}, err
	}
	if near.inode != e.socket.inode || far.uid != uint32(peer.UID) {
		return identity{}, errBadProof
	}
	return identity{device: e.socket.device, inode: far.inode}, nil
}

// receiveMailbox returns the mailbox of the holder of far.
func receiveMailbox(ctx context.Context, from *channel, far identity) (*channel, error) {
	descriptors, err := receive(from, 2)
	if err != nil {
		return nil, err
	}
	defer unixmsg.CloseAll(descriptors)
	proof, mailbox := descriptors[0], descriptors[1]
	if !proves(proof, far, mailbox) {
		return nil, errBadProof
	}
	return openChannel(ctx, mailbox)
}

// A channel carries only descriptors.
type channel = unixmsg.Conn[struct{}, struct{}]

// newChannel closes c when ctx ends.
func newChannel(ctx context.Context, c *net.UnixConn) *channel {
	context.AfterFunc(ctx, func() { _ = c.Close() })
	return unixmsg.LimitingDescriptors[struct{}, struct{}](c, 2, unixmsg.CloseAll)
}

// openChannel duplicates a Unix socket.
func openChannel(ctx context.Context, fd int) (*channel, error) {
	copied, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(copied), "mailbox")
	defer file.Close()
	c, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	return newChannel(ctx, c.(*net.UnixConn)), nil
}

func receive(from *channel, count int) ([]int, error) {
	_, descriptors, err := from.Receive()
	if err == nil && len(descriptors) != count {
		unixmsg.CloseAll(descriptors)
		return nil, errBadProof
	}
	return descriptors, err
}
