package xdp

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/driver/netdev"
)

// carrierLimit bounds the wait for a carrier that a driver's reset has taken. 10GBASE-T needs about 6 s to negotiate.
const carrierLimit = 15 * time.Second

// Open takes the traffic for o.Addrs from every receive queue of an interface in the calling thread's network
// namespace. The device is IFACE[,hook=native|tc|generic][,copy]. The interface's queues decide how
// many the link has, whatever o.Queues says. The link is a [nic.Filterer] and a [driver.StateReporter].
func Open(device string, o driver.Options) (nic.Link, error) { return openOn(linux{}, device, o) }

func openOn(k kernel, device string, o driver.Options) (nic.Link, error) {
	l, err := newLink(k)
	if err != nil {
		return nil, explainOpen(device, err)
	}
	if err = l.open(device, o, math.MaxInt); err == nil {
		err = l.start(l.device.index, l.program.copies.FD(), l.program.lost.FD(), l.program.packetSockets(), l.firewallDescriptors())
	}
	if err != nil {
		_ = l.Close()
		return nil, explainOpen(device, err)
	}
	return l, nil
}

func explainOpen(device string, err error) error {
	if errors.Is(err, unix.EPERM) || errors.Is(err, unix.EACCES) {
		err = fmt.Errorf("%w; run as root or grant CAP_NET_ADMIN, CAP_NET_RAW and CAP_BPF (before Linux 6.6, CAP_PERFMON too)", err)
	}
	quoted := strconv.Quote(device) // keeps any name on one line
	return fmt.Errorf("open xdp:%s: %w", quoted[1:len(quoted)-1], err)
}

// An opening is one attempt to open a link.
type opening struct {
	*link
	name       deviceName
	options    driver.Options
	last       *claim
	mostQueues int
}

func (l *link) open(device string, o driver.Options, mostQueues int) error {
	name, err := parseDeviceName(device)
	if err != nil {
		return err
	}
	last, err := openClaim(o.Claim)
	if err != nil {
		return err
	}
	defer last.close()
	l.device, err = l.kernel.findDevice(cmp.Or(last.interfaceName(), name.iface))
	if err != nil {
		return err
	}
	// Before Linux 5.11, BPF maps and programs count as locked memory, and running out of that is EPERM.
	chargesMaps := l.kernel.isBefore(5, 11)
	if chargesMaps {
		l.kernel.raiseLockLimit()
	}
	err = (&opening{link: l, name: name, options: o, last: last, mostQueues: mostQueues}).run()
	if chargesMaps && errors.Is(err, unix.EPERM) && isPrivileged() {
		return fmt.Errorf("%w: before Linux 5.11, BPF maps count as locked memory (%s); raise `ulimit -l`, or grant CAP_SYS_RESOURCE", unix.ENOBUFS, err.Error())
	}
	return err
}

func isPrivileged() bool {
	return hasCapability(unix.CAP_NET_ADMIN) && hasCapability(unix.CAP_NET_RAW) && (hasCapability(unix.CAP_BPF) || hasCapability(unix.CAP_SYS_ADMIN))
}

func (o *opening) run() (err error) {
	dev := o.device
	if err := dev.checkVLANFilter(o.options.VLAN); err != nil {
		return err
	}
	o.probe, err = netdev.NewProbe(dev.index)
	if err != nil {
		return err
	}
	tables, err := newTables(o.kernel, dev, o.options.PortsOnly, o.last)
	if err != nil {
		return err
	}
	o.program = &program{tables: tables}
	if err := o.filter.open(tables, dev, o.options); err != nil {
		return err
	}
	if err := o.inheritPorts(o.last); err != nil {
		return err
	}
	o.network.ID, o.info = o.options.VLAN, nic.Info{MAC: dev.mac, MTU: dev.mtu}
	if err := o.useBestHook(); err != nil {
		return err
	}
	if o.options.PortsOnly {
		// A queue has a ring of its own as far as a handover has room for the descriptors.
		rings := min(len(o.queues), max(2*(maxHeldQueues-len(o.queues))+1, 1))
		if err := o.capture.open(tables, rings, o.hook); err != nil {
			return fmt.Errorf("prepare to pass new flows through the host's firewall: %w; that needs Linux 5.9 with CONFIG_BPF_STREAM_PARSER", err)
		}
	}
	if !o.program.claimed {
		o.last.release()
	}
	o.program.claimed = false
	o.awaitCarrier()
	o.expireInheritedPorts()
	return nil
}

// useBestHook tries each hook that suits the device, and notes why it has the one that works.
func (o *opening) useBestHook() error {
	hasTCX := o.kernel.hasTCX(o.device.index)
	hooks, reason, err := hooksToTry(o.name, o.device, o.options.Lent, hasTCX)
	if err != nil {
		return err
	}
	var refusals []string
	for _, h := range hooks {
		o.hook, o.remarks = h, nil
		if h == tcHook {
			err = o.useTC(hasTCX)
		} else {
			err = o.useXDP()
		}
		if err == nil {
			if refusals == nil {
				refusals = []string{reason}
			}
			o.remarks = append(refusals, o.remarks...)
			return nil
		}
		if stopsEveryHook(err) {
			return err
		}
		if h == hooks[len(hooks)-1] {
			break
		}
		refusals = append(refusals, fmt.Sprintf("the %s hook cannot be used: %v", h, err))
		o.undoHook()
	}
	if refusals != nil {
		return fmt.Errorf("%w (%s)", err, strings.Join(refusals, "; "))
	}
	return err
}

func (o *opening) undoHook() {
	_ = o.program.detach()
	for _, q := range o.queues {
		q.close()
	}
	o.queues, o.senders, o.program.claimed = nil, 0, false
}

func (o *opening) useXDP() error {
	dev := o.device
	strips, err := dev.checkXDP(o.options)
	if err != nil {
		return err
	}
	if dev.queues > o.mostQueues && !dev.queuesGuessed {
		return errTooManyQueues
	}
	if err := o.awaitFreeInterface(); err != nil {
		return err
	}
	if err := o.program.attachXDP(o.kernel, o.hook, dev, o.options, o.last); err != nil {
		return err
	}
	if strips {
		if err := dev.stopStripping(); err != nil {
			return err
		}
		o.remarks = append(o.remarks, "rxvlan was turned off, so that XDP sees VLAN tags")
	}
	count := o.countQueues()
	copyMode := o.name.copyMode || o.hook == genericHook
	want := planLayout(dev, o.hook, copyMode).fit(count, lockBudget())
	want.reserve = dev.hardware && !copyMode && !o.options.Lent // the host does not use a device that it lends
	if err := o.bindQueues(count, want, copyMode); err != nil {
		return err
	}
	for id, q := range o.queues {
		if err := o.program.steer(id, q.socket); err != nil {
			return err
		}
	}
	if o.hook == nativeHook && !copyMode && !o.queues[0].zeroCopy {
		o.remarks = append(o.remarks, "the driver has no zero-copy mode as it is set up")
	}
	return nil
}

// countQueues returns the number of receive queues now that the XDP program is attached, and sets senders if the
// driver has added some. virtio-net adds one for each processor. Those receive, but only XDP_TX can send on them.
func (o *opening) countQueues() int {
	dev := o.device
	count, own := dev.queues, dev.queues
	if now, err := o.kernel.findDevice(dev.name); err == nil {
		count = max(count, now.queues)
	}
	if cpus, _ := ebpf.PossibleCPU(); dev.kind == "virtio_net" && o.hook == nativeHook && dev.hasProgram && count > cpus {
		own = min(own, count-cpus) // they may have been added for the last link's program
	}
	if own < count {
		o.senders = own
	}
	return count
}

// useTC receives on packet sockets. The queues still have AF_XDP sockets, which send small frames more cheaply.
func (o *opening) useTC(hasTCX bool) error {
	dev := o.device
	if err := o.awaitFreeInterface(); err != nil {
		return err
	}
	if dev.sendsByPacketSocket() {
		o.senders = noSenders
	}
	count := dev.queuesOn(tcHook)
	if err := o.bindQueues(count, planLayout(dev, tcHook, true).fit(count, lockBudget()), true); err != nil {
		return err
	}
	return o.program.attachTC(o.kernel, dev, o.options, o.members.fd, len(o.queues), hasTCX)
}

// awaitFreeInterface refuses an interface on which another program takes frames in a way that would not make the attach fail.
func (o *opening) awaitFreeInterface() error {
	return whileBusy(!o.options.NoWait, func() error {
		if !o.last.keeps(o.device, tcHook) && InUse(o.device.index) {
			return fmt.Errorf("%w: another Duet program has the interface; stop it, or share the interface through netd", unix.EBUSY)
		}
		if o.hook != tcHook || o.last.keeps(o.device, nativeHook) || o.last.keeps(o.device, genericHook) {
			return nil
		}
		if now, err := o.kernel.findDevice(o.device.name); err != nil || !now.hasProgram {
			return err
		}
		return hasProgramError(unix.EBUSY, o.device)
	})
}

// bindQueues gives the link a socket on each of the device's first queues.
func (o *opening) bindQueues(count int, want layout, copyMode bool) error {
	dev := o.device
	for id := range count {
		s, err := createSocket(want)
		if err != nil {
			return err
		}
		// Before Linux 6.4 the rings of a bound socket cannot be mapped.
		q, err := mapQueue(s, o.longestFrame(), dev.checksumState(o.hook), unix.MAP_POPULATE)
		if err != nil {
			s.close()
			return err
		}
		q.supplyFillRing()
		q.collectFree()
		// An added queue goes with the program, perhaps before its socket. virtio-net would then keep a pointer
		// to the freed buffers of zero-copy mode (virtnet_xsk_pool_disable), and crash the kernel at the next attach.
		isAdded := o.senders > 0 && id >= o.senders
		q.zeroCopy, err = s.bind(o.kernel, dev, id, copyMode || isAdded)
		if err != nil {
			q.close()
			if id > 0 && dev.queuesGuessed && errors.Is(err, unix.EINVAL) {
				break // past the last queue in use
			}
			return err
		}
		o.queues = append(o.queues, q)
		if len(o.queues) > o.mostQueues {
			return errTooManyQueues
		}
	}
	return nil
}

// awaitCarrier waits for a port that its driver has reset, so that the stack's first frames are not lost.
func (o *opening) awaitCarrier() {
	isDown := func() bool {
		now, err := o.kernel.findDevice(o.device.name)
		return err == nil && !now.carrier
	}
	if !o.device.carrier || !isDown() {
		return
	}
	began := time.Now()
	for isDown() && time.Since(began) < carrierLimit {
		time.Sleep(10 * time.Millisecond)
	}
	outcome := "was back"
	if isDown() {
		outcome = "was not yet back"
	}
	o.remarks = append(o.remarks, fmt.Sprintf("the driver reset the port, and its carrier %s after %v", outcome, time.Since(began).Round(10*time.Millisecond)))
}

// whileBusy repeats try for as long as it says EBUSY, within ReleaseGrace, if it may wait.
func whileBusy(wait bool, try func() error) error {
	for deadline := time.Now().Add(ReleaseGrace); ; time.Sleep(2 * time.Millisecond) {
		if err := try(); !wait || !errors.Is(err, unix.EBUSY) || time.Now().After(deadline) {
			return err
		}
	}
}
