// Package pci is an NVMe driver for a controller on PCIe, taken through VFIO.
// It follows the NVMe base specification and its PCIe transport.
//
// Commands go straight from a caller to a queue's rings. One goroutine, the
// supervisor, owns the registers and the admin queue: it watches the age of
// commands, aborts, resets and sends them again. It sleeps while none is open.
package pci
