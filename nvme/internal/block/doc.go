// Package block is what package nvme asks of a transport: a device, its DMA
// memory, and queues that take commands and give completions.
//
// Package nvme checks every command and splits the large ones, so a transport
// sees only commands that are aligned, within the device's limits, and whose
// data lies in its Memory.
//
// A transport implements [Driver], which any goroutine may call, and [Queue],
// which one goroutine at a time drives. Failures are a [Status].
package block
