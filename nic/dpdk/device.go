//go:build dpdk && linux && cgo

package dpdk

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/duet/duet/internal/system/sysfs"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/driver/netdev"
)

// A bus is DPDK's name for where a device is found.
type bus string

const (
	pciBus     bus = "pci"
	virtualBus bus = "vdev"
)

// minMTU is the least that IPv4 allows (RFC 791).
const minMTU = 68

// DPDK builds names of at most 25 bytes from a device's name and a prefix.
var virtualName = regexp.MustCompile(`^net_\w{1,18}$`)

// A device is the parsed argument of Open.
type device struct {
	bus  bus
	name string
	args []string // each "key" or "key=value"
	mtu  int      // from mtu=, which is our argument and not DPDK's; or zero
}

func parseDevice(text string) (*device, error) {
	if strings.ContainsFunc(text, func(r rune) bool { return r < ' ' }) {
		return nil, errors.New("the device has a control character; remove it")
	}
	fields := strings.Split(text, ",")
	d := &device{name: fields[0], args: fields[1:]}
	switch address, notPCI := sysfs.ParsePCIAddress(d.name); {
	case notPCI == nil:
		d.bus, d.name = pciBus, string(address)
	case virtualName.MatchString(d.name):
		d.bus = virtualBus
	default:
		return nil, fmt.Errorf("%q is no device name; give a PCI address such as 0000:03:00.0, "+
			"or a virtual device such as net_af_packet0,iface=eth1", d.name)
	}
	for _, arg := range d.args {
		// Several drivers crash on a key that has no value. A list in brackets
		// has commas of its own, and is left for the driver to judge.
		key, value, _ := strings.Cut(arg, "=")
		if key == "" || value == "" && arg != "persist" && !strings.Contains(text, "[") {
			return nil, fmt.Errorf("the argument %q is incomplete; write key=value", arg)
		}
	}
	var err error
	d.mtu, err = d.takeNumber("mtu", 0, minMTU, nic.MaxMTU)
	return d, err
}

// mac returns a hardware address for the stack on a virtual device.
func (d *device) mac(o driver.Options) nic.MAC {
	return netdev.MAC(strings.Join([]string{"dpdk:" + d.name, d.arg("iface"), d.arg("socket"), d.arg("id"), d.arg("role")}, ","), o)
}

// is reports whether the named virtual driver serves the device.
func (d *device) is(driver string) bool { return strings.HasPrefix(d.name, driver) }

// arg returns the last value given for key, or "".
func (d *device) arg(key string) string {
	for _, arg := range slices.Backward(d.args) {
		if value, ok := strings.CutPrefix(arg, key+"="); ok {
			return value
		}
	}
	return ""
}

// checkKeys is for drivers that meet one unknown key by ignoring every argument.
func (d *device) checkKeys(known ...string) error {
	for _, arg := range d.args {
		if key, _, _ := strings.Cut(arg, "="); !slices.Contains(known, key) {
			return fmt.Errorf("the argument %q is unknown; use mtu, %s", key, strings.Join(known, ", "))
		}
	}
	return nil
}

// takeNumber removes key from the arguments and returns its value.
func (d *device) takeNumber(key string, absent, least, most int) (int, error) {
	text := d.arg(key)
	if text == "" {
		return absent, nil
	}
	d.args = slices.DeleteFunc(d.args, func(arg string) bool { return strings.HasPrefix(arg, key+"=") })
	n, err := strconv.Atoi(text)
	if err != nil || n < least || n > most {
		return 0, fmt.Errorf("%s=%s is out of range; give a number from %d to %d", key, text, least, most)
	}
	return n, nil
}
