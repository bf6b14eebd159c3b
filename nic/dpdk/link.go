//go:build dpdk && linux && cgo

package dpdk

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/sysfs"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/driver/rss"
	"github.com/duet/duet/nic/driver/vlan"
)

const (
	// Close offers the last frames for up to drainLimit, and then gives the
	// device lingerTime to fetch them.
	drainLimit = 200 * time.Millisecond
	lingerTime = 20 * time.Millisecond
)

// Built says whether this binary has DPDK.
const Built = true

// Open opens a DPDK device: a PCI address or the name of a virtual device,
// either followed by the driver's arguments.
//
//	0000:03:00.0
//	0000:03:00.0,mtu=9000
//	net_af_packet0,iface=eth1
//	net_tap0,iface=duet0
//	net_memif0,role=server,socket=/run/duet.memif
//
// The argument mtu is Duet's own, as a DPDK port has no MTU to inherit.
// A PCI device gets up to nine seconds to find its carrier.
// Interfaces and sockets are those of the calling thread's network namespace.
func Open(device string, o driver.Options) (nic.Link, error) {
	l, err := open(device, o, prepare)
	if err != nil {
		return nil, fmt.Errorf("open dpdk:%s: %w", strings.Trim(strconv.Quote(device), `"`), err)
	}
	return l, nil
}

type link struct {
	driver.StateVar
	port     *port
	queues   []*queue
	offered  []nic.Queue // queues, as the user sees them
	network  vlan.Network
	steering rss.Table

	failure atomic.Pointer[error] // set once the device is lost
	closing atomic.Bool
	asking  sync.Mutex // held by the calls that use the port beside the queues
	claim   []int      // see [link.Claim]
	counts  portDrops  // as last read
	monitor *monitor
}

func open(text string, o driver.Options, prepare func(*device, driver.Options) (*profile, error)) (*link, error) {
	d, err := parseDevice(text)
	if err != nil {
		return nil, err
	}
	if o.PortsOnly {
		return nil, fmt.Errorf("%w: the stack is a separate machine on a DPDK port, and cannot share the kernel's address; use an xdp: link, or set DUET_ADDR to an address or dhcp", unix.EINVAL)
	}
	if err := vlan.Check(o.VLAN); err != nil {
		return nil, err
	}
	control.Lock()
	defer control.Unlock()
	if attached[d.name] {
		return nil, fmt.Errorf("%w; close this process's other link to %s, or name another device", unix.EBUSY, d.name)
	}
	profile, err := prepare(d, o)
	if err != nil {
		return nil, err
	}
	l := &link{network: vlan.Network{ID: o.VLAN}}
	if err = startEAL(needsOf(sysfs.Host, d), false); err == nil {
		l.port, err = openPort(d, profile)
	}
	if err == nil {
		l.steering = l.port.steering()
		err = l.addQueues()
	}
	if err == nil {
		err = l.SetFilter(nic.Filter{Addrs: o.Addrs})
	}
	if err != nil {
		_ = l.release(profile)
		return nil, err
	}
	l.monitor = startMonitor(l)
	return l, nil
}

func (l *link) addQueues() error {
	source, fds := l.wakeDescriptors()
	for index, ring := range l.port.rings {
		sleeper, err := newSleeper(source, fds[index])
		if err != nil {
			return fmt.Errorf("%w; raise ulimit -n", err)
		}
		q := newQueue(l, ring, sleeper)
		l.queues, l.offered = append(l.queues, q), append(l.offered, l.network.Join(q))
	}
	return nil
}

// wakeDescriptors falls back to the timer unless each queue has a descriptor
// of its own, of a kind that we know how to clear.
func (l *link) wakeDescriptors() (wakeSource, []int) {
	source, fds := l.port.profile.wake, make([]int, len(l.port.rings))
	for index := range fds {
		fd := l.port.interruptFD(index)
		kind, _ := os.Readlink("/proc/self/fd/" + strconv.Itoa(fd))
		if fd <= 0 || slices.Contains(fds, fd) || source == wakeByInterrupt && kind != "anon_inode:[eventfd]" {
			return wakeByTimer, fds
		}
		fds[index] = fd
	}
	return source, fds
}

// fail gives every queue an error, unless they have one.
func (l *link) fail(err error) {
	l.failure.CompareAndSwap(nil, &err)
	for _, q := range l.queues {
		q.sleeper.interrupt()
	}
}

func (l *link) err() error {
	if err := l.failure.Load(); err != nil {
		return *err
	}
	return nil
}

func (l *link) Info() nic.Info { return l.port.info }

// String says how the port is driven.
func (l *link) String() string {
	wake := map[wakeSource]string{
		wakeByTimer:      "polled on a timer when idle",
		wakeByInterrupt:  "polled on a timer when idle, until its interrupt is seen to work",
		wakeByDescriptor: "woken by the kernel",
	}
	return fmt.Sprintf("DPDK's %s, %s", l.port.driver, wake[l.queues[0].sleeper.source])
}

func (l *link) Up() bool {
	l.asking.Lock()
	defer l.asking.Unlock()
	switch {
	case l.closing.Load() || l.err() != nil:
		return false
	case l.port.profile.kernel != nil:
		return l.port.profile.kernel.Up()
	case l.port.device.bus == pciBus: // Each question to such a driver may be a message to firmware or to the host.
		state, _ := l.State()
		return !state.Down
	default:
		return l.port.hasCarrier()
	}
}

// beginClose reports whether it is the first call. After it, callers that hold the lock asking leave the port alone.
func (l *link) beginClose() bool {
	l.asking.Lock()
	defer l.asking.Unlock()
	return !l.closing.Swap(true)
}

func (l *link) Queues() []nic.Queue { return slices.Clone(l.offered) }

func (l *link) Close() error {
	if !l.beginClose() {
		return net.ErrClosed
	}
	l.monitor.close()
	l.dropClaim()
	if l.err() == nil {
		l.drain()
	}
	control.Lock()
	defer control.Unlock()
	if err := l.release(l.port.profile); err != nil && l.err() == nil {
		return fmt.Errorf("close dpdk:%s: %w", l.port.device.name, err)
	}
	return nil
}

func (l *link) drain() {
	start := time.Now()
	for _, q := range l.queues {
		for q.offerBacklog() && time.Since(start) < drainLimit {
			time.Sleep(time.Millisecond)
		}
	}
	if !l.port.profile.synchronous {
		time.Sleep(lingerTime)
	}
}

// release undoes as much as open did. The caller holds control.
func (l *link) release(profile *profile) (err error) {
	for _, q := range l.queues {
		q.sleeper.close()
	}
	if l.port != nil {
		err = l.port.close()
	}
	profile.kernel.Close()
	if profile.release != nil {
		profile.release()
	}
	return err
}
