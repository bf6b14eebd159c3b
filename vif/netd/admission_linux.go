package netd

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/duet/duet/internal/addressing"
	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/folder"
	"github.com/duet/duet/vif/netd/internal/registry"
)

// checkTimeout ends the duplicate checks for one lease early enough for the program to get a refusal before its own
// timeout.
const checkTimeout = control.Timeout * 4 / 5

// admission makes a tenant of a program that attaches, and gives up on tenants that do not attach again.
type admission struct {
	*common
	registry   *registry.Registry
	folder     *folder.Folder
	state      *stateFile
	network    *network
	forwarders *forwarders
	direct     *directLinks
	tenants    *tenants
	finishers  *finishers

	duplicates map[netip.Addr]struct{} // The addresses of the pool that another machine had at the last check.
}

// reserveAddrs finds a new program addresses of the pool that no other machine has (RFC 5227; RFC 4862
// section 5.4). It leaves them with an absent tenant, whose token it puts in attach.
func (ad *admission) reserveAddrs(ctx context.Context, c caller, attach *control.Attach) *control.Error {
	if !attach.Dedicated || len(ad.config.Pool) == 0 {
		return nil
	}
	ad.mu.Lock()
	defer ad.mu.Unlock()
	ad.expireAbsent(ctx)
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	// A program that is on a direct link would answer the probes for its own address.
	if ad.tenants.returning(c.Peer, attach) != nil || attach.VF != "" && (c.UID == 0 || slices.Contains(ad.direct.users, c.UID)) {
		return nil
	}
	for tried := map[netip.Addr]bool{}; ; {
		t, refusal := ad.tenants.newTenant(c.Peer, attach)
		if refusal != nil {
			return refusal
		}
		t.Name, t.PID = printableText(attach.Name, control.MaxNameLen), c.PID
		addr, known := ad.network.addressStack.firstDuplicate(ctx, t.Addrs(), tried)
		if !addr.IsValid() {
			for _, free := range t.Addrs() {
				delete(ad.duplicates, free)
			}
			ad.tenants.absent[t], attach.Token = time.Now().Add(control.Timeout), t.Token
			return nil
		}
		ad.registry.Evict(t)
		switch _, reported := ad.duplicates[addr]; {
		case !known:
			return control.Refuse(syscall.ETIMEDOUT, "netd could not check %s for duplicates; see its log, and try again", addr)
		case tried[addr]:
			return control.Refuse(syscall.EADDRINUSE, "another host on netd's link has %s; ask for another address, or change --pool or that host", addr)
		case !reported:
			ad.log.Error("another host on the link has an address of the pool; change --pool, or that host", "addr", addr)
		}
		tried[addr], ad.duplicates[addr] = true, struct{}{}
		ad.registry.OfferLast(addr)
	}
}

// firstDuplicate returns the first of addrs that is not free, if there is one, and whether its holder has answered.
// Those in taken are not asked for again. It releases the keeper's lock while it waits for answers.
func (a *addressStack) firstDuplicate(ctx context.Context, addrs []netip.Addr, taken map[netip.Addr]bool) (first netip.Addr, answered bool) {
	if i := slices.IndexFunc(addrs, func(addr netip.Addr) bool { return taken[addr] }); i >= 0 {
		return addrs[i], true
	}
	firstAmong := func(list []netip.Addr) int {
		return slices.IndexFunc(addrs, func(addr netip.Addr) bool { return slices.Contains(list, addr) })
	}
	for _, addr := range addrs {
		a.machine.BeginCheck(addr)
		defer a.machine.EndCheck(addr)
	}
	a.network.mu.Unlock()
	state := a.machine.Await(ctx, func(s *addressing.State) bool { return firstAmong(s.Duplicates) >= 0 || firstAmong(s.Tentative) < 0 })
	a.network.mu.Lock()
	if i := firstAmong(state.Duplicates); i >= 0 {
		return addrs[i], true
	}
	if i := firstAmong(state.Tentative); i >= 0 {
		return addrs[i], false
	}
	return netip.Addr{}, false
}

func (ad *admission) admit(ctx context.Context, s *session, attach *control.Attach, privileged bool, inherited *inheritance) (control.Reply, *control.Error) {
	defer ad.lockFor(s.caller)()
	if s.loops != ad.network.loops {
		return control.Reply{}, control.Refuse(syscall.EAGAIN, "the link has just changed; try again")
	}
	ad.expireAbsent(ctx)
	t, err := ad.tenants.tenantFor(s.Peer, attach)
	if err != nil {
		return control.Reply{}, err
	}
	t.Name, t.PID, t.Privileged, t.Takeover = printableText(attach.Name, control.MaxNameLen), s.PID, privileged, attach.Takeover
	t.GID = s.GID
	reply := ad.tenants.welcome(s, t)
	welcome := reply.Welcome
	if len(inherited.memory) > 0 && slices.Equal(inherited.addrs, t.Addrs()) {
		// Until the program has adopted the streams and registered its own memory, they exist only in this memory.
		ad.tenants.setMemory(t, inherited.memory)
		welcome.Inherited, inherited.taken = len(inherited.memory), true
	}
	ad.direct.reconcile(t, attach.VF)
	welcome.LostPorts, welcome.LostBlocks = ad.registry.Reconcile(t, attach.Claims, attach.Blocks)
	ad.state.save()
	ad.forwarders.updateAll()
	ad.log.Info("attached", "name", t.Name, "pid", t.PID, "uid", t.UID, "addr", reply.Network.First().Addr())
	return reply, nil
}

// restore loads the last keeper's tenants. A failure is not fatal, because programs claim their ports again when they
// attach.
func (ad *admission) restore(ctx context.Context) {
	state, err := ad.state.load()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		ad.log.Error("cannot read the saved leases; starting without them", "cause", err)
	}
	if err != nil || state.Addr != ad.network.identifyingAddr() {
		state.Tenants = nil
	}
	unclaimed := ad.folder.Finishers()
	for i, t := range state.Tenants {
		state.Tenants[i].Finisher = unclaimed[t.Token]
	}
	for _, t := range ad.registry.Restore(state.Tenants) {
		delete(unclaimed, t.Token)
		if t.Finisher {
			ad.finishers.byTenant[t] = newFinisherProcess(t)
			ad.finishers.restored = append(ad.finishers.restored, ad.finishers.byTenant[t])
		} else {
			ad.tenants.absent[t] = time.Now().Add(addressing.JoinTimeout + control.HoldTime)
		}
	}
	for token := range unclaimed {
		ad.folder.RemoveFinisher(token)
	}
	ad.expireAbsent(ctx)
}

// expireAbsent gives up on programs that have died, or have not attached again in time. A program that is
// outside netd's pid namespace has pid zero here, so its death is noticed only when that time is over.
func (ad *admission) expireAbsent(ctx context.Context) {
	before := len(ad.tenants.absent)
	for t, until := range ad.tenants.absent {
		// A direct link stays with its holder for as long as that lives, since it may have it open.
		overdue := time.Now().After(until) && (t.VF == "" || t.PID == 0)
		dead := t.PID > 0 && errors.Is(syscall.Kill(t.PID, 0), syscall.ESRCH)
		// A program that is stopped or frozen cannot attach yet, and on the kernel it would keep its ports too.
		// Programs of the first release do not mark themselves present.
		if overdue && !dead && (control.IsPresent(ad.config.Dir, t.Token) || isStopped(t.PID)) {
			ad.tenants.absent[t] = time.Now().Add(control.HoldTime)
		} else if overdue || dead {
			ad.log.Info("a program did not return", "name", t.Name, "pid", t.PID)
			delete(ad.tenants.absent, t)
			if !dead || !ad.finishers.takeOver(ctx, t) {
				ad.tenants.evict(t)
			}
		}
	}
	if len(ad.tenants.absent) != before {
		ad.state.save()
	}
}

// isStopped reports whether a signal or a debugger has stopped a process.
func isStopped(pid int) bool {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	// The state follows the command's name, which is in parentheses and may hold any character (proc_pid_stat(5)).
	rest := string(stat[bytes.LastIndexByte(stat, ')')+1:])
	return strings.HasPrefix(rest, " T") || strings.HasPrefix(rest, " t")
}
