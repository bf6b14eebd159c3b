package vfio

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/duet/duet/internal/system/sysfs"
)

// A sysTree is the file tree in which the kernel describes its devices.
type sysTree struct{ sysfs.Root }

// groupOf returns the IOMMU group of an NVMe controller that is ready to be taken.
func (h sysTree) groupOf(address sysfs.PCIAddress) (string, error) {
	name := string(address)
	dir := filepath.Join(sysfs.PCIDevices, name)
	switch class := h.Read(dir, "class"); class {
	case sysfs.NVMeClass:
	case "":
		return "", fmt.Errorf("no such PCI device (%w); lspci -D -d ::0108 lists the NVMe controllers", fs.ErrNotExist)
	default:
		return "", fmt.Errorf("the device is of class %s, not an NVMe controller; lspci -D -d ::0108 lists those", class)
	}
	if err := h.checkUnused(dir); err != nil {
		return "", err
	}
	group, isolated := h.IOMMUGroup(name)
	if !isolated {
		return "", errNoIOMMU
	}
	switch driver := h.Driver(name); driver {
	case sysfs.VFIODriver:
		return group, nil
	case "":
		return "", fmt.Errorf("the device is not bound to %s; as root, run: %s", sysfs.VFIODriver, h.BindCommands(name))
	default:
		return "", fmt.Errorf("the device is bound to the kernel's %s driver; if nothing needs it there, run as root: %s", driver, h.BindCommands(name))
	}
}

// notViable names the members of a group that the kernel still drives.
func (h sysTree) notViable(group string) error {
	var others []string
	for _, member := range h.KernelDriven(group) {
		others = append(others, member+" ("+h.Driver(member)+")")
	}
	return fmt.Errorf("IOMMU group %s is not viable, as the kernel drives %s in it; bind those to %s too, or move the drive to another slot",
		group, strings.Join(others, ", "), sysfs.VFIODriver)
}
