// Package vfio takes a PCI device from Linux's vfio-pci driver: its registers,
// its interrupts, and memory that it may reach through the IOMMU. It follows
// linux/vfio.h, with one container for each device.
//
// Any goroutine may read and write registers. One at a time calls the rest.
package vfio
