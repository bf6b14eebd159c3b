package tap

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/driver/handover"
	"github.com/duet/duet/nic/driver/netdev"
	"github.com/duet/duet/nic/driver/vlan"
)

// maxQueues is the kernel's MAX_TAP_QUEUES.
const maxQueues = 256

// Open attaches to the named TAP device in the calling thread's network
// namespace. If there is none it creates one and brings it up; that one goes
// with the link. The link has o.Queues queues, or one if that is zero or the
// device was made without multi_queue.
func Open(name string, o driver.Options) (nic.Link, error) {
	d, err := openDevice(name, o)
	if err != nil {
		return nil, err
	}
	l := &opened{link: link{info: d.info, network: vlan.Network{ID: o.VLAN}}, device: d}
	l.probe, err = netdev.NewProbe(d.index)
	if err == nil {
		err = l.addQueues(d.queues)
	}
	if err != nil {
		_ = l.Close()
		return nil, fmt.Errorf("open tap:%s: %w", name, err)
	}
	l.startCounting(d.index)
	l.watch()
	return l, nil
}

// An opened link has no holder, so its Close releases the device.
type opened struct {
	link
	device  device
	endOnce sync.Once
}

func (l *opened) Share() (driver.Handover, error) { return l.device.share() }
func (l *opened) Claim() (driver.Handover, error) { return l.device.claim() }

// KeepClaimed has nothing to do, as a TAP device lasts as long as any descriptor of it.
func (l *opened) KeepClaimed() {}

func (l *opened) Close() error {
	defer l.endOnce.Do(l.device.close)
	return l.link.Close()
}

// A device is a TAP device that this process has attached to.
type device struct {
	info      nic.Info
	index     int
	vlan      uint16
	created   bool
	endSignal handover.EndSignal
	queues    []int // descriptors
}

func openDevice(name string, o driver.Options) (device, error) {
	// These are the rules of the kernel's dev_valid_name. They also exclude the % that asks the kernel to pick a number.
	if name == "" || name == "." || name == ".." || len(name) >= unix.IFNAMSIZ || strings.ContainsAny(name, "/:% \t\n\v\f\r\x00") {
		return device{}, fmt.Errorf("open tap:%q: %w; use a name of 1 to 15 bytes without spaces, '/', ':' or '%%'", name, unix.EINVAL)
	}
	endSignal, err := handover.NewEndSignal()
	if err != nil {
		return device{}, fmt.Errorf("open tap:%s: %w", name, err)
	}
	d := device{vlan: o.VLAN, endSignal: endSignal}
	if err := d.open(name, o); err != nil {
		d.close()
		return device{}, fmt.Errorf("open tap:%s: %w", name, err)
	}
	return d, nil
}

func (d *device) open(name string, o driver.Options) error {
	if o.PortsOnly {
		return fmt.Errorf("%w: the stack is a separate machine on a TAP device, and cannot share the kernel's address; use an xdp: link, or set DUET_ADDR to an address or dhcp", unix.EINVAL)
	}
	if err := vlan.Check(o.VLAN); err != nil {
		return err
	}
	count := min(max(o.Queues, 1), maxQueues)
	r := request{name: name, multiQueue: count > 1}
	existing, err := netlink.LinkByName(name)
	switch {
	case errors.As(err, &netlink.LinkNotFoundError{}):
		r.create, d.created = true, true
	case err != nil:
		return fmt.Errorf("look up the device: %w", err)
	case claims(o.Claim, existing):
		r.multiQueue, err = d.succeed(o.Claim)
		if err != nil {
			return err
		}
	default:
		r.multiQueue, err = checkExisting(existing)
		if err != nil {
			return err
		}
	}
	if !r.multiQueue {
		count = 1
	}
	for len(d.queues) < count {
		fd, err := attach(r)
		if err != nil {
			return err
		}
		d.queues = append(d.queues, fd)
		r.create = false
	}
	found, err := netlink.LinkByName(name)
	if err != nil {
		return fmt.Errorf("look up the device: %w", err)
	}
	if d.created && found.Attrs().Flags&net.FlagUp == 0 {
		if err := netlink.LinkSetUp(found); err != nil {
			return fmt.Errorf("bring the device up: %w", err)
		}
	}
	d.index, d.info = found.Attrs().Index, infoFor(netdev.MAC("tap:"+name, o), min(found.Attrs().MTU, nic.MaxMTU))
	return nil
}

func infoFor(mac nic.MAC, mtu int) nic.Info {
	return nic.Info{MAC: mac, MTU: mtu, Checksum: true, Segmentation: true}
}

func (d *device) close() {
	d.endSignal.Close()
	if len(d.queues) > 0 {
		disableOffloads(d.queues[0])
	}
	for _, fd := range d.queues {
		_ = unix.Close(fd)
	}
}

// checkExisting refuses a device that the link could not have to itself.
func checkExisting(device netlink.Link) (multiQueue bool, err error) {
	tap, ok := device.(*netlink.Tuntap)
	switch {
	case !ok || tap.Mode != netlink.TUNTAP_MODE_TAP:
		return false, fmt.Errorf("%w: the interface of that name is no TAP device; pick another name", unix.EEXIST)
	case tap.Queues+tap.DisabledQueues > 0:
		// The kernel would let us join, and share the frames out between programs.
		return false, errBusy
	case tap.Attrs().Flags&net.FlagUp == 0:
		return false, fmt.Errorf("%w; run `ip link set %s up`", unix.ENETDOWN, tap.Name)
	}
	return tap.Flags&netlink.TUNTAP_MULTI_QUEUE != 0, nil
}
