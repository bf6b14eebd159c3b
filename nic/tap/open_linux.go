package tap

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
)

// maxQueues is the kernel's MAX_TAP_QUEUES.
const maxQueues = 256

// Open attaches to the named TAP device in the calling thread's network
// namespace. If there is none it creates one and brings it up; that one goes
// with the link. The link has o.Queues queues, or one if that is zero or the
// device was made without multi_queue.
func Open(name string, o nic.Options) (nic.Link, error) {
	// As dev_valid_name, and without the % that asks the kernel to pick a number.
	if name == "" || name == "." || name == ".." || len(name) >= unix.IFNAMSIZ || strings.ContainsAny(name, "/:% \t\n\v\f\r\x00") {
		return nil, fmt.Errorf("open tap:%q: %w; use a name of 1 to 15 bytes without spaces, '/', ':' or '%%'", name, unix.EINVAL)
	}
	l := &link{}
	if err := l.open(name, o); err != nil {
		_ = l.Close()
		return nil, fmt.Errorf("open tap:%s: %w", name, err)
	}
	return l, nil
}

type link struct {
	info      nic.Info
	queues    []*queue
	closeOnce sync.Once
}

func (l *link) open(name string, o nic.Options) error {
	if len(o.Addrs) == 0 {
		return fmt.Errorf("%w: no address; set DUET_ADDR", unix.EINVAL)
	}
	count := min(max(o.Queues, 1), maxQueues)
	r := request{name: name, multiQueue: count > 1}
	existing, err := netlink.LinkByName(name)
	switch {
	case errors.As(err, &netlink.LinkNotFoundError{}):
		r.create = true
	case err != nil:
		return fmt.Errorf("look up the device: %w", err)
	default:
		if r.multiQueue, err = checkExisting(existing); err != nil {
			return err
		}
	}
	if !r.multiQueue {
		count = 1
	}
	created := r.create
	for range count {
		q, err := openQueue(r)
		if err != nil {
			return err
		}
		l.queues = append(l.queues, q)
		r.create = false
	}
	device, err := netlink.LinkByName(name)
	if err != nil {
		return fmt.Errorf("look up the device: %w", err)
	}
	if created {
		if err := netlink.LinkSetUp(device); err != nil {
			return fmt.Errorf("bring the device up: %w", err)
		}
	}
	l.info = nic.Info{MAC: o.StableMAC(), MTU: min(device.Attrs().MTU, nic.MaxMTU), Checksum: true, Segmentation: true}
	return nil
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

func (l *link) Info() nic.Info { return l.info }

func (l *link) Queues() []nic.Queue {
	queues := make([]nic.Queue, len(l.queues))
	for i, q := range l.queues {
		queues[i] = q
	}
	return queues
}

func (l *link) Close() (err error) {
	l.closeOnce.Do(func() {
		for _, q := range l.queues {
			err = cmp.Or(q.close(), err)
		}
	})
	return err
}
