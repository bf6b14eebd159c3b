package netd

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
	"unicode"

	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/registry"
)

// A session is an attached application.
type session struct {
	caller
	tenant   *registry.Tenant
	rings    rings
	loops    int // that the rings were made for
	drops    map[string]uint64
	interest *control.Interest // replaced, never changed
	recalled bool
	draining bool // the application has died, and its last frames have yet to leave
	ended    chan struct{}
	news     chan struct{} // the network or the steering has changed

	outcome chan control.Outcome // not nil while an order to switch is out
	load    float64
	loadAt  time.Time
}

func newSession(c caller, r rings, loops int) *session {
	return &session{caller: c, rings: r, loops: loops, drops: map[string]uint64{}, ended: make(chan struct{}), news: make(chan struct{}, 1)}
}

// recall makes the application attach again, and holds its ports until it has.
func (s *session) recall() {
	s.recalled = true
	_ = s.SetReadDeadline(time.Unix(1, 0))
}

func (k *keeper) serveApp(ctx context.Context, c caller, attach *control.Attach) {
	if attach.Queues < 1 || attach.Queues > control.MaxQueues || len(attach.Claims) > control.MaxPorts || len(attach.Blocks) > control.MaxPorts {
		c.refuse(control.Refuse(syscall.EINVAL, "a program may have 1 to %d queues and %d bound ports; lower DUET_QUEUES", control.MaxQueues, control.MaxPorts))
		return
	}
	inherited := k.vacateAddrs(c, attach)
	defer inherited.close()
	if len(inherited.memory) == 0 { // or else its addresses have been in use here until now
		if refusal := k.reserve(ctx, c, attach); refusal != nil {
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
	k.mu.Lock()
	loops := k.loops
	k.mu.Unlock()
	rings, err := newRings(max(attach.Queues, loops))
	if err != nil {
		c.refuse(control.Refuse(syscall.ENOBUFS, "%v", err))
		return
	}
	defer unixmsg.CloseAll(rings.netd)
	s := newSession(c, rings, loops)
	welcome, refusal := k.admit(ctx, s, attach, mayBindLowPorts(c.Peer), inherited)
	if refusal != nil {
		unixmsg.CloseAll(rings.theirs)
		c.refuse(refusal)
		return
	}
	err = c.Send(welcome, slices.Concat(rings.app, inherited.memory[:welcome.Welcome.Inherited])...)
	unixmsg.CloseAll(rings.theirs)
	c.awaitRead()
	endWelcome()
	go k.spreadNews(s)
	if err == nil || isHangUp(err) {
		err = k.serveRequests(s)
	}
	died := errors.Is(err, io.EOF)
	if died {
		k.drain(s)
	}
	k.dismiss(ctx, s, died)
}

// serveRequests returns io.EOF only if the application has hung up unannounced, which means that it has died.
func (k *keeper) serveRequests(s *session) error {
	for {
		request, memory, err := s.next()
		if err != nil {
			return err
		}
		switch request.Op {
		case control.OpLeave:
			return nil
		case control.OpEntrust:
			err = s.Send(k.entrust(s, memory))
		case control.OpLoad, control.OpDone:
			k.note(s, request)
		case control.OpHear:
			k.hear(s, request.Interest)
		case control.OpAcquire:
			reply, descriptors := k.acquire(s.tenant)
			err = s.Send(reply, descriptors...)
		case control.OpYield:
			s.account.turn.Lock()
			k.yield(s.tenant, request.On)
			s.account.turn.Unlock()
			err = s.Send(control.Reply{})
		case control.OpBind:
			k.vacatePort(s, request.Port)
			fallthrough
		default:
			unixmsg.CloseAll(memory)
			err = s.Send(k.perform(s, request))
		}
		if err != nil && !isHangUp(err) { // or else it may have taken its leave first
			return err
		}
	}
}

// printableText keeps what an application says from being anything but text in logs and terminals.
func printableText(name string, limit int) string {
	name = strings.ToValidUTF8(name[:min(len(name), limit)], "")
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return '?'
		}
		return r
	}, name)
}

func (k *keeper) admit(ctx context.Context, s *session, attach *control.Attach, privileged bool, inherited *inheritance) (control.Reply, *control.Error) {
	defer k.lockFor(s.caller)()
	if s.loops != k.loops {
		return control.Reply{}, control.Refuse(syscall.EAGAIN, "the link has just changed; try again")
	}
	k.expireAbsent(ctx)
	t, err := k.tenantFor(s.Peer, attach)
	if err != nil {
		return control.Reply{}, err
	}
	t.Name, t.PID, t.Privileged, t.Takeover = printableText(attach.Name, control.MaxNameLen), s.PID, privileged, attach.Takeover
	reply := k.welcome(s, t)
	welcome := reply.Welcome
	if len(inherited.memory) > 0 && slices.Equal(inherited.addrs, t.Addrs()) {
		// Until the application has adopted the streams and entrusted its own memory, they are in this.
		k.setMemory(t, inherited.memory)
		welcome.Inherited, inherited.taken = len(inherited.memory), true
	}
	k.reconcileVF(t, attach.VF)
	welcome.LostPorts, welcome.LostBlocks = k.registry.Reconcile(t, attach.Claims, attach.Blocks)
	k.save()
	k.briefAll()
	k.log.Info("attached", "name", t.Name, "pid", t.PID, "uid", t.UID, "addr", reply.Network.First().Addr())
	return reply, nil
}

// welcome makes s the tenant's session, and returns the first message for it.
func (k *keeper) welcome(s *session, t *registry.Tenant) control.Reply {
	s.tenant, k.sessions[t.Slot] = t, s
	reply := k.newsFor(t)
	reply.Welcome = &control.Welcome{
		Token: t.Token, Loops: s.loops, MAC: k.info.MAC, MTU: k.mtu(), DNS: k.welcomed.dns,
		Hears: k.agent != nil, Finishes: len(k.config.FinisherArgs) > 0, Dedicated: t.Addr.IsValid(),
	}
	if t.Addr.IsValid() {
		reply.Welcome.MTU = k.smallestMTU()
	}
	return reply
}

// tenantFor finds the absent tenant that an application was, or else makes one.
func (k *keeper) tenantFor(peer control.Peer, attach *control.Attach) (*registry.Tenant, *control.Error) {
	t := k.returning(peer, attach)
	if t == nil {
		return k.newTenant(peer, attach)
	}
	if _, absent := k.absent[t]; !absent {
		return nil, control.Refuse(syscall.EBUSY, "this program is still attached; try again")
	}
	delete(k.absent, t)
	return t, nil
}

func (k *keeper) returning(peer control.Peer, attach *control.Attach) *registry.Tenant {
	for t := range k.registry.Tenants() {
		// One that began as root may have given that up since.
		if t.Token == attach.Token && !t.Finisher && (t.UID == peer.UID || t.UID == 0) {
			return t
		}
	}
	return nil
}

func (k *keeper) newTenant(peer control.Peer, attach *control.Attach) (*registry.Tenant, *control.Error) {
	t := &registry.Tenant{Token: rand.Text(), UID: peer.UID}
	err := k.registry.Admit(t)
	if err == nil && attach.Dedicated {
		if err = k.registry.Dedicate(t, attach.Addrs...); err != nil {
			k.registry.Evict(t)
		}
	}
	return t, err
}

func (k *keeper) dismiss(ctx context.Context, s *session, died bool) {
	defer k.lockFor(s.caller)()
	t := s.tenant
	delete(k.sessions, t.Slot)
	if close(s.ended); s.interest != nil {
		k.agent.NetworkChanged()
	}
	if s.recalled && !died || ctx.Err() != nil {
		k.absent[t] = time.Now().Add(control.HoldTime)
		k.portmap.Retire(t.Slot)
	} else {
		k.log.Info("detached", "name", t.Name, "pid", t.PID)
		if !died || !k.finish(ctx, t) {
			k.evict(t)
		}
		k.save()
	}
	k.briefAll()
}

func (k *keeper) perform(s *session, request control.Request) (reply control.Reply) {
	defer k.lockFor(s.caller)()
	t := s.tenant
	switch request.Op {
	case control.OpBind:
		reply.Error = k.registry.Bind(t, request.Port)
	case control.OpUnlisten:
		k.registry.Unlisten(t, request.Port)
	case control.OpRelease:
		k.registry.Release(t, request.Port)
	case control.OpLease:
		reply.Block, reply.Error = k.registry.Lease(t)
	case control.OpReturn:
		k.registry.Return(t, request.Port.Number)
	case control.OpAuto:
		reply.Error = k.setAuto(t, request.On)
	default:
		reply.Error = unknownOp(request.Op)
	}
	if reply.Error == nil {
		k.save()
	}
	return reply
}

func post(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
