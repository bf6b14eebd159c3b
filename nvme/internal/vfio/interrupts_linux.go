package vfio

import (
	"fmt"
	"unsafe"
)

// Interrupts makes vector i signal eventfds[i], for as many as the device and
// the kernel have, and returns how many. It is zero for a device with neither MSI-X nor MSI.
func (d *Device) Interrupts(eventfds []int) (int, error) {
	const msi, msix = 1, 2
	for _, kind := range []uint32{msix, msi} {
		info := struct{ size, flags, index, count uint32 }{size: 16, index: kind}
		if _, err := getIRQInfo.withPointer(d.fd, unsafe.Pointer(&info)); err != nil {
			return 0, err
		}
		if info.count > 0 {
			return d.route(kind, eventfds[:min(len(eventfds), int(info.count))])
		}
	}
	return 0, nil
}

func (d *Device) route(kind uint32, eventfds []int) (int, error) {
	const dataEventfd, actionTrigger = 1 << 2, 1 << 5
	// This is struct vfio_irq_set.
	set := []uint32{uint32(20 + 4*len(eventfds)), dataEventfd | actionTrigger, kind, 0, uint32(len(eventfds))}
	for _, fd := range eventfds {
		set = append(set, uint32(fd))
	}
	available, err := setIRQs.withPointer(d.fd, unsafe.Pointer(&set[0]))
	switch {
	case err != nil:
		return 0, fmt.Errorf("%w; add interrupts=off to the URL to do without", err)
	case available > 0 && available < len(eventfds): // the kernel enabled none, and says how many it has
		return d.route(kind, eventfds[:available])
	}
	return len(eventfds), nil
}
