package doctor

import (
	"encoding/binary"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// From the kernel's uapi/linux/netdev.h.
const (
	xdpRedirect, xdpZeroCopy = 2, 8

	netdevVersion, netdevGet       = 1, 1
	netdevIndex, netdevXDPFeatures = 1, 3
)

// xdpFeaturesOf asks what a driver offers, which Linux says since 6.3.
func xdpFeaturesOf(index int) (features uint64, known bool) {
	family, err := netlink.GenlFamilyGet("netdev")
	if err != nil {
		return 0, false
	}
	request := nl.NewNetlinkRequest(int(family.ID), 0)
	// Not nl.Genlmsg, which leaves stray bytes in a field that must be zero.
	request.AddRawData([]byte{netdevGet, netdevVersion, 0, 0})
	request.AddRawData(nl.NewRtAttr(netdevIndex, nl.Uint32Attr(uint32(index))).Serialize())
	replies, err := request.Execute(unix.NETLINK_GENERIC, 0)
	if err != nil || len(replies) == 0 {
		return 0, false
	}
	attrs, _ := nl.ParseRouteAttrAsMap(replies[0][nl.SizeofGenlmsg:])
	if value := attrs[netdevXDPFeatures].Value; len(value) == 8 {
		return binary.NativeEndian.Uint64(value), true
	}
	return 0, false
}
