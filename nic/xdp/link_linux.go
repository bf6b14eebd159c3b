package xdp

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/driver/handover"
	"github.com/duet/duet/nic/driver/netdev"
	"github.com/duet/duet/nic/driver/rss"
	"github.com/duet/duet/nic/driver/vlan"
)

// drainLimit bounds how long Close waits for the device to send what was flushed.
const drainLimit = 250 * time.Millisecond

// running is what opened and resumed links have in common.
type running struct {
	driver.StateVar
	info      nic.Info
	hook      hook
	senders   int // if not zero, the queues from this one on send through packet sockets alone; see [noSenders]
	network   vlan.Network
	queues    []*queue
	offered   []nic.Queue // queues, as the user sees them
	probe     *netdev.Probe
	watcher   *netdev.Watcher
	steering  rss.Table
	firewall  *firewall // nil unless ports alone are taken
	closeOnce sync.Once
	// openedHere is false for a link that was resumed, whose holder opens it again if need be.
	openedHere bool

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
	kernel    kernel
	remarks   []string // why the link has its mode, and what opening it did to the device
	endSignal handover.EndSignal
}

func newLink(k kernel) (*link, error) {
	endSignal, err := handover.NewEndSignal()
	return &link{running: running{openedHere: true}, kernel: k, endSignal: endSignal}, err
}

func (l *running) Info() nic.Info { return l.info }

func (l *running) Up() bool { return l.probe.Up() && l.queues[0].sleeper.Err() == nil }

func (l *running) Queues() []nic.Queue {
	return slices.Clone(l.offered)
}

// longestFrame is that on the wire.
func (l *running) longestFrame() int { return nic.HeaderLen + l.network.Overhead() + l.info.MTU }

// start readies mapped queues for their user. The descriptors are those of [mapCopies], the packet
// sockets of the tc hook, and those of the firewall if ports alone are taken.
func (l *running) start(index, copies, lost int, packetSockets []int, firewall *firewallDescriptors) error {
	reader, err := mapCopies(copies, lost, l.info.MTU, l.network.ID != 0, l.noteUnserved)
	if err != nil {
		return err
	}
	l.queues[0].copies = reader
	for i, fd := range packetSockets {
		q := l.queues[i]
		// The AF_XDP socket receives nothing, so its ring's counter is free to keep the reader's place.
		q.packets, err = mapPacketReader(fd, q.rx.consumer, q.checksum)
		if err != nil {
			return err
		}
	}
	if now := l.probe.Settings(); !now.Gone {
		l.info.MAC = now.MAC // a handover has the one that the holder found
	}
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
	device, here := netdev.Find(index, l.info.MAC)
	if here {
		l.offerOffloads(device)
		l.learnSteering(device.Attrs().Name)
		l.counters = netdev.CountersOf(index)
	}
	if err := l.addPacketSenders(index, here); err != nil {
		return err
	}
	l.watcher = l.probe.Watch(l.follow)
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
	case l.hook == tcHook:
		return "tc hook, packet socket"
	case l.hook == genericHook:
		return "generic XDP, copy mode"
	case l.queues[0].zeroCopy:
		return "native XDP, zero-copy"
	default:
		return "native XDP, copy mode"
	}
}

// String names the mode, and says why the link has it.
func (l *link) String() string {
	return strings.Join(append([]string{l.running.String()}, l.remarks...), "; ")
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
		l.watcher.Close()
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
