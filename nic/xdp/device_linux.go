package xdp

import (
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/ethtool"
	"github.com/duet/duet/nic"
)

// A device is what Open must know of an interface.
type device struct {
	name          string
	index         int
	kind          string // as `ip link` calls it, or the driver's name for hardware
	mac           nic.MAC
	mtu           int
	queues        int
	queuesGuessed bool // queues is only an upper bound
}

func findDevice(name string) (device, error) {
	found, err := netlink.LinkByName(name)
	// The kernel refuses outright a name that no interface could have.
	if errors.As(err, &netlink.LinkNotFoundError{}) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ERANGE) {
		return device{}, fmt.Errorf("%w; name an interface that `ip link` lists", unix.ENODEV)
	}
	if err != nil {
		return device{}, fmt.Errorf("look up the interface: %w", err)
	}
	attrs := found.Attrs()
	if attrs.EncapType != "ether" || len(attrs.HardwareAddr) != len(nic.MAC{}) {
		return device{}, fmt.Errorf("%w: this is %s; name an Ethernet interface", unix.EMEDIUMTYPE, attrs.EncapType)
	}
	if attrs.Flags&net.FlagUp == 0 {
		return device{}, fmt.Errorf("%w; run `ip link set %s up`", unix.ENETDOWN, attrs.Name)
	}
	dev := device{
		name: attrs.Name, index: attrs.Index, kind: found.Type(),
		mac: nic.MAC(attrs.HardwareAddr), mtu: min(attrs.MTU, nic.MaxMTU),
	}
	if dev.kind == "device" {
		dev.kind, _ = ethtool.Driver(dev.name) // one that does not say is taken for a real wire
	}
	rx, tx, err := ethtool.Queues(dev.name)
	switch {
	case err != nil || rx == 0:
		dev.queues, dev.queuesGuessed = max(attrs.NumRxQueues, 1), true
	case tx < rx:
		// A socket transmits on the queue with its own number, or silently not at all.
		return device{}, fmt.Errorf("%w: %d receive queues but %d to transmit; even them out with `ethtool -L %s`", unix.EINVAL, rx, tx, dev.name)
	default:
		dev.queues = rx
	}
	return dev, nil
}

// passesOffloads reports whether frames may reach XDP as another kernel left
// them to its device: unsummed, and in the generic hook also uncut. (For native
// XDP, veth makes its peer cut them, and virtio_net turns both offloads off.)
func (d device) passesOffloads(generic bool) bool {
	return slices.Contains([]string{"veth", "netkit", "bridge", "macvlan", "ipvlan", "tuntap"}, d.kind) ||
		generic && d.kind == "virtio_net"
}

func (d device) checksumState(generic bool) nic.ChecksumState {
	if d.passesOffloads(generic) {
		return nic.ChecksumMaybeUnfinished
	}
	return nic.ChecksumUnknown
}
