//go:build dpdk && linux && cgo

package dpdk

import (
	"cmp"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/sysfs"
	"github.com/duet/duet/nic/driver"
)

const (
	// carrierLimit is what DPDK's own drivers allow for negotiating a link.
	carrierLimit = 9 * time.Second
	carrierCheck = 10 * time.Millisecond
)

func preparePCI(d *device, o driver.Options, p *profile) error {
	if o.Queues <= 0 {
		p.queues = min(runtime.GOMAXPROCS(0), maxQueues)
	}
	p.started = func(port *port) error {
		// Without MSI-X, frames share one interrupt with the device's other
		// events, and drivers do not reliably raise it again.
		if !usesMSIX(sysfs.Host, d.name) {
			p.wake = wakeByTimer
		}
		// Starting a port resets its link. Until that is back, an announcement
		// would be lost and a switch refused. A missing cable is not an error, though.
		for start := time.Now(); !port.hasCarrier() && time.Since(start) < carrierLimit; {
			time.Sleep(carrierCheck)
		}
		return nil
	}
	return cmp.Or(checkPCI(sysfs.Host, d.name), checkPrivilege(sysfs.Host, d, hasCapability))
}

// usesMSIX reports whether the device at address has MSI-X vectors in use.
func usesMSIX(root sysfs.Root, address string) bool {
	return slices.ContainsFunc(root.Names(sysfs.PCIDevices, address, "msi_irqs/*"), func(vector string) bool {
		return root.Read(sysfs.PCIDevices, address, "msi_irqs", vector) == "msix"
	})
}

// pciCure returns the advice for a device that DPDK could not attach. Only its log tells the causes apart.
func pciCure(err error) string {
	if strings.Contains(err.Error(), "DMA remapping") {
		return "raise ulimit -l or grant CAP_IPC_LOCK; failing that, reserve huge pages or raise vfio_iommu_type1's dma_entry_limit"
	}
	if strings.Contains(err.Error(), "resource busy") {
		return "another process has the device or its IOMMU group; stop it, or wait until it has finished its connections"
	}
	return "check the arguments, that DPDK has a driver for it, " +
		"that ulimit -l is unlimited, and that there is an IOMMU or free huge pages"
}

// checkPCI says why DPDK cannot take the device at address.
func checkPCI(root sysfs.Root, address string) error {
	bind := "run dpdk-devbind.py --bind=vfio-pci " + address
	switch class, bound := root.Read(sysfs.PCIDevices, address, "class"), root.Driver(address); {
	case class == "":
		return fmt.Errorf("PCI address %s: %w; list the devices with dpdk-devbind.py --status", address, unix.ENODEV)
	case !strings.HasPrefix(class, sysfs.NetworkClass):
		return fmt.Errorf("%s is not a network device; list those with dpdk-devbind.py --status", address)
	case bound == sysfs.VFIODriver:
		return checkVFIOGroup(root, address)
	case sysfs.IsUIO(bound) && root.IsTranslated(address):
		return fmt.Errorf("%s is bound to %s, which cannot program the IOMMU that blocks the device's DMA; %s, or boot with iommu=pt", address, bound, bind)
	case sysfs.NeedsNoVFIO(bound):
		return nil
	case bound == "":
		return fmt.Errorf("%s is bound to no driver; %s", address, bind)
	default:
		return fmt.Errorf("%s is bound to %s, not vfio-pci; %s", address, bound, bind)
	}
}

// checkPrivilege names the capability that the device's driver needs and the process lacks. DPDK would only say that it found no device.
func checkPrivilege(root sysfs.Root, d *device, has func(capability int) bool) error {
	switch bound := root.Driver(d.name); {
	case root.NeedsPhysicalAddresses(d.name) && !has(unix.CAP_SYS_ADMIN):
		// Without it, /proc/self/pagemap shows zeros.
		return fmt.Errorf("the device has no IOMMU, so DPDK must read physical addresses: %w", missingCapability("CAP_SYS_ADMIN"))
	case !sysfs.IsBifurcated(bound):
		return nil
	case !has(unix.CAP_NET_RAW):
		return fmt.Errorf("%s gives out raw Ethernet queues only with privilege: %w", bound, missingCapability("CAP_NET_RAW"))
	case d.mtu != 0 && !has(unix.CAP_NET_ADMIN):
		return fmt.Errorf("mtu= changes the kernel's interface on %s: %w", bound, missingCapability("CAP_NET_ADMIN"))
	}
	return nil
}

func checkVFIOGroup(root sysfs.Root, address string) error {
	group, isolated := root.IOMMUGroup(address)
	if !isolated {
		group = "noiommu-" + group
	}
	node := root.Path("/dev/vfio", group)
	if err := unix.Faccessat(unix.AT_FDCWD, node, unix.R_OK|unix.W_OK, unix.AT_EACCESS); err != nil {
		return fmt.Errorf("%s: %w; give this user, or this container, access to it", node, err)
	}
	return nil
}
