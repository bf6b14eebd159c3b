package xdp

import (
	"errors"
	"fmt"
	"net"
	"runtime"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/ethtool"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
)

// A device is what Open must know of an interface.
type device struct {
	name       string
	index      int
	kind       string // as `ip link` calls it, or the driver's name for hardware
	hardware   bool
	mac        nic.MAC
	mtu        int
	carrier    bool
	hasProgram bool // of XDP
	features   map[string]ethtool.Feature

	queues, transmitQueues int
	queuesGuessed          bool // the two counts are only upper bounds
	maxQueues              int  // the most that queues can become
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
		name: attrs.Name, index: attrs.Index, kind: found.Type(), hardware: found.Type() == "device",
		mac: nic.MAC(attrs.HardwareAddr), mtu: min(attrs.MTU, nic.MaxMTU),
		carrier: attrs.RawFlags&unix.IFF_LOWER_UP != 0, hasProgram: attrs.Xdp != nil && attrs.Xdp.Attached,
	}
	if dev.hardware {
		dev.kind, _ = ethtool.Driver(dev.name) // one that does not say is taken for a real wire
	}
	dev.features, err = ethtool.Features(dev.name)
	if err != nil {
		return device{}, fmt.Errorf("ask for the device's offloads: %w", err)
	}
	dev.queues, dev.transmitQueues, err = ethtool.Queues(dev.name)
	if err != nil || dev.queues == 0 {
		dev.queues, dev.queuesGuessed = max(attrs.NumRxQueues, 1), true
		dev.transmitQueues = dev.queues
	}
	dev.maxQueues = max(attrs.NumRxQueues, dev.queues)
	return dev, nil
}

// queuesOn returns how many queues a link has on a hook, or at most has if the device's are guessed.
func (d device) queuesOn(h hook) int {
	switch {
	case h != tcHook:
		return d.queues
	case d.queuesGuessed:
		return min(d.queues, maxPacketQueues, runtime.NumCPU())
	}
	return min(d.queues, maxPacketQueues, max(d.transmitQueues, 1))
}

// checkXDP refuses a device on which neither XDP hook would work. If mustStop, the device has to stop stripping VLAN tags.
func (d device) checkXDP(o driver.Options) (mustStop bool, err error) {
	if d.transmitQueues < d.queues {
		// A socket transmits on the queue with its own number, or silently not at all.
		return false, fmt.Errorf("%w: %d receive queues but %d to transmit; even them out with `ethtool -L %s`", unix.EINVAL, d.queues, d.transmitQueues, d.name)
	}
	return d.checkTagsVisible(o)
}

// passesProgramOn reports whether the driver attaches a native program to its lower devices. An AF_XDP socket
// refuses the frames of any device but its own. Azure may add a virtual function beneath hv_netvsc at any time.
func (d device) passesProgramOn() bool { return d.kind == "bond" || d.kind == "hv_netvsc" }

// whyNativeLosesFrames returns "" unless the driver accepts a native program that could not deliver.
func (d device) whyNativeLosesFrames() string {
	switch {
	case d.passesProgramOn():
		return d.kind + " would pass a native XDP program on to the devices beneath it, whose frames no socket of its own can take"
	case slices.Contains([]string{"ixgbevf", "nicvf", "fbnic", "nfp"}, d.kind): // nfp can only with some firmware, and in zero-copy mode
		return d.kind + " runs XDP programs, but cannot redirect their frames to a socket"
	}
	return ""
}

// roundsBuffersDown reports whether the driver, in zero-copy mode, uses only the whole KiB of
// a chunk's room (SRRCTL.BSIZEPKT). That leaves 1,024 bytes of a small chunk, for the host's frames too.
func (d device) roundsBuffersDown() bool {
	return slices.Contains([]string{"igb", "igc", "ixgbe"}, d.kind)
}

// passesOffloads reports whether frames may reach the hook unsummed, as another kernel left them to its device
// or as a lower device has joined them. Past the native hook they may also be uncut. (For native
// XDP, veth makes its peer cut them, and virtio_net turns both offloads off.)
func (d device) passesOffloads(h hook) bool {
	return !d.hardware || h != nativeHook && (d.kind == "virtio_net" || d.kind == "net_failover" || d.passesProgramOn())
}

func (d device) checksumState(h hook) nic.ChecksumState {
	if d.passesOffloads(h) {
		return nic.ChecksumMaybeUnfinished
	}
	return nic.ChecksumUnknown
}
