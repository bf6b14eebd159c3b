package ethtool

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// InUse says which of the offloads that get in XDP's way are on.
type InUse struct {
	// LRO is the device's own joining of segments, and TagStripping its removal of VLAN tags.
	LRO, TagStripping bool
}

// OffloadsInUse leaves out what the driver does not report.
func OffloadsInUse(device string) InUse {
	flags := value{cmd: unix.ETHTOOL_GFLAGS}
	_ = ioctl(device, unsafe.Pointer(&flags))
	return InUse{LRO: flags.data&flagLRO != 0, TagStripping: flags.data&flagRxVLAN != 0}
}
