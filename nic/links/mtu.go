package links

import (
	"net"
	"strconv"
	"strings"

	"github.com/duet/duet/nic"
)

// ExpectedMTU returns the MTU that the link would have, without opening it.
func (n Name) ExpectedMTU() int {
	const ethernet, leastForIPv4 = 1500, 68
	iface := n.Interface()
	for argument := range strings.SplitSeq(n.Device, ",") {
		key, value, _ := strings.Cut(argument, "=")
		switch value = strings.TrimSpace(value); strings.TrimSpace(key) {
		case "iface":
			iface = value
		case "mtu":
			// The driver will refuse a value that is out of range. Such a value must not lower the shared link's MTU.
			if mtu, err := strconv.Atoi(value); err == nil && mtu >= leastForIPv4 {
				return min(mtu, nic.MaxMTU)
			}
		}
	}
	if found, err := net.InterfaceByName(iface); err == nil {
		return min(found.MTU, nic.MaxMTU)
	}
	return ethernet
}
