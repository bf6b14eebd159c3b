package engine

import (
	"bytes"
	"context"
	"crypto/rand"
	"log/slog"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/duet/duet/internal/addressing/dhcp"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/tcpip"
)

const (
	// maxAnswers bounds the datagrams that wait for the DHCP client.
	maxAnswers = 64
	// releaseTime lets the last message wait for the server's hardware address.
	releaseTime = 50 * time.Millisecond
)

// A leaseKeeper runs a DHCP client on the engine. It implements tcpip.Receiver and dhcp.Prober.
type leaseKeeper struct {
	loop    *Loop
	socket  *tcpip.UDPSocket
	answers chan []byte
	stop    context.CancelFunc
	done    chan struct{}

	mu     sync.Mutex
	client *dhcp.Client
}

// newLeaseKeeper binds the client's port, before the loops run.
func (e *Engine) newLeaseKeeper(mac nic.MAC) (k *leaseKeeper, err error) {
	k = &leaseKeeper{loop: e.loopOfUDP(dhcp.ClientPort), answers: make(chan []byte, maxAnswers), done: make(chan struct{})}
	config := dhcp.Config{MAC: mac, Identity: e.config.Identity, Check: e.config.CheckLease, Prober: k}
	_, _ = rand.Read(config.Seed[:]) // never fails
	k.client = dhcp.New(config)
	k.socket, err = k.loop.stack.BindDHCP(k)
	return k, err
}

func (k *leaseKeeper) start() {
	var ctx context.Context
	ctx, k.stop = context.WithCancel(context.Background())
	go k.run(ctx)
}

func (k *leaseKeeper) Datagram(from netip.AddrPort, payload []byte) {
	if from.Port() == dhcp.ServerPort && len(k.answers) < maxAnswers {
		k.answers <- bytes.Clone(payload)
		k.loop.readied = true
	}
}

func (k *leaseKeeper) Refused(syscall.Errno) {}

func (k *leaseKeeper) Probe(addr netip.Addr) {
	k.onStack(func(s *tcpip.Stack) { s.Probe(addr) })
}

func (k *leaseKeeper) Holder(addr netip.Addr) (mac nic.MAC, found bool) {
	k.onStack(func(s *tcpip.Stack) { mac, found = s.Holder(addr) })
	return mac, found
}

// onStack calls f under the loop's lock, and sends what follows from it.
func (k *leaseKeeper) onStack(f func(*tcpip.Stack)) {
	l := k.loop
	l.mu.Lock()
	defer l.mu.Unlock()
	now := clock()
	l.stack.Advance(now)
	f(l.stack)
	l.pushAt(now)
}

func (k *leaseKeeper) run(ctx context.Context) {
	defer close(k.done)
	for due := time.NewTimer(0); ; {
		var answer []byte
		select {
		case answer = <-k.answers:
		case <-due.C:
		case <-ctx.Done():
			return
		}
		due.Reset(k.step(answer))
	}
}

// step returns the time until the next is due.
func (k *leaseKeeper) step(answer []byte) time.Duration {
	k.mu.Lock()
	defer k.mu.Unlock()
	now, old := time.Duration(clock()), k.client.Lease()
	if answer != nil {
		k.client.Receive(now, answer)
	}
	question := k.client.Tick(now)
	if e, lease := k.loop.engine, k.client.Lease(); lease != old {
		e.reconfigure(func(n *network) { n.lease, n.release = lease, k.client.FutureRelease() })
		if lease == nil {
			slog.Warn("duet: the DHCP lease has ended; connections wait for another", "link", e.config.Name, "addr", old.Addr, "error", k.client.Trouble())
		} else if old == nil || old.Addr != lease.Addr {
			e.Announce()
			slog.Info("duet: DHCP gave an address", "link", e.config.Name, "addr", lease.Addr)
		}
	}
	k.send(question)
	return k.client.Next() - now
}

// send reports whether there was a message and it was taken. The client repeats those that matter.
func (k *leaseKeeper) send(d dhcp.Datagram) (taken bool) {
	if d.Payload != nil {
		k.onStack(func(*tcpip.Stack) { taken = k.socket.Send(d.Payload, d.To) == nil })
	}
	return taken
}

// setMAC follows a new link. A nil keeper has nothing to do.
func (k *leaseKeeper) setMAC(mac nic.MAC) {
	if k != nil {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.client.SetMAC(mac)
	}
}

// stopKeeping ends the client, and may give the lease back. A nil keeper has none.
func (k *leaseKeeper) stopKeeping(release bool) {
	if k == nil {
		return
	}
	k.stop()
	<-k.done
	k.mu.Lock()
	defer k.mu.Unlock()
	if release && k.send(k.client.Release()) {
		time.Sleep(releaseTime)
	}
}

// LeaseTrouble says why an engine that runs DHCP has no lease.
func (e *Engine) LeaseTrouble() error {
	e.leases.mu.Lock()
	defer e.leases.mu.Unlock()
	return e.leases.client.Trouble()
}
