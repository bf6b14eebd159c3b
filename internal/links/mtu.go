package links

import (
	"net"
	"strconv"
	"strings"

	"github.com/duet/duet/nic"
)

// ExpectedMTU returns the MTU that the link would have, without opening it.
func (n Name) ExpectedMTU() int {
	const ethernet = 1500
	iface := n.Device
	for argument := range strings.SplitSeq(n.Device, ",") {
		switch key, value, _ := strings.Cut(argument, "="); key {
		case "iface":
			iface = value
		case "mtu":
			if mtu, err := strconv.Atoi(value); err == nil {
				return mtu
			}
		}
	}
	if found, err := net.InterfaceByName(iface); err == nil {
		return min(found.MTU, nic.MaxMTU)
	}
	return ethernet
}
