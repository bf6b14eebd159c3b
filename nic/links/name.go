package links

import (
	"fmt"
	"strings"

	"github.com/duet/duet/nic/xdp"
)

// A Name is a kind of link, in lower case, and the device that its driver opens.
type Name struct{ Kind, Device string }

// Parse reads KIND:DEVICE. It ignores the kind's letter case, and white space
// around either part. The device is for the driver to judge.
func Parse(text string) (Name, error) {
	kind, device, _ := strings.Cut(text, ":")
	n := Name{Kind: strings.ToLower(strings.TrimSpace(kind)), Device: strings.TrimSpace(device)}
	if _, known := drivers[n.Kind]; !known || n.Device == "" {
		return Name{}, errNoLink(text)
	}
	return n, nil
}

func (n Name) String() string { return n.Kind + ":" + n.Device }

// Interface returns the name of the interface of a tap: or xdp: link, without the options that may follow it.
func (n Name) Interface() string {
	if n.Kind == "xdp" {
		return xdp.Interface(n.Device)
	}
	return n.Device
}

func errNoLink(text string) error {
	return fmt.Errorf("%q names no link; write tap:NAME, xdp:INTERFACE, dpdk:PCI-ADDRESS or dpdk:VDEV,ARGS", text)
}
