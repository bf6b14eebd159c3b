//go:build dpdk && linux && cgo

package dpdk

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/driver"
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
		if !usesMSIX("/", d.name) {
			p.wake = wakeByTimer
		}
		// Starting a port resets its link. Until that is back, an announcement
		// would be lost and a switch refused. No cable is no error, though.
		for start := time.Now(); !port.hasCarrier() && time.Since(start) < carrierLimit; {
			time.Sleep(carrierCheck)
		}
		return nil
	}
	return checkPCI("/", d.name)
}

// usesMSIX reports whether the device at address has MSI-X vectors in use.
func usesMSIX(root, address string) bool {
	vectors, _ := filepath.Glob(filepath.Join(root, "sys/bus/pci/devices", address, "msi_irqs/*"))
	return slices.ContainsFunc(vectors, func(vector string) bool {
		kind, _ := os.ReadFile(vector)
		return strings.TrimSpace(string(kind)) == "msix"
	})
}

// pciCure is for a device that DPDK could not attach. Only its log tells the causes apart.
func pciCure(err error) string {
	if strings.Contains(err.Error(), "DMA remapping") {
		return "raise ulimit -l or grant CAP_IPC_LOCK; failing that, reserve huge pages or raise vfio_iommu_type1's dma_entry_limit"
	}
	return "check the arguments, that DPDK has a driver for it, that no other process has it, " +
		"that ulimit -l is unlimited, and that there is an IOMMU or free huge pages"
}

// checkPCI says why DPDK cannot take the device at address, in the file system at root.
func checkPCI(root, address string) error {
	dir := filepath.Join(root, "sys/bus/pci/devices", address)
	class, err := os.ReadFile(filepath.Join(dir, "class"))
	if err != nil {
		return fmt.Errorf("PCI address %s: %w; list the devices with dpdk-devbind.py --status", address, unix.ENODEV)
	}
	const networkClass = "0x02"
	if !strings.HasPrefix(string(class), networkClass) {
		return fmt.Errorf("%s is not a network device; list those with dpdk-devbind.py --status", address)
	}
	bind := "run dpdk-devbind.py --bind=vfio-pci " + address
	switch driver := linkName(filepath.Join(dir, "driver")); driver {
	case "vfio-pci":
		return checkVFIOGroup(root, linkName(filepath.Join(dir, "iommu_group")))
	case "igb_uio", "uio_pci_generic":
		return nil
	case "mlx4_core", "mlx5_core", "mana": // DPDK works beside these kernel drivers
		return nil
	case "":
		return fmt.Errorf("%s is bound to no driver; %s", address, bind)
	default:
		return fmt.Errorf("%s is bound to %s, not vfio-pci; %s", address, driver, bind)
	}
}

func checkVFIOGroup(root, group string) error {
	node := filepath.Join(root, "dev/vfio", group)
	if unsafeNode := filepath.Join(root, "dev/vfio", "noiommu-"+group); unix.Access(unsafeNode, unix.F_OK) == nil {
		node = unsafeNode
	}
	if err := unix.Faccessat(unix.AT_FDCWD, node, unix.R_OK|unix.W_OK, unix.AT_EACCESS); err != nil {
		return fmt.Errorf("%s: %w; give this user, or this container, access to it", node, err)
	}
	return nil
}

// linkName returns the last element of a symbolic link's target, or "".
func linkName(path string) string {
	target, err := os.Readlink(path)
	if err != nil {
		return ""
	}
	return filepath.Base(target)
}
