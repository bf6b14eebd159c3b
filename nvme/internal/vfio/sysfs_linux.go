package vfio

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	driverName = "vfio-pci"
	devicesDir = "/sys/bus/pci/devices"
	nvmeClass  = "0x010802"
)

// A host is the root of the file tree in which the kernel describes its devices.
type host string

func (h host) path(parts ...string) string {
	return filepath.Join(append([]string{string(h)}, parts...)...)
}

// read returns a file's text, which is empty if it cannot be read.
func (h host) read(parts ...string) string {
	text, _ := os.ReadFile(h.path(parts...))
	return strings.TrimSpace(string(text))
}

// linkName returns the last element of a link's target, which is empty if there is no link.
func (h host) linkName(parts ...string) string {
	target, err := os.Readlink(h.path(parts...))
	if err != nil {
		return ""
	}
	return filepath.Base(target)
}

func (h host) names(pattern ...string) []string {
	found, _ := filepath.Glob(h.path(pattern...))
	for i := range found {
		found[i] = filepath.Base(found[i])
	}
	return found
}

// groupOf returns the IOMMU group of an NVMe controller that is ready to be taken.
func (h host) groupOf(address Address) (string, error) {
	dir := filepath.Join(devicesDir, string(address))
	switch class := h.read(dir, "class"); class {
	case nvmeClass:
	case "":
		return "", fmt.Errorf("no such PCI device (%w); lspci -D -d ::0108 lists the NVMe controllers", fs.ErrNotExist)
	default:
		return "", fmt.Errorf("the device is of class %s, not an NVMe controller; lspci -D -d ::0108 lists those", class)
	}
	if err := h.checkUnused(dir); err != nil {
		return "", err
	}
	group := h.linkName(dir, "iommu_group")
	if group == "" || h.read(dir, "iommu_group/name") == "vfio-noiommu" {
		return "", errNoIOMMU
	}
	switch driver := h.linkName(dir, "driver"); driver {
	case driverName:
		return group, nil
	case "":
		return "", fmt.Errorf("the device is not bound to %s; as root, run: %s", driverName, bindCommands(address, false))
	default:
		return "", fmt.Errorf("the device is bound to the kernel's %s driver; if nothing needs it there, run as root: %s",
			driver, bindCommands(address, true))
	}
}

func bindCommands(address Address, bound bool) string {
	unbind := ""
	if bound {
		unbind = "echo %[1]s > %[2]s/%[1]s/driver/unbind && "
	}
	return fmt.Sprintf("modprobe %[3]s && echo %[3]s > %[2]s/%[1]s/driver_override && "+unbind+
		"echo %[1]s > /sys/bus/pci/drivers_probe", address, devicesDir, driverName)
}

// notViable names the members of a group that the kernel still drives.
func (h host) notViable(group string) error {
	harmless := []string{"", driverName, "pci-stub", "pcieport"}
	var others []string
	for _, member := range h.names("/sys/kernel/iommu_groups", group, "devices/*") {
		if driver := h.linkName(devicesDir, member, "driver"); !slices.Contains(harmless, driver) {
			others = append(others, member+" ("+driver+")")
		}
	}
	return fmt.Errorf("IOMMU group %s is not viable, as the kernel drives %s in it; bind those to %s too, or move the drive to another slot",
		group, strings.Join(others, ", "), driverName)
}
