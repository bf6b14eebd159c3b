package vfio

import (
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/sysfs"
)

const containerPath = "/dev/vfio/vfio"

var errNoIOMMU = errors.New("the device is behind no IOMMU; turn on VT-d, AMD-Vi or the SMMU in the firmware, and on Intel boot with intel_iommu=on")

// A Device is a PCI function that this process alone holds.
type Device struct {
	container, fd int
	// descriptors and mappings are what Close releases.
	descriptors []int
	mappings    [][]byte
	registers   []uint32
	// config is where the configuration space lies in fd.
	config int64
	free   addressSpace
}

// Open takes the NVMe controller at address. The kernel resets it, if it can be reset.
func Open(address sysfs.PCIAddress) (*Device, error) {
	if !supported {
		return nil, fmt.Errorf("PCI devices are driven on amd64 and arm64, not %s; use a file: URL", runtime.GOARCH)
	}
	return sysTree{sysfs.Host}.open(address)
}

func (h sysTree) open(address sysfs.PCIAddress) (_ *Device, err error) {
	number, err := h.groupOf(address)
	if err != nil {
		return nil, err
	}
	d := new(Device)
	defer func() {
		if err != nil {
			_ = d.Close()
		}
	}()
	group, err := d.openGroup(h, number)
	if err != nil {
		return nil, err
	}
	if err := d.openContainer(h, group); err != nil {
		return nil, err
	}
	name := append([]byte(address), 0)
	d.fd, err = getDeviceFD.withPointer(group, unsafe.Pointer(&name[0]))
	if err != nil {
		return nil, fmt.Errorf("%w; dmesg may say why", err)
	}
	d.descriptors = append(d.descriptors, d.fd)
	return d, d.mapRegisters()
}

func (d *Device) openFile(path string) (int, error) {
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC, 0)
	switch {
	case err == nil:
		d.descriptors = append(d.descriptors, fd)
		return fd, nil
	case errors.Is(err, unix.EBUSY):
		return 0, fmt.Errorf("%w: the drive, or another device of its IOMMU group, is already open; fuser %s says where", err, path)
	case errors.Is(err, fs.ErrPermission):
		return 0, fmt.Errorf("open %s: %w; run as root, or chown it to this user", path, err)
	}
	return 0, fmt.Errorf("open %s: %w; run modprobe vfio-pci, and pass /dev/vfio into a container", path, err)
}

func (d *Device) openGroup(h sysTree, number string) (int, error) {
	group, err := d.openFile(h.Path("/dev/vfio", number))
	if err != nil {
		return 0, err
	}
	const viable = 1
	status := struct{ size, flags uint32 }{size: 8}
	if _, err := getGroupStatus.withPointer(group, unsafe.Pointer(&status)); err != nil {
		return 0, err
	}
	if status.flags&viable == 0 {
		return 0, h.notViable(number)
	}
	return group, nil
}

func (d *Device) openContainer(h sysTree, group int) (err error) {
	d.container, err = d.openFile(h.Path(containerPath))
	if err != nil {
		return err
	}
	const type1v2 = 3
	if has, err := checkExtension.withValue(d.container, type1v2); err != nil || has == 0 {
		return errors.New("VFIO has no type 1 IOMMU driver; run modprobe vfio_iommu_type1")
	}
	container := int32(d.container)
	if _, err := setContainer.withPointer(group, unsafe.Pointer(&container)); err != nil {
		return fmt.Errorf("%w; dmesg may say why", err)
	}
	if _, err := setIOMMU.withValue(d.container, type1v2); errors.Is(err, unix.EPERM) {
		return fmt.Errorf("%w; turn on interrupt remapping in the firmware, or see dmesg for another cause", err)
	} else if err != nil {
		return fmt.Errorf("%w; dmesg may say why", err)
	}
	d.free, err = usableAddresses(d.container)
	return err
}

// Reset resets the PCI function. Its configuration and interrupts are kept.
func (d *Device) Reset() error {
	_, err := resetDevice.withValue(d.fd, 0)
	return err
}

// Close gives the device back, and frees its memory.
func (d *Device) Close() error {
	var errs []error
	// The registers' mapping holds the device open. Memory stays pinned until
	// the container goes, so a device that is still running harms nothing.
	for _, mapping := range d.mappings {
		errs = append(errs, unix.Munmap(mapping))
	}
	for _, fd := range slices.Backward(d.descriptors) {
		errs = append(errs, unix.Close(fd))
	}
	*d = Device{container: -1, fd: -1}
	return errors.Join(errs...)
}
