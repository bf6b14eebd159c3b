package netd

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/rundir"
	"github.com/duet/duet/nic/links"
	"github.com/duet/duet/vif/netd/internal/folder"
	"github.com/duet/duet/vif/netd/internal/orders"
	"github.com/duet/duet/vif/netd/internal/portmap"
	"github.com/duet/duet/vif/netd/internal/registry"
	"github.com/duet/duet/vif/netd/placement"
)

// common is what every part of the keeper has. Unless a comment says otherwise, mu guards the fields of all parts.
type common struct {
	config Config
	log    *slog.Logger
	mu     sync.Mutex
}

// lockFor takes the keeper's lock for a request that may save the state. Only one of a user's
// requests waits for the lock at a time, so replacing a dead forwarder never queues behind hundreds.
func (c *common) lockFor(from caller) (unlock func()) {
	from.account.queue.Lock()
	c.mu.Lock()
	return func() {
		c.mu.Unlock()
		from.account.queue.Unlock()
	}
}

// A keeper joins the parts together, starts them in order, and passes each caller to the right one.
// Each part uses only those that are listed before it.
type keeper struct {
	*common
	folder   *folder.Folder
	registry *registry.Registry
	sessions sessionTable
	accounts accounts

	network    *network
	forwarders *forwarders
	state      *stateFile
	direct     *directLinks
	tenants    *tenants
	finishers  *finishers
	supervisor *supervisor
	admission  *admission
	switches   *switches
	programs   *programs
}

// Run is the keeper. It serves until ctx ends. It leaves the leases in its
// folder, so that programs carry on with the next keeper.
func Run(ctx context.Context, config Config) error {
	link, err := links.Parse(config.Link)
	if err != nil {
		return err
	}
	socketGroup, err := folder.LookupGroup(config.SocketGroup)
	if err != nil {
		return err
	}
	program, err := programPath()
	if err != nil {
		return err
	}
	memory, fd, err := newSharedReadOnly("duet-portmap", portmap.Size)
	if err != nil {
		return err
	}
	defer func() { _, _ = unix.Munmap(memory), unix.Close(fd) }()
	config.Dir = rundir.Own(config.Dir)
	if config.Policy == nil {
		config.Policy = placement.NewPolicy()
	}

	k := &keeper{common: &common{config: config, log: cmp.Or(config.Log, slog.Default())}, sessions: sessionTable{}}
	setup := &orders.Setup{
		Version: orders.Version, Link: link, VLAN: config.VLAN, Addrs: config.Network.Given().IPs(), DHCP: config.Network.DHCP,
		Pool: config.Pool, HostAddrs: config.Network.Host, Queues: config.Queues, BusyPoll: config.BusyPoll,
	}
	k.network = &network{common: k.common, sessions: k.sessions, setup: setup}
	k.forwarders = &forwarders{
		common: k.common, sessions: k.sessions, network: k.network, portmap: portmap.In(memory), portmapFd: fd, setup: setup, programPath: program,
		processes: map[*forwarderProcess]struct{}{}, counters: map[string]uint64{},
	}
	k.network.forwarders = k.forwarders
	if err := k.network.start(); err != nil {
		return err
	}
	policy := registry.Config{Pool: config.Pool, Quota: config.PortQuota, FirstUnprivileged: config.FirstUnprivilegedPort}
	if hostShare := k.network.hostShare; hostShare != nil {
		defer hostShare.Close()
		policy.Host = hostShare
	}
	k.registry = registry.New(policy, k.forwarders.portmap)
	k.folder, err = folder.Open(config.Dir, k.log)
	if err != nil {
		return err
	}
	defer k.folder.Close()
	k.assemble()
	defer k.tenants.closeMemories()
	if err := k.direct.configure(); err != nil {
		return err
	}

	// The leases are restored before the first frame arrives, or connections that have waited for this keeper would be reset.
	k.mu.Lock()
	k.admission.restore(ctx)
	k.mu.Unlock()
	return k.serve(ctx, socketGroup)
}

// assemble makes the parts that need the registry or the folder.
func (k *keeper) assemble() {
	fw := k.forwarders
	k.state = &stateFile{common: k.common, folder: k.folder, registry: k.registry, network: k.network}
	k.direct = &directLinks{common: k.common, registry: k.registry, state: k.state, network: k.network, forwarders: fw}
	k.tenants = &tenants{
		common: k.common, registry: k.registry, sessions: k.sessions, network: k.network, direct: k.direct,
		absent: map[*registry.Tenant]time.Time{}, memories: map[*registry.Tenant][]int{},
	}
	k.finishers = &finishers{
		common: k.common, registry: k.registry, portmap: fw.portmap, sessions: k.sessions, folder: k.folder, state: k.state,
		network: k.network, forwarders: fw, direct: k.direct, tenants: k.tenants, programPath: fw.programPath,
		byTenant: map[*registry.Tenant]*finisherProcess{},
	}
	k.supervisor = &supervisor{
		common: k.common, forwarders: fw, network: k.network, finishers: k.finishers,
		setup: fw.setup, programPath: fw.programPath, upgrades: make(chan chan<- error),
	}
	k.admission = &admission{
		common: k.common, registry: k.registry, folder: k.folder, state: k.state, network: k.network, forwarders: fw,
		direct: k.direct, tenants: k.tenants, finishers: k.finishers, duplicates: map[netip.Addr]struct{}{},
	}
	k.switches = &switches{common: k.common, registry: k.registry, sessions: k.sessions, state: k.state, direct: k.direct}
	k.programs = &programs{
		common: k.common, registry: k.registry, portmap: fw.portmap, sessions: k.sessions, state: k.state, network: k.network,
		forwarders: fw, direct: k.direct, tenants: k.tenants, finishers: k.finishers, admission: k.admission, switches: k.switches,
	}
}

// serve starts a forwarder, waits for netd's addresses, and then admits programs until ctx ends.
func (k *keeper) serve(ctx context.Context, socketGroup int) error {
	var workers sync.WaitGroup
	defer k.finishers.running.Wait()
	defer workers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	supervised, started := make(chan struct{}), make(chan error, 1)
	workers.Go(func() { k.tick(ctx, supervised) })
	workers.Go(func() {
		defer close(supervised)
		k.supervisor.run(ctx, started)
	})
	if err := <-started; err != nil {
		return err
	}
	if k.network.addressStack != nil {
		workers.Go(func() { k.network.addressStack.run(ctx) })
		if err := k.network.addressStack.join(ctx); err != nil || ctx.Err() != nil {
			return err
		}
	}
	k.tenants.startHolding()
	k.finishers.resume(ctx)
	k.finishers.startInherited(ctx)
	socket, err := k.folder.Listen(k.config.SocketMode, socketGroup)
	if err != nil {
		return err
	}
	if len(k.direct.links) > 0 {
		workers.Go(func() { k.switches.balance(ctx) })
	}
	if k.config.Ready != nil {
		k.config.Ready(k.status)
	}
	k.log.Info("netd is ready", "link", k.network.setup.Link.String(), "addr", k.status().Netd.Addr, "dir", k.config.Dir, "pid", os.Getpid())
	socket.Serve(ctx, func(conn *net.UnixConn) { k.answer(ctx, conn) }, func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.state.save()
	})
	return nil
}

// tick sends the heartbeats and expires absent programs, until the supervisor has stopped.
func (k *keeper) tick(ctx context.Context, done <-chan struct{}) {
	ticker := time.NewTicker(heartbeat)
	defer ticker.Stop()
	for {
		select {
		case <-done:
			return
		case <-ticker.C:
		}
		k.mu.Lock()
		k.forwarders.checkHeartbeats()
		k.admission.expireAbsent(ctx)
		k.mu.Unlock()
	}
}
