package netd

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/finisher/connmem"
	"github.com/duet/duet/internal/system/peercred"
	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/registry"
)

// maxCallers bounds one user's open connections. It allows two for each program, and some for commands.
const maxCallers = 2*registry.MaxAppsPerUser + 16

// A caller is a connection to the keeper's socket. Each has a goroutine, and
// none is read, written or closed under the keeper's lock.
type caller struct {
	*unixmsg.Conn[control.Reply, control.Request]
	peercred.Peer
	account *account
}

func callerConn(conn *net.UnixConn) *unixmsg.Conn[control.Reply, control.Request] {
	return unixmsg.LimitingDescriptors[control.Reply, control.Request](conn, connmem.MaxDescriptors, closeForeign)
}

// answer reads the first request on a new connection, which says what the caller is.
func (k *keeper) answer(ctx context.Context, conn *net.UnixConn) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	peer, err := peercred.Of(conn)
	if err != nil {
		return
	}
	account, callers := k.accounts.open(peer.UID)
	defer k.accounts.close(peer.UID)
	c := caller{callerConn(conn), peer, account}
	if callers > maxCallers {
		c.refuse(control.Refuse(syscall.EUSERS, "user %d has %d connections to netd, which is the limit; close some", peer.UID, maxCallers))
		return
	}
	_ = conn.SetReadDeadline(time.Now().Add(control.Timeout))
	request, memory, err := c.next()
	unixmsg.CloseAll(memory)
	_ = conn.SetReadDeadline(time.Time{})
	switch {
	case err != nil:
	case request.Op == control.OpAttach && request.Attach != nil:
		k.programs.serve(ctx, c, request.Attach)
	case request.Op == control.OpStatus:
		k.sendStatus(c)
	case request.Op == control.OpUpgrade:
		k.upgradeFor(ctx, c)
	case request.Op == control.OpSwitch:
		_ = c.Send(k.switches.switchByName(ctx, c, request.Name, request.Mode))
	default:
		c.refuse(unknownOp(request.Op))
	}
}

func unknownOp(op control.Op) *control.Error {
	return control.Refuse(syscall.EOPNOTSUPP, "netd does not take %.32q here; restart it from the same release as this program", op)
}

func (c caller) refuse(err *control.Error) { _ = c.Send(control.Reply{Error: err}) }

// next reads a request, and any connection memory that comes with it. After an error the connection is of no more use.
// The error is io.EOF if the caller has hung up and all of its requests have been read.
func (c caller) next() (request control.Request, memory []int, err error) {
	request, memory, err = c.Receive()
	if errors.Is(err, syscall.ECONNRESET) { // It hung up with answers unread, and its last requests may still follow.
		request, memory, err = c.Receive()
	}
	var refusal *control.Error
	switch _, broken := errors.AsType[*net.OpError](err); {
	case broken || errors.Is(err, io.EOF):
		return request, nil, err
	case err != nil:
		refusal = control.Refuse(syscall.EINVAL, "the request is malformed (%.100v); use package libos", err)
	case request.Version != control.Version:
		refusal = control.Refuse(syscall.EPROTONOSUPPORT, "netd speaks version %d and this program %d; build both from one release", control.Version, request.Version)
	case len(memory) > 0 && (request.Op != control.OpRegisterMemory && request.Op != control.OpReport || !areSealedMemory(memory)):
		refusal = control.Refuse(syscall.EINVAL, "netd takes no descriptors but those of sealed connection memory; use package libos")
	default:
		return request, memory, nil
	}
	closeForeign(memory)
	c.refuse(refusal)
	return request, nil, refusal
}

// isHangUp reports whether a message could not be sent because the caller has closed its end.
func isHangUp(err error) bool {
	return errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET)
}

// isOperator reports whether the caller may command the server.
func (c caller) isOperator() bool { return c.UID == 0 || c.UID == os.Geteuid() }

func (k *keeper) upgradeFor(ctx context.Context, c caller) {
	if !c.isOperator() {
		c.refuse(control.Refuse(syscall.EPERM, "only root and netd's own user may upgrade it; run this as one of them"))
		return
	}
	done := make(chan error, 1)
	select {
	case k.supervisor.upgrades <- done:
	case <-time.After(control.Timeout):
		c.refuse(control.Refuse(syscall.EBUSY, "netd is busy starting a forwarder; see its log, and try again"))
		return
	case <-ctx.Done():
		return
	}
	if err := <-done; err != nil {
		c.refuse(control.Refuse(syscall.ENOEXEC, "%v", err))
		return
	}
	k.sendStatus(c)
}

func areSealedMemory(descriptors []int) bool {
	return !slices.ContainsFunc(descriptors, func(fd int) bool { return connmem.Check(fd) != nil })
}

// closeForeign closes descriptors that a caller has sent, which may be of any kind. Closing a lingering socket or a
// FUSE file can block, and a process that is started meanwhile must not inherit the other descriptors. So it closes
// them all concurrently, and holds up only its own goroutine.
func closeForeign(descriptors []int) {
	var closing sync.WaitGroup
	for _, fd := range descriptors {
		closing.Go(func() { _ = unix.Close(fd) })
	}
	closing.Wait()
}
