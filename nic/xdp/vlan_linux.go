package xdp

import (
	"fmt"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/ethtool"
	"github.com/duet/duet/nic/driver/vlan"
)

// checkVLAN refuses a device on which the program would not see the network's tags.
func (d device) checkVLAN(id uint16) error {
	if err := vlan.Check(id); id == 0 || err != nil {
		return err
	}
	if slices.Contains([]string{"bridge", "macvlan", "ipvlan", "vlan"}, d.kind) {
		return fmt.Errorf("%w: the kernel takes VLAN tags off before a %s device sees them; name the interface beneath it", unix.EINVAL, d.kind)
	}
	features, err := ethtool.Features(d.name)
	if err != nil {
		return fmt.Errorf("ask how the device treats VLAN tags: %w", err)
	}
	if strip := features[ethtool.StripsTags]; strip.On {
		cure := fmt.Sprintf("run `ethtool -K %s rxvlan off`", d.name)
		switch {
		case !strip.Changeable:
			cure = "make a VLAN device with `ip link add`, name that, and unset DUET_VLAN"
		case d.kind == "veth": // whose sender decides
			cure += ", and `ethtool -K PEER txvlan off` at the other end"
		}
		return fmt.Errorf("%w: the device takes VLAN tags off before XDP sees them; %s", unix.EINVAL, cure)
	}
	if filter := features[ethtool.FiltersTags]; filter.On && !d.hostIsOn(id) {
		command := fmt.Sprintf("`ip link add link %s type vlan id %d`", d.name, id)
		if filter.Changeable {
			command = fmt.Sprintf("`ethtool -K %s rx-vlan-filter off` or %s", d.name, command)
		}
		return fmt.Errorf("%w: the device drops the VLANs that the host is not on; run %s", unix.EINVAL, command)
	}
	return nil
}

// hostIsOn reports whether a VLAN device of the host's has opened the device's filter.
func (d device) hostIsOn(id uint16) bool {
	links, _ := netlink.LinkList()
	return slices.ContainsFunc(links, func(l netlink.Link) bool {
		v, ok := l.(*netlink.Vlan)
		return ok && v.ParentIndex == d.index && v.VlanId == int(id)
	})
}
