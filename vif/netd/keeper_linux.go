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

	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/internal/system/rundir"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/driver/rss"
	"github.com/duet/duet/nic/links"
	"github.com/duet/duet/vif/netd/internal/folder"
	"github.com/duet/duet/vif/netd/internal/orders"
	"github.com/duet/duet/vif/netd/internal/portmap"
	"github.com/duet/duet/vif/netd/internal/registry"
)

type keeper struct {
	config      Config
	log         *slog.Logger
	setup       *orders.Setup
	folder      *folder.Folder
	programPath string
	socketGroup int
	portmap     *portmap.Map
	portmapFd   int
	upgrades    chan chan<- error
	accounts    accounts
	host        *host  // nil unless the addresses are the kernel's
	agent       *agent // nil if they are

	mu       sync.Mutex
	registry *registry.Registry
	sessions map[portmap.Slot]*session
	absent   map[*registry.Tenant]time.Time // until when each is waited for
	unsaved  bool                           // the last save failed

	memories  map[*registry.Tenant][]int // the descriptors of each one's connection memory
	finishers map[*registry.Tenant]*finisherProcess
	finishing sync.WaitGroup     // their goroutines
	restored  []*finisherProcess // those of the last keeper, until they can be served
	inherited []*finisherProcess // those for the streams of the link's last user, until they can be started

	network    netconf.Network
	welcomed   welcomeSettings
	duplicates map[netip.Addr]struct{}

	vfs     []*vf
	vfUsers []int

	children           map[*child]struct{}
	holder             driver.Holder // changed only by the supervisor
	info               nic.Info
	loops              int
	hash               *rss.Table // over the loops, or nil; replaced, never changed
	forwarderPID       int
	restarts, upgraded uint64
	counters           map[string]uint64
}

// Run is the keeper. It serves until ctx ends, and leaves the leases in its
// folder, so that applications carry on with the next keeper.
func Run(ctx context.Context, config Config) error {
	link, err := links.Parse(config.Link)
	if err != nil {
		return err
	}
	config.Dir = rundir.Own(config.Dir)
	k := &keeper{
		config: config, log: cmp.Or(config.Log, slog.Default()), upgrades: make(chan chan<- error),
		setup:    &orders.Setup{Version: orders.Version, Link: link, VLAN: config.VLAN, Addrs: config.Network.Given().IPs(), DHCP: config.Network.DHCP, Pool: config.Pool, Borrowed: config.Network.Host, Queues: config.Queues, BusyPoll: config.BusyPoll},
		sessions: map[portmap.Slot]*session{}, absent: map[*registry.Tenant]time.Time{},
		memories: map[*registry.Tenant][]int{}, finishers: map[*registry.Tenant]*finisherProcess{},
		children: map[*child]struct{}{}, counters: map[string]uint64{}, duplicates: map[netip.Addr]struct{}{},
	}
	if err := k.configureNetwork(); err != nil {
		return err
	}
	policy := registry.Config{Pool: config.Pool, Quota: config.PortQuota, FirstUnprivileged: config.FirstUnprivilegedPort}
	if k.host != nil {
		defer k.host.Close()
		policy.Host = k.host
	}
	if err := k.configureVFs(); err != nil {
		return err
	}
	k.socketGroup, err = folder.LookupGroup(config.SocketGroup)
	if err != nil {
		return err
	}
	k.programPath, err = programPath()
	if err != nil {
		return err
	}
	k.folder, err = folder.Open(config.Dir, k.log)
	if err != nil {
		return err
	}
	defer k.folder.Close()
	defer k.closeMemories()
	memory, fd, err := newPublished("duet-portmap", portmap.Size)
	if err != nil {
		return err
	}
	defer func() { _, _ = unix.Munmap(memory), unix.Close(fd) }()
	k.portmap, k.portmapFd = portmap.In(memory), fd
	k.registry = registry.New(policy, k.portmap)
	// Before the first frame, or connections that are waiting for us would be reset.
	k.mu.Lock()
	k.restore(ctx)
	k.mu.Unlock()
	return k.serve(ctx)
}

func (k *keeper) serve(ctx context.Context) error {
	var workers sync.WaitGroup
	defer k.finishing.Wait()
	defer workers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	supervised, started := make(chan struct{}), make(chan error, 1)
	workers.Go(func() { k.tick(ctx, supervised) })
	workers.Go(func() {
		defer close(supervised)
		k.supervise(ctx, started)
	})
	if err := <-started; err != nil {
		return err
	}
	if k.agent != nil {
		workers.Go(func() { k.agent.run(ctx) })
		if err := k.agent.join(ctx); err != nil || ctx.Err() != nil {
			return err
		}
	}
	k.startHolding()
	k.resumeFinishers(ctx)
	k.startInherited(ctx)
	socket, err := k.folder.Listen(k.config.SocketMode, k.socketGroup)
	if err != nil {
		return err
	}
	if len(k.vfs) > 0 && k.config.Policy != nil {
		workers.Go(func() { k.balance(ctx) })
	}
	if k.config.Ready != nil {
		k.config.Ready(k.status)
	}
	k.log.Info("netd is ready", "link", k.setup.Link.String(), "addr", k.status().Netd.Addr, "dir", k.config.Dir, "pid", os.Getpid())
	socket.Serve(ctx, func(conn *net.UnixConn) { k.answer(ctx, conn) }, func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.save()
	})
	return nil
}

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
		k.beat()
		k.expireAbsent(ctx)
		k.mu.Unlock()
	}
}
