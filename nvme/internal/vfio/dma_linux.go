package vfio

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Allocate returns zeroed, pinned memory, and the address at which the device
// sees it in one piece. It lasts until Close.
func (d *Device) Allocate(size int) (memory []byte, address uint64, err error) {
	page := os.Getpagesize()
	whole := (size + page - 1) / page * page
	address, ok := d.free.take(uint64(whole))
	if !ok {
		return nil, 0, fmt.Errorf("the IOMMU has no run of %d bytes of addresses; ask for less memory", whole)
	}
	memory, err = unix.Mmap(-1, 0, whole, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, 0, fmt.Errorf("map %d bytes: %w; ask for less memory", whole, err)
	}
	d.mappings = append(d.mappings, memory)
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // fewer misses in the IOMMU's cache, where the kernel has them
	// After a fork, copy on write could leave the device with the child's pages.
	if err := unix.Madvise(memory, unix.MADV_DONTFORK); err != nil {
		return nil, 0, os.NewSyscallError("madvise", err)
	}
	const readWrite = 3
	mapping := struct {
		infoSize, flags        uint32
		virtual, address, size uint64
	}{32, readWrite, uint64(uintptr(unsafe.Pointer(&memory[0]))), address, uint64(whole)}
	if _, err := mapDMA.withPointer(d.container, unsafe.Pointer(&mapping)); err != nil {
		return nil, 0, pinError(whole, err)
	}
	return memory[:size:size], address, nil
}

func pinError(size int, err error) error {
	var limit unix.Rlimit
	if errors.Is(err, unix.ENOMEM) && unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) == nil && limit.Cur != unix.RLIM_INFINITY {
		return fmt.Errorf("pin %d KiB for DMA with a locked-memory limit of %d KiB: %w; raise ulimit -l (LimitMEMLOCK in systemd), or ask for less memory",
			size>>10, limit.Cur>>10, err)
	}
	return fmt.Errorf("pin %d KiB for DMA: %w; ask for less memory", size>>10, err)
}

func usableAddresses(container int) (addressSpace, error) {
	info := make([]byte, iommuInfoSize)
	for range 2 { // the first answer says how much room the capabilities need
		native.PutUint32(info, uint32(len(info)))
		if _, err := getIOMMUInfo.withPointer(container, unsafe.Pointer(&info[0])); err != nil {
			return nil, err
		}
		if need := int(native.Uint32(info)); need > len(info) {
			info = make([]byte, need)
		}
	}
	return parseAddressSpace(info), nil
}
