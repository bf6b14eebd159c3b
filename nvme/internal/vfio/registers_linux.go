package vfio

import (
	"encoding/binary"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A region is struct vfio_region_info.
type region struct {
	infoSize, flags, index, _ uint32
	size, offset              uint64
}

func (d *Device) region(index uint32) (region, error) {
	r := region{infoSize: uint32(unsafe.Sizeof(region{})), index: index}
	_, err := getRegionInfo.withPointer(d.fd, unsafe.Pointer(&r))
	return r, err
}

func (d *Device) mapRegisters() error {
	const bar0, configSpace = 0, 7
	config, err := d.region(configSpace)
	if err != nil {
		return err
	}
	d.config = int64(config.offset)
	if err := d.SetBusMaster(false); err != nil {
		return err
	}
	bar, err := d.region(bar0)
	if err != nil {
		return err
	}
	mapping, err := unix.Mmap(d.fd, int64(bar.offset), int(bar.size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return fmt.Errorf("map the %d bytes of BAR 0: %w; it needs Linux 4.16, and pages of its own (pci=resource_alignment)", bar.size, err)
	}
	d.mappings = append(d.mappings, mapping)
	d.registers = unsafe.Slice((*uint32)(unsafe.Pointer(&mapping[0])), len(mapping)/4)
	return nil
}

// RegisterBytes is the size of BAR 0.
func (d *Device) RegisterBytes() int { return 4 * len(d.registers) }

// Read32 reads a register in one access, before any later read of memory.
func (d *Device) Read32(offset uint32) uint32 { return load32(&d.registers[offset/4]) }

// Write32 writes a register in one access, after every earlier access to memory.
func (d *Device) Write32(offset, value uint32) { store32(&d.registers[offset/4], value) }

// SetBusMaster lets the device reach memory and interrupt, or stops it. Once
// stopped, its last write has landed.
func (d *Device) SetBusMaster(on bool) error {
	const (
		commandRegister = 4
		memorySpace     = 1 << 1
		busMaster       = 1 << 2
		noPinInterrupt  = 1 << 10
	)
	var word [2]byte
	if _, err := unix.Pread(d.fd, word[:], d.config+commandRegister); err != nil {
		return os.NewSyscallError("read the PCI command register", err)
	}
	command := binary.LittleEndian.Uint16(word[:])&^busMaster | memorySpace | noPinInterrupt
	if on {
		command |= busMaster
	}
	binary.LittleEndian.PutUint16(word[:], command)
	if _, err := unix.Pwrite(d.fd, word[:], d.config+commandRegister); err != nil {
		return os.NewSyscallError("write the PCI command register", err)
	}
	// On PCIe, the answer to a read does not pass the device's earlier writes.
	_, err := unix.Pread(d.fd, word[:], d.config+commandRegister)
	return os.NewSyscallError("read the PCI command register", err)
}
