package pci

import (
	"fmt"
	"net/url"
	"strconv"

	"github.com/duet/duet/internal/system/sysfs"
	"github.com/duet/duet/nvme/internal/block"
	"github.com/duet/duet/nvme/internal/spec"
	"github.com/duet/duet/nvme/internal/vfio"
)

// hardware is a PCI function: a [vfio.Device], which documents the methods, or a test's model of one.
type hardware interface {
	RegisterBytes() int
	Read32(offset uint32) uint32
	Write32(offset, value uint32)
	Allocate(size int) (memory []byte, address uint64, err error)
	Interrupts(eventfds []int) (int, error)
	SetBusMaster(on bool) error
	Reset() error
	Close() error
}

// attach is a variable so that tests can put a model behind a URL.
var attach = func(address sysfs.PCIAddress) (hardware, error) { return vfio.Open(address) }

// Open takes the controller at the PCI address target.
func Open(target string, values url.Values, config block.Config) (block.Driver, error) {
	address, err := sysfs.ParsePCIAddress(target)
	if err != nil {
		return nil, err
	}
	options, err := parseOptions(values)
	if err != nil {
		return nil, err
	}
	hw, err := attach(address)
	if err != nil {
		return nil, err
	}
	d, err := start(hw, options, config, scheduleFor(config.Timeout))
	if err != nil {
		return nil, err
	}
	return d, nil
}

type options struct {
	// namespace is zero for the first active one.
	namespace    uint32
	noInterrupts bool
}

func parseOptions(values url.Values) (options, error) {
	var o options
	for name := range values {
		switch value := values.Get(name); name {
		case "ns":
			id, err := strconv.ParseUint(value, 10, 32)
			if err != nil || id == 0 || id == spec.AllNamespaces {
				return o, fmt.Errorf("ns=%q is not a namespace; give its number, from 1", value)
			}
			o.namespace = uint32(id)
		case "interrupts":
			if value != "on" && value != "off" {
				return o, fmt.Errorf("interrupts=%q is unknown; give on or off", value)
			}
			o.noInterrupts = value == "off"
		default:
			return o, fmt.Errorf("unknown option %q; pci: has ns and interrupts", name)
		}
	}
	return o, nil
}
