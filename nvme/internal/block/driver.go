package block

import (
	"context"
	"fmt"
	"net"
	"time"
)

// Config is what every transport is opened with. Nothing in it is left zero but ReadOnly and Unclaimed.
type Config struct {
	// Memory is the size of the DMA memory, a multiple of the page size.
	Memory int
	// Queues and Depth are the most queues that will be open at once, and the
	// most commands in each. A device may grant fewer: see Info.
	Queues, Depth int
	// Timeout bounds a command, with any resets and reconnects that it needs, and the opening.
	Timeout  time.Duration
	ReadOnly bool
	// Unclaimed asks a PartitionClaimer to open the device without keeping other programs out.
	Unclaimed bool
	// Dial opens the connections of NVMe/TCP.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// Info describes a device.
type Info struct {
	// Transport is "pci", "tcp", "vhost-user" or "file".
	Transport string
	// Model, Serial and Firmware are printable text, and empty if the device has none.
	Model, Serial, Firmware string
	Size                    int64
	BlockSize               int
	// MaxTransfer is the longest Read or Write that the device takes whole, and
	// MaxErase the longest Discard or WriteZeroes. Longer ones are split.
	MaxTransfer int
	MaxErase    int64
	// Queues and Depth are the most queues that can be open, and commands in each.
	Queues, Depth int
	ReadOnly      bool
	// WriteCache says that a write is durable only after a Flush, or with FUA.
	WriteCache bool
	// FUA, Discard and WriteZeroes say what the device does by itself. Without
	// them a Flush follows the write, nothing is discarded, and zeroes are written.
	FUA, Discard, WriteZeroes bool
}

// Health is the SMART log of an NVMe controller.
type Health struct {
	// CriticalWarning is zero for a sound drive.
	CriticalWarning              uint8
	Celsius                      int
	SparePercent, UsedPercent    int
	BytesRead, BytesWritten      uint64
	PowerOnHours                 uint64
	UnsafeShutdowns, MediaErrors uint64
}

// A Driver is an open device. Any goroutine may call it.
type Driver interface {
	Info() Info
	// Memory is the page-aligned memory that commands' data must lie in. It is valid until Close.
	Memory() []byte
	// NewQueue opens one of Info.Queues queues. A closed one can be opened again.
	NewQueue() (Queue, error)
	// Close is called after every queue has been closed.
	Close() error
}

// A HealthReporter is a Driver that has a SMART log.
type HealthReporter interface {
	Health() (Health, error)
}

// A Sharer is a Driver on an open file, which a finisher can share with the program.
type Sharer interface {
	// Descriptors returns those of a devices.Handover. They are valid until Close.
	Descriptors() []int
}

// A DirectFlusher is a Driver for which a Flush can be quicker as a blocking system call than through a queue.
type DirectFlusher interface {
	// FlushDirectly reports false if it has done nothing, and a queue should be used.
	FlushDirectly() (done bool, err error)
}

// A PartitionClaimer is a Driver whose partitions different programs can hold.
type PartitionClaimer interface {
	// ClaimPartition keeps others from the partition, and from the device as a whole, until Close.
	ClaimPartition(number int, off, size int64) error
}

// A Queue carries commands. One goroutine at a time calls Submit, Poll and
// Arm, not always the same one; none of them blocks or allocates. Another may
// be in Wait meanwhile.
//
// Every command that was submitted completes exactly once, within the timeout
// if the queue is polled and waited on. Once it has, the device no longer
// touches its data, even if it timed out.
type Queue interface {
	// Submit starts the whole batch. The caller keeps at most Info.Depth
	// commands open, each with a different Tag below Info.Depth.
	Submit(batch []Command)
	// Poll fills done[:n] with commands that have ended.
	Poll(done []Completion) (n int)
	// Arm asks that Wait return once Poll has work: a completion, a timeout or
	// a failed transport. It reports false if Poll has some already.
	Arm() bool
	// Wait blocks until an Arm has fired, and may return early. After Close it
	// returns os.ErrClosed.
	Wait() error
	// Close ends Wait. No command is open.
	Close() error
}

// FlushAtClose sends a Flush to a driver whose queues are all closed, and waits for it.
func FlushAtClose(d Driver) error {
	q, err := d.NewQueue()
	if err != nil {
		return err
	}
	defer q.Close()
	q.Submit([]Command{{Op: Flush}})
	var done [1]Completion
	for q.Poll(done[:]) == 0 {
		if q.Arm() {
			_ = q.Wait() // only this function closes q
		}
	}
	if done[0].Err != nil {
		return fmt.Errorf("flush the last writes: %w", done[0].Err)
	}
	return nil
}
