// Package pci is an NVMe driver for a controller on PCIe, taken through VFIO.
// It follows the NVMe base specification and its PCIe transport.
//
// Commands go straight from a caller to a queue's rings. One goroutine, the
// supervisor, owns the registers and the admin queue: it watches the age of
// commands, aborts, resets and sends them again. It sleeps while none is open.
// After a reset it replays the unflushed writes before any other command.
//
// Any goroutine may call the driver that Open returns, and its queues follow the
// rules of [block.Queue].
package pci
