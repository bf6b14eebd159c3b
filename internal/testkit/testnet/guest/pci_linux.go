package guest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// VirtioNet is the model of a virtio NIC that goes through the IOMMU.
const VirtioNet = "virtio-net-pci,disable-legacy=on,iommu_platform=on"

// VFIOModules are what [Slot.BindVFIO] needs.
var VFIOModules = []string{"vfio-pci", "vfio_iommu_type1"}

// A Slot is a place on the guest's PCI bus, from 1 to 30. Each is an IOMMU group of its own.
type Slot uint8

// NIC returns QEMU's arguments for a NIC. All NICs are on one hub, which leads nowhere else.
func NIC(model string, s Slot) []string {
	return []string{
		"-netdev", fmt.Sprintf("hubport,id=port%d,hubid=0", s),
		"-device", fmt.Sprintf("%s,netdev=port%d,addr=%02[2]x.0,mac=%s,romfile=", model, s, s.MAC()),
	}
}

// Address is the PCI address of the slot's device.
func (s Slot) Address() string { return fmt.Sprintf("0000:00:%02x.0", s) }

// MAC is the hardware address of the slot's NIC.
func (s Slot) MAC() string { return fmt.Sprintf("02:00:00:00:00:%02x", s) }

func (s Slot) path(name string) string {
	return filepath.Join("/sys/bus/pci/devices", s.Address(), name)
}

// Interface returns the kernel's name for the slot's NIC.
func (s Slot) Interface() (string, error) {
	for _, pattern := range []string{"net/*", "virtio*/net/*"} {
		if found, _ := filepath.Glob(s.path(pattern)); len(found) > 0 {
			return filepath.Base(found[0]), nil
		}
	}
	return "", fmt.Errorf("%s has no interface; add its driver to the machine's modules", s.Address())
}

// BindVFIO hands the slot's device to vfio-pci, and returns the device file of its group.
func (s Slot) BindVFIO() (string, error) {
	if !Inside() {
		return "", errors.New("this is not the guest, and the host's devices are not a test's to take")
	}
	if err := os.WriteFile(s.path("driver_override"), []byte("vfio-pci"), 0); err != nil {
		return "", err
	}
	if err := os.WriteFile(s.path("driver/unbind"), []byte(s.Address()), 0); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	if err := os.WriteFile("/sys/bus/pci/drivers/vfio-pci/bind", []byte(s.Address()), 0); err != nil {
		return "", err
	}
	group, err := os.Readlink(s.path("iommu_group"))
	return filepath.Join("/dev/vfio", filepath.Base(group)), err
}
