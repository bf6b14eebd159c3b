package xdp

import (
	"fmt"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/ethtool"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/driver/vlan"
)

// checkVLANFilter refuses a device that would drop the network's frames before any hook sees them.
func (d device) checkVLANFilter(id uint16) error {
	if err := vlan.Check(id); id == 0 || err != nil {
		return err
	}
	if filter := d.features[ethtool.FiltersTags]; filter.On && !slices.Contains(d.hostVLANs(), int(id)) {
		command := fmt.Sprintf("`ip link add link %s type vlan id %d`", d.name, id)
		if filter.Changeable {
			command = fmt.Sprintf("`ethtool -K %s rx-vlan-filter off` or %s", d.name, command)
		}
		return fmt.Errorf("%w: the device drops the VLANs that the host is not on; run %s", unix.EINVAL, command)
	}
	return nil
}

// checkTagsVisible refuses a device on which an XDP program could not tell the VLANs apart,
// because it sees a tag only if that is still in the frame. If mustStop, the device can be told to leave them there.
func (d device) checkTagsVisible(o driver.Options) (mustStop bool, err error) {
	strip := d.features[ethtool.StripsTags]
	switch {
	case d.hardware && strip.On && strip.Changeable:
		return true, nil
	case o.VLAN == 0:
		// A lent link has no better hook to go to.
		if d.hardware && strip.On && !o.Lent && (!d.features[ethtool.FiltersTags].On || len(d.hostVLANs()) > 0) {
			return false, fmt.Errorf("%w: the device always takes VLAN tags off, so XDP would take other VLANs' frames for untagged ones; use hook=tc", unix.EINVAL)
		}
	case slices.Contains([]string{"bridge", "macvlan", "macvtap", "ipvlan", "vlan", "bond"}, d.kind):
		return false, fmt.Errorf("%w: the kernel takes VLAN tags off before XDP on a %s device sees them; use hook=tc, or name the interface beneath it", unix.EINVAL, d.kind)
	case strip.On && d.kind == "veth": // whose sender decides
		return false, fmt.Errorf("%w: the device takes VLAN tags off before XDP sees them; use hook=tc, or run `ethtool -K %s rxvlan off`, and `ethtool -K PEER txvlan off` at the other end", unix.EINVAL, d.name)
	case strip.On:
		return false, fmt.Errorf("%w: the device takes VLAN tags off before XDP sees them; use hook=tc, or make a VLAN device with `ip link add`, name that, and unset DUET_VLAN", unix.EINVAL)
	}
	return false, nil
}

// stopStripping leaves it to the kernel to take the tags off the host's frames.
func (d device) stopStripping() error {
	if err := ethtool.DisableTagStripping(d.name); err != nil {
		return fmt.Errorf("turn rxvlan off, so that XDP sees VLAN tags: %w", err)
	}
	return nil
}

// hostVLANs returns the networks for which VLAN devices of the host's have opened the device's filter.
func (d device) hostVLANs() (ids []int) {
	links, _ := netlink.LinkList()
	for _, l := range links {
		if v, ok := l.(*netlink.Vlan); ok && v.ParentIndex == d.index {
			ids = append(ids, v.VlanId)
		}
	}
	return ids
}
