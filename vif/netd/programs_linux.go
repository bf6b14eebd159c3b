package netd

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/portmap"
	"github.com/duet/duet/vif/netd/internal/registry"
)

// programs serves each attached program, from its request to attach until it leaves or dies.
type programs struct {
	*common
	registry   *registry.Registry
	portmap    *portmap.Map
	sessions   sessionTable
	state      *stateFile
	network    *network
	forwarders *forwarders
	direct     *directLinks
	tenants    *tenants
	finishers  *finishers
	admission  *admission
	switches   *switches
	pairings   pairings
}

func (ps *programs) serve(ctx context.Context, c caller, attach *control.Attach) {
	if attach.Queues < 1 || attach.Queues > control.MaxQueues || len(attach.Claims) > control.MaxPorts || len(attach.Blocks) > control.MaxPorts {
		c.refuse(control.Refuse(syscall.EINVAL, "a program may have 1 to %d queues and %d bound ports; lower DUET_QUEUES", control.MaxQueues, control.MaxPorts))
		return
	}
	inherited := ps.finishers.freeAddrs(c, attach)
	defer inherited.close()
	if len(inherited.memory) == 0 { // Inherited addresses have been in use here until now, and need no check.
		if refusal := ps.admission.reserveAddrs(ctx, c, attach); refusal != nil {
			c.refuse(refusal)
			return
		}
	}
	if !c.account.beginWelcome() {
		c.refuse(control.Refuse(syscall.EBUSY, "%d programs of user %d have yet to take their rings; see whether they are stopped", maxUnreadWelcomes, c.UID))
		return
	}
	endWelcome := sync.OnceFunc(c.account.endWelcome)
	defer endWelcome()
	ps.mu.Lock()
	loops := ps.network.loops
	ps.mu.Unlock()
	rings, err := newRings(max(attach.Queues, loops))
	if err != nil {
		c.refuse(control.Refuse(syscall.ENOBUFS, "%v", err))
		return
	}
	defer unixmsg.CloseAll(rings.netd)
	s := newSession(c, rings, loops)
	welcome, refusal := ps.admission.admit(ctx, s, attach, mayBindLowPorts(c.Peer), inherited)
	if refusal != nil {
		unixmsg.CloseAll(rings.theirs)
		c.refuse(refusal)
		return
	}
	err = c.Send(welcome, slices.Concat(rings.app, inherited.memory[:welcome.Welcome.Inherited])...)
	unixmsg.CloseAll(rings.theirs)
	c.awaitRead()
	endWelcome()
	go ps.network.sendUpdates(s)
	if err == nil || isHangUp(err) {
		err = ps.serveRequests(s)
	}
	died := errors.Is(err, io.EOF)
	if died {
		ps.drain(s)
	}
	ps.detach(ctx, s, died)
}

// serveRequests returns io.EOF only if the program has hung up without OpLeave, which means that it has died.
func (ps *programs) serveRequests(s *session) error {
	for {
		request, memory, err := s.next()
		if err != nil {
			return err
		}
		switch request.Op {
		case control.OpLeave:
			return nil
		case control.OpRegisterMemory:
			err = s.Send(ps.tenants.registerMemory(s, memory))
		case control.OpLoad, control.OpDone:
			ps.switches.handleReport(s, request)
		case control.OpSubscribe:
			refused := ps.network.subscribe(s, request.Subscription)
			if request.JoinID != 0 {
				err = s.Send(control.Reply{Joined: &control.JoinResult{ID: request.JoinID, Refused: refused}})
			}
		case control.OpPair:
			err = ps.pair(s, request.Pair)
		case control.OpAcquire:
			reply, descriptors := ps.direct.acquire(s.tenant)
			err = s.Send(reply, descriptors...)
		case control.OpReleaseDirect:
			s.account.queue.Lock()
			ps.direct.release(s.tenant, request.On)
			s.account.queue.Unlock()
			err = s.Send(control.Reply{})
		case control.OpBind:
			ps.finishers.freePort(s, request.Port)
			fallthrough
		default:
			unixmsg.CloseAll(memory)
			err = s.Send(ps.perform(s, request))
		}
		if err != nil && !isHangUp(err) { // After a hang-up, an OpLeave may still be waiting to be read.
			return err
		}
	}
}

func (ps *programs) detach(ctx context.Context, s *session, died bool) {
	defer ps.lockFor(s.caller)()
	t := s.tenant
	delete(ps.sessions, t.Slot)
	close(s.ended)
	if s.subscription != nil {
		ps.network.addressStack.NetworkChanged()
	}
	if s.mustReattach && !died || ctx.Err() != nil {
		ps.tenants.absent[t] = time.Now().Add(control.HoldTime)
		ps.portmap.Retire(t.Slot)
	} else {
		ps.log.Info("detached", "name", t.Name, "pid", t.PID)
		if !died || !ps.finishers.takeOver(ctx, t) {
			ps.tenants.evict(t)
		}
		ps.state.save()
	}
	ps.forwarders.updateAll()
}

func (ps *programs) perform(s *session, request control.Request) (reply control.Reply) {
	defer ps.lockFor(s.caller)()
	t := s.tenant
	switch request.Op {
	case control.OpBind:
		reply.Error = ps.registry.Bind(t, request.Port)
	case control.OpUnlisten:
		ps.registry.Unlisten(t, request.Port)
	case control.OpRelease:
		ps.registry.Release(t, request.Port)
	case control.OpLease:
		reply.Block, reply.Error = ps.registry.Lease(t)
	case control.OpReturn:
		ps.registry.Return(t, request.Port.Number)
	case control.OpAuto:
		reply.Error = ps.direct.setAuto(t, request.On)
	default:
		reply.Error = unknownOp(request.Op)
	}
	if reply.Error == nil {
		ps.state.save()
	}
	return reply
}
