package nfs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/duet/duet/ext4"
	"github.com/duet/duet/ext4/internal/handle"
	"github.com/duet/duet/ext4/internal/volume"
)

const (
	maxConnections = 1024
	// serverMemory bounds the buffers of all calls in progress.
	serverMemory = 256 << 20
	acceptPause  = 100 * time.Millisecond
)

var loopback = []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("::1/128")}

// Config says who may use an export.
type Config struct {
	// Clients are the addresses that may connect. If there are none, only
	// loopback may. An IPv4 client needs an IPv4 prefix, on any listener, and a
	// link-local prefix holds for every interface. A client on a Unix socket
	// counts as 127.0.0.1.
	Clients []netip.Prefix
	// Insecure lets a client call from any port. Without it, a client must use
	// a port below 1024, as a kernel does and as only root can; on a Unix
	// socket, it must run as root or as this program's user. A client states
	// its own user, so with Insecure every user of an admitted machine can act
	// as any other, and as root.
	Insecure bool
	// SquashRoot treats a client's user 0 and group 0 as 65534. Without it,
	// they may do anything, which a new volume needs: its root belongs to user 0.
	SquashRoot bool
	// Portmap, if set, is a second listener, for port 111. Clients ask there for
	// the first listener's port, so they need not be told it.
	Portmap net.Listener
}

// Serve exports fsys on ln until ctx ends or a listener fails. Then it closes
// the listeners, finishes the calls in progress and syncs the volume, which
// stays open. It returns nil if ctx was the reason and the sync succeeded.
func (c Config) Serve(ctx context.Context, ln net.Listener, fsys *ext4.FS) error {
	s := newServer(c, fsys, addrPort(ln.Addr()).Port())
	group, ctx := errgroup.WithContext(ctx)
	for _, ln := range []net.Listener{ln, c.Portmap} {
		if ln != nil {
			group.Go(func() error { return s.accept(ctx, ln) })
		}
	}
	err := group.Wait()
	s.serving.Wait()
	return cmp.Or(err, fsys.Sync())
}

type server struct {
	fsys       *ext4.FS
	volume     *volume.Volume
	uuid       [16]byte
	clients    []netip.Prefix
	insecure   bool
	squashRoot bool
	port       uint16

	verifier    atomic.Uint64 // changes whenever unstable writes may have been lost
	memory      *semaphore.Weighted
	ahead       *semaphore.Weighted
	backlog     backlog
	connections *semaphore.Weighted
	serving     sync.WaitGroup
	replies     replyCache
	locks       nodeLocks
	mounts      mountList

	// These are separate, so that a client that is refused again and again does not hide a failing drive.
	refusals, failures limitedLog
}

func newServer(c Config, fsys *ext4.FS, port uint16) *server {
	s := &server{
		fsys: fsys, volume: handle.Of(fsys), uuid: fsys.Usage().UUID,
		clients: slices.Clone(c.Clients), insecure: c.Insecure, squashRoot: c.SquashRoot, port: port,
		memory: semaphore.NewWeighted(serverMemory), connections: semaphore.NewWeighted(maxConnections),
		ahead:   semaphore.NewWeighted(maxAhead),
		backlog: backlog{last: map[volume.Node]chan struct{}{}, failed: map[volume.Node]error{}},
	}
	if len(s.clients) == 0 {
		s.clients = loopback
	}
	s.newVerifier()
	return s
}

func (s *server) accept(ctx context.Context, ln net.Listener) error {
	closeListener := sync.OnceFunc(func() { _ = ln.Close() })
	defer closeListener()
	defer context.AfterFunc(ctx, closeListener)()
	for {
		conn, err := ln.Accept()
		switch {
		case err == nil:
			s.admit(ctx, conn)
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, syscall.EMFILE), errors.Is(err, syscall.ENFILE), errors.Is(err, syscall.ENOBUFS),
			errors.Is(err, syscall.ENOMEM), errors.Is(err, syscall.ECONNABORTED):
			time.Sleep(acceptPause)
		default:
			return fmt.Errorf("nfs: %w", err)
		}
	}
}

func (s *server) admit(ctx context.Context, conn net.Conn) {
	client := addrPort(conn.RemoteAddr())
	switch {
	case !slices.ContainsFunc(s.clients, func(p netip.Prefix) bool { return p.Contains(client.Addr()) }):
		s.refusals.log("nfs: refused a client; add its address to those that may connect", slog.Any("client", conn.RemoteAddr()))
	case !s.connections.TryAcquire(1):
		s.refusals.log("nfs: refused a client, as there are too many connections; close some", slog.Int("limit", maxConnections))
	default:
		s.serving.Go(func() {
			defer s.connections.Release(1)
			newConnection(s, conn, client, s.trusts(conn)).serve(ctx)
		})
		return
	}
	_ = conn.Close()
}

// addrPort returns an invalid address, which no prefix contains, for a kind that it does not know.
func addrPort(addr net.Addr) netip.AddrPort {
	if addr == nil {
		return netip.AddrPort{}
	}
	if network := addr.Network(); network == "unix" || network == "pipe" {
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), 0)
	}
	parsed, _ := netip.ParseAddrPort(addr.String())
	return netip.AddrPortFrom(parsed.Addr().Unmap().WithZone(""), parsed.Port())
}

// A limitedLog writes at most one warning in each logInterval, so that clients cannot fill the log.
type limitedLog struct{ next atomic.Int64 }

const logInterval = 10 * time.Second

func (c *limitedLog) log(message string, detail slog.Attr) {
	now, next := time.Now(), c.next.Load()
	if now.UnixNano() >= next && c.next.CompareAndSwap(next, now.Add(logInterval).UnixNano()) {
		slog.Warn(message, detail)
	}
}
