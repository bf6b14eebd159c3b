package tap

import (
	"errors"
	"fmt"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/driver/handover"
)

const format handover.Format = "tap2"

// The order of a handover's descriptors.
const (
	endSignalAt = iota
	queuesAt
)

// state is what a runner cannot learn from the descriptors.
type state struct {
	Index int32
	MTU   uint16
	VLAN  uint16
	MAC   nic.MAC
}

// Hold opens the link as [Open] does, with at most 249 queues, for runners to
// [Resume]. The handover has one descriptor, and one more for each queue.
//
// A runner that is killed loses its last received batch, as the device keeps no
// copy. The holder's Close removes a device that Hold created. A lasting device
// cannot be taken from a runner that keeps the descriptors.
func Hold(name string, o driver.Options) (driver.Holder, error) {
	o.Queues = min(o.Queues, driver.MaxDescriptors-queuesAt)
	d, err := openDevice(name, o)
	if err != nil {
		return nil, err
	}
	h := &holder{device: d}
	h.handover, err = d.share()
	if err == nil && d.created {
		h.remover, err = netlink.NewHandle(unix.NETLINK_ROUTE)
	}
	if err != nil {
		_ = h.Close()
		return nil, fmt.Errorf("open tap:%s: %w", name, err)
	}
	return h, nil
}

func (d *device) share() (driver.Handover, error) {
	if queuesAt+len(d.queues) > driver.MaxDescriptors {
		return driver.Handover{}, fmt.Errorf("%w: a link of %d queues cannot be handed over", errors.ErrUnsupported, len(d.queues))
	}
	s := state{Index: int32(d.index), MTU: uint16(d.info.MTU), VLAN: d.vlan, MAC: d.info.MAC}
	return handover.Pack(format, s, append([]int{endSignalAt: d.endSignal.RunnerEnd()}, d.queues...))
}

type holder struct {
	device    device
	handover  driver.Handover
	remover   *netlink.Handle // in the device's namespace, if Hold created it
	closeOnce sync.Once
}

func (h *holder) Handover() driver.Handover { return handover.Clone(h.handover) }

func (h *holder) Close() error {
	h.closeOnce.Do(func() {
		h.device.endSignal.Signal()
		if h.remover != nil {
			// If the device is gone, its index may be another's. If this
			// fails, the device still goes with its last descriptor.
			if checkAttached(h.device.queues[0]) == nil {
				_ = h.remover.LinkDel(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: h.device.index}})
			}
			h.remover.Close()
		}
		h.device.close()
	})
	return nil
}
