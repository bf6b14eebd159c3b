package xdp

import (
	"slices"
	"sync"
	"time"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver/handover"
	"github.com/duet/duet/nic/driver/netdev"
	"github.com/duet/duet/nic/driver/rss"
	"github.com/duet/duet/nic/driver/vlan"
)

// drainLimit bounds how long Close waits for the device to send what was flushed.
const drainLimit = 250 * time.Millisecond

// running is what opened and resumed links have in common.
type running struct {
	info      nic.Info
	generic   bool
	network   vlan.Network
	queues    []*queue
	offered   []nic.Queue // queues, as the user sees them
	probe     *netdev.Probe
	steering  rss.Table
	firewall  *firewall // nil unless ports alone are taken
	closeOnce sync.Once

	counting sync.Mutex
	counters netdev.Counters
	closed   bool
}

// A link is one that this process opened.
type link struct {
	running
	filter
	device    device
	program   *program
	capture   capture // unused unless ports alone are taken
	watcher   *watcher
	endSignal handover.EndSignal
}

func newLink() (*link, error) {
	endSignal, err := handover.NewEndSignal()
	return &link{endSignal: endSignal}, err
}

func (l *running) Info() nic.Info { return l.info }

func (l *running) Up() bool { return l.probe.Up() && l.queues[0].sleeper.Err() == nil }

func (l *running) Queues() []nic.Queue {
	return slices.Clone(l.offered)
}

// longestFrame is that on the wire.
func (l *running) longestFrame() int { return nic.HeaderLen + l.network.Overhead() + l.info.MTU }

// start readies mapped queues for their user. The descriptors are those of [mapCopies], and
// those of the firewall if ports alone are taken.
func (l *running) start(index, copies, lost int, firewall *firewallDescriptors) error {
	reader, err := mapCopies(copies, lost, l.info.MTU, l.network.ID != 0)
	if err != nil {
		return err
	}
	l.queues[0].copies = reader
	if firewall != nil {
		if err := l.startFirewall(firewall, index); err != nil {
			return err
		}
	}
	l.network.Stripped = true
	for _, q := range l.queues {
		if err := q.watch(); err != nil {
			return err
		}
		l.offered = append(l.offered, l.network.Join(q))
	}
	l.steering.Queues = len(l.queues)
	// A runner in another network namespace cannot find the device, and does without these features.
	if device, here := netdev.Find(index, l.info.MAC); here {
		l.offerOffloads(device)
		l.learnSteering(device.Attrs().Name)
		l.counters = netdev.CountersOf(index)
	}
	return nil
}

// firewallDescriptors returns nil if the link takes whole addresses.
func (l *link) firewallDescriptors() *firewallDescriptors {
	if !l.portsOnly {
		return nil
	}
	d := &firewallDescriptors{flows: l.program.verdicts.FD(), senders: l.capture.senders, anchors: l.capture.anchors()}
	for _, ring := range l.capture.rings {
		d.rings = append(d.rings, ring.FD())
	}
	return d
}

// String names the modes that the kernel granted, which decide the speed.
func (l *running) String() string {
	switch {
	case l.generic:
		return "generic XDP, copy mode"
	case l.queues[0].zeroCopy:
		return "native XDP, zero-copy"
	default:
		return "native XDP, copy mode"
	}
}

// fail makes Receive report err and Wait return. Any goroutine may call it.
func (l *running) fail(err error) {
	for _, q := range l.queues {
		q.sleeper.Fail(err)
	}
}

// Close also undoes an open that stopped half-way.
func (l *link) Close() (err error) {
	l.closeOnce.Do(func() {
		l.endSignal.Close()
		if l.watcher != nil {
			l.watcher.close()
		}
		l.probe.Close()
		l.stopCounting()
		l.closeFilter()
		// The queues are drained first, because detaching the program resets many devices.
		deadline := time.Now().Add(drainLimit)
		for _, q := range l.queues {
			q.drain(deadline)
		}
		if l.program != nil {
			err = l.program.close()
			l.capture.close(l.program.claimed)
		}
		for _, q := range l.queues {
			q.close()
		}
		l.firewall.close()
	})
	return err
}
