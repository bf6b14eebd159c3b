package vfio

import "encoding/binary"

const (
	// iommuInfoSize is that of struct vfio_iommu_type1_info, which its capabilities follow.
	iommuInfoSize = 24
	// hugePage aligns what is taken, so that the IOMMU can use large pages.
	hugePage = 2 << 20
)

var native = binary.NativeEndian

// A span of device addresses includes both its ends.
type span struct{ first, last uint64 }

// An addressSpace is the device addresses that are free. It has holes, such as the window for interrupts.
type addressSpace []span

// parseAddressSpace reads the answer to VFIO_IOMMU_GET_INFO.
func parseAddressSpace(info []byte) addressSpace {
	const hasCapabilities, rangesCapability, header, rangeSize = 1 << 1, 1, 16, 16
	// Linux before 5.4 does not say. This lies above the usual holes, and within the narrowest IOMMU.
	guess := addressSpace{{1 << 32, 1<<39 - 1}}
	if len(info) < iommuInfoSize || native.Uint32(info[4:])&hasCapabilities == 0 {
		return guess
	}
	for last, at := uint64(0), uint64(native.Uint32(info[16:])); at > last && at+header <= uint64(len(info)); {
		capability := info[at:]
		if native.Uint16(capability) != rangesCapability {
			last, at = at, uint64(native.Uint32(capability[4:]))
			continue
		}
		var space addressSpace
		count := native.Uint32(capability[8:])
		for rest := capability[header:]; count > 0 && len(rest) >= rangeSize; count, rest = count-1, rest[rangeSize:] {
			space = append(space, span{native.Uint64(rest), native.Uint64(rest[8:])})
		}
		return space
	}
	return guess
}

// take returns the lowest address with room for size bytes. It is never zero,
// so that a null pointer in a command faults.
func (s addressSpace) take(size uint64) (uint64, bool) {
	for i, free := range s {
		start := (max(free.first, 1) + hugePage - 1) &^ (hugePage - 1)
		if start >= max(free.first, 1) && start < free.last && size <= free.last-start {
			s[i].first = start + size
			return start, true
		}
	}
	return 0, false
}
