// Package sysfs reads the files in which Linux describes its devices.
package sysfs

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	// PCIDevices has a folder for each PCI address.
	PCIDevices = "/sys/bus/pci/devices"
	// VFIODriver is the driver that hands a PCI device to a program.
	VFIODriver = "vfio-pci"
	// NVMeClass is the class of an NVMe controller, and NetworkClass how that of a NIC begins.
	NVMeClass, NetworkClass = "0x010802", "0x02"
)

// A Root is the folder that holds /sys, /proc and /dev. Only tests have another than [Host].
type Root string

// Host is this machine.
const Host Root = "/"

// Path joins parts under the root.
func (r Root) Path(parts ...string) string {
	return filepath.Join(append([]string{string(r)}, parts...)...)
}

// Read returns a file's text, which is empty if it cannot be read.
func (r Root) Read(parts ...string) string {
	text, _ := os.ReadFile(r.Path(parts...))
	return strings.TrimSpace(string(text))
}

// LinkName returns the last element of a link's target, which is empty if there is no link.
func (r Root) LinkName(parts ...string) string {
	target, err := os.Readlink(r.Path(parts...))
	if err != nil {
		return ""
	}
	return filepath.Base(target)
}

// Names returns the last element of each path that matches.
func (r Root) Names(pattern ...string) []string {
	found, _ := filepath.Glob(r.Path(pattern...))
	for i := range found {
		found[i] = filepath.Base(found[i])
	}
	return found
}

// Driver returns the driver of a PCI device, if it has one.
func (r Root) Driver(address string) string { return r.LinkName(PCIDevices, address, "driver") }

// IOMMUGroup returns the group of a PCI device, and whether an IOMMU is behind it. VFIO's no-IOMMU mode makes groups up.
func (r Root) IOMMUGroup(address string) (group string, isolated bool) {
	group = r.LinkName(PCIDevices, address, "iommu_group")
	return group, group != "" && r.Read(PCIDevices, address, "iommu_group/name") != "vfio-noiommu"
}

// KernelDriven returns the members of an IOMMU group that keep VFIO from having it.
func (r Root) KernelDriven(group string) []string {
	return slices.DeleteFunc(r.Names("/sys/kernel/iommu_groups", group, "devices/*"), func(member string) bool {
		return slices.Contains([]string{"", VFIODriver, "pci-stub", "pcieport"}, r.Driver(member))
	})
}

// BindCommands returns the shell line that hands a PCI device to VFIO.
func (r Root) BindCommands(address string) string {
	unbind := ""
	if r.Driver(address) != "" {
		unbind = "echo %[1]s > %[2]s/%[1]s/driver/unbind && "
	}
	return fmt.Sprintf("modprobe %[3]s && echo %[3]s > %[2]s/%[1]s/driver_override && "+unbind+
		"echo %[1]s > /sys/bus/pci/drivers_probe", address, PCIDevices, VFIODriver)
}

// NeedsNoVFIO reports whether DPDK can use a NIC that is bound to a driver: one of UIO's, or one that it works beside.
func NeedsNoVFIO(driver string) bool { return IsUIO(driver) || IsBifurcated(driver) }

// IsUIO reports whether a driver hands a device to a program without the IOMMU's protection.
func IsUIO(driver string) bool { return driver == "igb_uio" || driver == "uio_pci_generic" }

// IsBifurcated reports whether a driver keeps its device while DPDK uses some of the queues.
func IsBifurcated(driver string) bool {
	return slices.Contains([]string{"mlx4_core", "mlx5_core", "mana"}, driver)
}

// NeedsPhysicalAddresses reports whether DPDK must give a PCI device physical addresses. It
// does so for every device on VFIO once the no-IOMMU mode is allowed.
func (r Root) NeedsPhysicalAddresses(address string) bool {
	driver := r.Driver(address)
	return IsUIO(driver) || driver == VFIODriver && r.Read("/sys/module/vfio/parameters/enable_unsafe_noiommu_mode") == "Y"
}

// IsTranslated reports whether the kernel has an IOMMU translate a PCI device's DMA, so that physical addresses do not work.
func (r Root) IsTranslated(address string) bool {
	return strings.HasPrefix(r.Read(PCIDevices, address, "iommu_group/type"), "DMA")
}
