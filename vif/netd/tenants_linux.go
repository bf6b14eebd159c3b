package netd

import (
	"crypto/rand"
	"slices"
	"syscall"
	"time"

	"github.com/duet/duet/internal/system/peercred"
	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/registry"
)

// tenants adds to the registry what the keeper knows of each tenant only while it runs:
// its session, how long it is awaited if it has none, and its connection memory.
type tenants struct {
	*common
	registry *registry.Registry
	sessions sessionTable
	network  *network
	direct   *directLinks

	absent   map[*registry.Tenant]time.Time // Until when each program without a session is awaited.
	memories map[*registry.Tenant][]int     // The descriptors of each program's connection memory.
}

// registerMemory keeps a program's connection memory, unread, in case the program dies.
func (ts *tenants) registerMemory(s *session, memory []int) (reply control.Reply) {
	if len(memory) == 0 {
		return control.Reply{Error: control.Refuse(syscall.EINVAL, "the request has no descriptors; use package libos")}
	}
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.setMemory(s.tenant, memory)
	return reply
}

// setMemory takes ownership of the descriptors, and closes those that the tenant had before.
func (ts *tenants) setMemory(t *registry.Tenant, memory []int) {
	unixmsg.CloseAll(ts.takeMemory(t))
	if len(memory) > 0 {
		ts.memories[t] = memory
	}
}

func (ts *tenants) takeMemory(t *registry.Tenant) []int {
	memory := ts.memories[t]
	delete(ts.memories, t)
	return memory
}

func (ts *tenants) closeMemories() {
	for _, memory := range ts.memories {
		unixmsg.CloseAll(memory)
	}
}

// tenantFor finds the absent tenant that a program was, or else makes one.
func (ts *tenants) tenantFor(peer peercred.Peer, attach *control.Attach) (*registry.Tenant, *control.Error) {
	t := ts.returning(peer, attach)
	if t == nil {
		return ts.newTenant(peer, attach)
	}
	if _, absent := ts.absent[t]; !absent {
		return nil, control.Refuse(syscall.EBUSY, "this program is still attached; try again")
	}
	delete(ts.absent, t)
	return t, nil
}

func (ts *tenants) returning(peer peercred.Peer, attach *control.Attach) *registry.Tenant {
	for t := range ts.registry.Tenants() {
		// A program that began as root may have changed its user since.
		if t.Token == attach.Token && !t.Finisher && (t.UID == peer.UID || t.UID == 0) {
			return t
		}
	}
	return nil
}

func (ts *tenants) newTenant(peer peercred.Peer, attach *control.Attach) (*registry.Tenant, *control.Error) {
	t := &registry.Tenant{Token: rand.Text(), UID: peer.UID}
	err := ts.registry.Admit(t)
	if err == nil && attach.Dedicated {
		if err = ts.registry.Dedicate(t, attach.Addrs...); err != nil {
			ts.registry.Evict(t)
		}
	}
	return t, err
}

// welcome makes s the tenant's session, and returns the first message for it.
func (ts *tenants) welcome(s *session, t *registry.Tenant) control.Reply {
	s.tenant, ts.sessions[t.Slot] = t, s
	reply := ts.network.updateFor(t)
	reply.Welcome = &control.Welcome{
		Token: t.Token, Loops: s.loops, MAC: ts.network.link.MAC, MTU: ts.network.mtu(), DNS: ts.network.welcomed.dns,
		Subscribes: ts.network.addressStack != nil, AnswersJoins: true, Finishes: len(ts.config.FinisherArgs) > 0, Dedicated: t.Addr.IsValid(),
		Served: control.RangesOf(slices.Concat(ts.network.current.IPs(), ts.config.Pool)),
	}
	if t.Addr.IsValid() {
		reply.Welcome.MTU = ts.direct.smallestMTU()
	}
	return reply
}

func (ts *tenants) evict(t *registry.Tenant) {
	ts.direct.endLease(t)
	ts.setMemory(t, nil)
	ts.registry.Evict(t)
}

// startHolding restarts the wait for absent tenants. It is called when the keeper begins to admit programs, since none
// can attach before.
func (ts *tenants) startHolding() {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	for t := range ts.absent {
		ts.absent[t] = time.Now().Add(control.HoldTime)
	}
}

// lockAfterDraining takes the keeper's lock, and the caller must unlock it. It first waits until the last frames have
// been sent of each dead program for which conflicts is true.
func (ts *tenants) lockAfterDraining(c caller, conflicts func(*registry.Tenant) bool) {
	var dead []*session
	unlock := ts.lockFor(c)
	for _, s := range ts.sessions {
		if s.draining && conflicts(s.tenant) {
			dead = append(dead, s)
		}
	}
	unlock()
	for _, s := range dead {
		<-s.ended
	}
	c.account.queue.Lock()
	defer c.account.queue.Unlock()
	ts.mu.Lock()
}
