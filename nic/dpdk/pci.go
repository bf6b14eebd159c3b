//go:build dpdk && linux && cgo

package dpdk

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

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
