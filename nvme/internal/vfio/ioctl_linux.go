package vfio

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A request is an ioctl of linux/vfio.h.
type request struct {
	name   string
	number uintptr
}

const requestBase = ';'<<8 + 100

var (
	checkExtension = request{"VFIO_CHECK_EXTENSION", requestBase + 1}
	setIOMMU       = request{"VFIO_SET_IOMMU", requestBase + 2}
	getGroupStatus = request{"VFIO_GROUP_GET_STATUS", requestBase + 3}
	setContainer   = request{"VFIO_GROUP_SET_CONTAINER", requestBase + 4}
	getDeviceFD    = request{"VFIO_GROUP_GET_DEVICE_FD", requestBase + 6}
	getRegionInfo  = request{"VFIO_DEVICE_GET_REGION_INFO", requestBase + 8}
	getIRQInfo     = request{"VFIO_DEVICE_GET_IRQ_INFO", requestBase + 9}
	setIRQs        = request{"VFIO_DEVICE_SET_IRQS", requestBase + 10}
	resetDevice    = request{"VFIO_DEVICE_RESET", requestBase + 11}
	getIOMMUInfo   = request{"VFIO_IOMMU_GET_INFO", requestBase + 12}
	mapDMA         = request{"VFIO_IOMMU_MAP_DMA", requestBase + 13}
)

func (r request) withValue(fd int, value uintptr) (int, error) {
	for {
		result, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), r.number, value)
		if errno != unix.EINTR {
			return int(result), r.failure(errno)
		}
	}
}

func (r request) withPointer(fd int, pointer unsafe.Pointer) (int, error) {
	for {
		result, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), r.number, uintptr(pointer))
		if errno != unix.EINTR {
			return int(result), r.failure(errno)
		}
	}
}

func (r request) failure(errno unix.Errno) error {
	if errno == 0 {
		return nil
	}
	return os.NewSyscallError(r.name, errno)
}
