package xdp

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/driver/netdev"
)

// Open takes the traffic for o.Addrs from every receive queue of an interface
// in the calling thread's network namespace. The interface's queues decide how
// many the link has, whatever o.Queues says. The link is a [nic.Filterer].
func Open(iface string, o driver.Options) (nic.Link, error) {
	l, err := newLink()
	if err != nil {
		return nil, explainOpen(iface, err)
	}
	// The watcher subscribes before any socket is bound, so that it cannot miss the interface's removal.
	l.watcher, err = newWatcher()
	if err == nil {
		err = l.open(iface, o, math.MaxInt)
	}
	if err == nil {
		err = l.start(l.device.index, l.program.copies.FD(), l.program.lost.FD(), l.firewallDescriptors())
	}
	if err != nil {
		_ = l.Close()
		return nil, explainOpen(iface, err)
	}
	l.watcher.start(l)
	return l, nil
}

func explainOpen(iface string, err error) error {
	if errors.Is(err, unix.EPERM) || errors.Is(err, unix.EACCES) {
		err = fmt.Errorf("%w; run as root or grant CAP_NET_ADMIN, CAP_NET_RAW and CAP_BPF (before Linux 6.6, CAP_PERFMON too)", err)
	}
	quoted := strconv.Quote(iface) // keeps any name on one line
	return fmt.Errorf("open xdp:%s: %w", quoted[1:len(quoted)-1], err)
}

func (l *link) open(iface string, o driver.Options, mostQueues int) error {
	dev, err := findDevice(iface)
	if err != nil {
		return err
	}
	if err := dev.checkVLAN(o.VLAN); err != nil {
		return err
	}
	if dev.queues > mostQueues && !dev.queuesGuessed {
		return errTooManyQueues
	}
	l.probe, err = netdev.NewProbe(dev.index)
	if err != nil {
		return err
	}
	last, err := openClaim(o.Claim)
	if err != nil {
		return err
	}
	defer last.close()
	tables, err := newTables(dev, o.PortsOnly, last)
	if err != nil {
		return err
	}
	l.program = &program{tables: tables}
	if err := l.filter.open(tables, dev, o); err != nil {
		return err
	}
	if err := l.program.attach(dev, o, last); err != nil {
		return err
	}
	l.network.ID = o.VLAN
	l.device, l.info, l.generic = dev, nic.Info{MAC: dev.mac, MTU: dev.mtu}, l.program.generic
	want := planLayout(dev, l.generic, lockBudget())
	for id := range dev.queues {
		s, err := createSocket(want)
		if err != nil {
			return err
		}
		// Before Linux 6.4 the rings of a bound socket cannot be mapped.
		q, err := mapQueue(s, l.longestFrame(), dev.checksumState(l.generic), unix.MAP_POPULATE)
		if err != nil {
			s.close()
			return err
		}
		q.supplyFillRing()
		q.collectFree()
		q.zeroCopy, err = s.bind(dev, id, l.generic)
		if err != nil {
			q.close()
			if id > 0 && dev.queuesGuessed && errors.Is(err, unix.EINVAL) {
				break // past the last queue in use
			}
			return err
		}
		l.queues = append(l.queues, q)
		if len(l.queues) > mostQueues {
			return errTooManyQueues
		}
		if err := l.program.steer(id, s); err != nil {
			return err
		}
	}
	if o.PortsOnly {
		// A queue has a ring of its own as far as a handover has room for the descriptors.
		rings := min(len(l.queues), max(2*(maxHeldQueues-len(l.queues))+1, 1))
		if err := l.capture.open(tables, rings); err != nil {
			return fmt.Errorf("prepare to pass new flows through the host's firewall: %w; that needs Linux 5.9 with CONFIG_BPF_STREAM_PARSER", err)
		}
	}
	l.program.claimed = false
	return nil
}

// whileBusy repeats try for as long as it says EBUSY, within ReleaseGrace, if it may wait.
func whileBusy(wait bool, try func() error) error {
	for deadline := time.Now().Add(ReleaseGrace); ; time.Sleep(2 * time.Millisecond) {
		if err := try(); !wait || !errors.Is(err, unix.EBUSY) || time.Now().After(deadline) {
			return err
		}
	}
}
